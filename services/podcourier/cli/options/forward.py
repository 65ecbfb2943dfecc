"""The flags that point a command at an API server."""

import functools
import re
from pathlib import Path
from typing import Any

import click

from podcourier.cli.options.common import Command, option
from podcourier.cli.options.values import PATH
from podcourier.cloud.forward.settings import DEFAULT_MIRROR_NAMESPACE, DEFAULT_RATE, ForwardSettings

_NAMESPACE = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SWITCHES = ("create_nodes", "keep_namespaces", "dry_run")


def _allowed_namespaces(given: tuple[str, ...], keep_namespaces: bool) -> tuple[str, ...]:
    patterns = tuple(",".join(given).replace(",", " ").split())
    if given and not keep_namespaces:
        raise click.UsageError("--allow-namespace limits --keep-namespaces. Give that too.")
    # An empty value, as from an unset shell variable, must not allow every namespace.
    for pattern in patterns or given:
        if not _NAMESPACE.fullmatch(pattern.replace("*", "x")):
            raise click.UsageError(
                f"--allow-namespace {pattern!r} is not a valid namespace name. "
                "Use up to 63 lower-case letters, digits and -, with * for any text."
            )
    return patterns


def _settings(kubeconfig: Path | None, in_cluster: bool, **flags: Any) -> ForwardSettings | None:
    flags["allowed_namespaces"] = _allowed_namespaces(flags["allowed_namespaces"], flags["keep_namespaces"])
    if kubeconfig and in_cluster:
        raise click.UsageError("--kubeconfig and --in-cluster both name a cluster. Give one of them.")
    if flags["context"] and not kubeconfig:
        raise click.UsageError("--context names a context of a kubeconfig. Give --kubeconfig too.")
    if not _NAMESPACE.fullmatch(flags["mirror_namespace"]):
        raise click.UsageError(
            f"--mirror-namespace {flags['mirror_namespace']!r} is not a valid namespace name. "
            "Use up to 63 lower-case letters, digits and -."
        )
    if not flags["rate"] > 0:
        raise click.UsageError("--forward-rate is in writes a second. Give a number above zero.")
    if kubeconfig or in_cluster:
        return ForwardSettings(kubeconfig, **flags)
    if switch := next((name for name in _SWITCHES if flags[name]), None):
        flag = "--" + switch.replace("_", "-")
        raise click.UsageError(f"{flag} needs a cluster. Give --kubeconfig or --in-cluster too.")
    return None


def forward_options(command: Command) -> Command:
    """Add the flags, and pass them to the command as `forwarding: ForwardSettings | None`."""

    @option("--kubeconfig", type=PATH, help="The API server to forward to.")
    @option("--context", metavar="NAME", help="The kubeconfig's context.  [default: its current one]")
    @option("--in-cluster", is_flag=True, help="Forward to the cluster that this pod runs in.")
    @option("--create-nodes", is_flag=True, help="Create a Node for each site that is online.")
    @option("--mirror-namespace", metavar="NAME", default=DEFAULT_MIRROR_NAMESPACE, help="Where mirrors go.")
    @option("--keep-namespaces", is_flag=True, help="Put each mirror in its pod's own namespace.")
    @option(
        "--allow-namespace",
        "allowed_namespaces",
        metavar="NAME",
        multiple=True,
        help="Keep only these namespaces, such as pos,shop-*. Other mirrors go to --mirror-namespace.",
    )
    @option("--dry-run", is_flag=True, help="Print what would be written to the cluster, and write nothing.")
    @option(
        "--forward-rate",
        "rate",
        type=float,
        metavar="N",
        default=DEFAULT_RATE,
        help="Most writes a second to the API server. Lease renewals do not count.",
    )
    @functools.wraps(command)
    def with_forwarding(**flags: Any) -> Any:
        names = (
            "kubeconfig",
            "in_cluster",
            "context",
            "mirror_namespace",
            "allowed_namespaces",
            "rate",
            *_SWITCHES,
        )
        forwarding = _settings(**{name: flags.pop(name) for name in names})
        return command(forwarding=forwarding, **flags)

    return with_forwarding
