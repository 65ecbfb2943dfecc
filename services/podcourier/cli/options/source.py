"""The flags that say where a site's pods are read from."""

import functools
import re
from typing import Any

import click

from podcourier.cli.options.common import Command, option
from podcourier.cli.options.values import DURATION, PATH
from podcourier.edge.sources.settings import KINDS, SourceSettings

_NEXT_SOURCE = re.compile(
    r"[,\s]+(?=file:|https?://|(?:kubelet|kubernetes|cri|docker|podman)(?:[:,\s]|$))", re.IGNORECASE
)


class _SourceType(click.types.StringParamType):
    name = "source"

    def split_envvar_value(self, rv: str) -> list[str]:
        """A path may hold spaces and commas, so split only where the next word is a kind of source."""
        return [spec for spec in _NEXT_SOURCE.split(rv.strip(", \t\r\n")) if spec]


class _PatternType(click.types.StringParamType):
    name = "regex"

    def split_envvar_value(self, rv: str) -> list[str]:
        """A pattern may hold spaces and commas."""
        return list(filter(None, rv.splitlines()))

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            re.compile(value)
        except (re.error, OverflowError, RecursionError) as error:
            # The pattern is not shown, since it may be a secret itself.
            self.fail(f"it is not a regular expression: {error}. Write it like 'card=\\d+'.", param, ctx)
        if not value:
            self.fail("it is empty, so it would hide nothing. Write it like 'card=\\d+'.", param, ctx)
        return str(value)


def reading_options(command: Command) -> Command:
    """Adds the --source-* flags, and passes them with the command's `source` and `interval` as `sources`."""

    @option(
        "--keep-label",
        multiple=True,
        metavar="PATTERN",
        help="Docker and Podman labels to report besides Compose's, such as 'com.example.*'. Repeatable.",
    )
    @option("--source-timeout", type=DURATION, default="10s", help="Deadline of each call to a source.")
    @option("--source-token-file", type=PATH, help="Bearer token for a kubelet or an https:// source.")
    @option("--source-ca-file", type=PATH, help="CA that signed that source's certificate.")
    @option("--source-cert-file", type=PATH, help="Client certificate for that source.")
    @option("--source-key-file", type=PATH, help="Key of that client certificate.")
    @functools.wraps(command)
    def with_sources(**flags: Any) -> Any:
        patterns = ",".join(flags.pop("keep_label")).split(",")
        settings = SourceSettings(
            specs=tuple(flags.pop("source")),
            interval=flags.pop("interval", SourceSettings.interval),
            timeout=flags.pop("source_timeout"),
            keep_labels=tuple(filter(None, map(str.strip, patterns))),
            token_file=flags.pop("source_token_file"),
            ca_file=flags.pop("source_ca_file"),
            cert_file=flags.pop("source_cert_file"),
            key_file=flags.pop("source_key_file"),
            crash_logs=flags.pop("crash_logs", False),
            redact=tuple(flags.pop("redact", ())),
        )
        return command(sources=settings, **flags)

    return with_sources


PATTERN = _PatternType()
SOURCE = _SourceType()
source_option = option(
    "--source",
    type=SOURCE,
    multiple=True,
    help=f"{KINDS}. Repeatable.  [default: what is found on this machine]",
)


def source_options(command: Command) -> Command:
    """Adds --source, --interval and the flags of crash logs to `reading_options`."""
    interval = option("--interval", type=DURATION, default="1s", help="How often to read a polled source.")
    crash_logs = option(
        "--crash-logs",
        is_flag=True,
        help="Send each crash's last lines, and a failing health check's output. Secrets are redacted.",
    )
    redact = option(
        "--redact",
        type=PATTERN,
        multiple=True,
        help="With --crash-logs, also hide what this regular expression matches. Repeatable.",
    )
    return source_option(interval(reading_options(crash_logs(redact(command)))))
