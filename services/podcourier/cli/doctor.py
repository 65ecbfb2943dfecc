"""`podcourier doctor`."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from podcourier.cli.options.broker import broker_flag_options, warn_if_env_file_not_loaded
from podcourier.cli.options.common import db_option, is_from_variable, option, text_or_json_option
from podcourier.cli.options.delivery import delivery_options
from podcourier.cli.options.forward import forward_options
from podcourier.cli.options.notify import notify_options
from podcourier.cli.options.site import site_options
from podcourier.cli.options.source import source_options
from podcourier.cli.options.values import DURATION, PATH
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.process.routes import Route
from podcourier.doctor.findings import Finding
from podcourier.edge.identity.flags import SiteFlags
from podcourier.edge.sources.settings import SourceSettings
from podcourier.enroll.identities import CLOUD, is_enrolled_site
from podcourier.errors import PodcourierError, UsageError
from podcourier.link.broker import BrokerFlags
from podcourier.link.tls.certificate_info import CertificateInfo
from podcourier.logs import configure_logs
from podcourier.text.terminal import printable

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command(short_help="Find what is wrong, at a site or in the cloud.")
@click.argument("side", type=click.Choice(["edge", "cloud"], case_sensitive=False), required=False)
@broker_flag_options
@site_options
@source_options
@delivery_options
@db_option
@option("--group", help="The cloud's group: check shared subscriptions too.")
@option("--no-feed", is_flag=True, help="The cloud publishes no feed: do not check retained messages.")
@option("--rules", type=PATH, help="The cloud's rules file.")
@notify_options
@click.option("--send-test", is_flag=True, help="Send a test message to each receiver of notifications.")
@forward_options
@option("--timeout", type=DURATION, default="10s", help="How long to wait for the broker or the cloud.")
@text_or_json_option("JSON is a list of the checks.")
def command(
    side: str | None,
    broker_flags: BrokerFlags,
    site: SiteFlags,
    sources: SourceSettings,
    db: str | None,
    group: str | None,
    no_feed: bool,
    rules: Path | None,
    routes: tuple[Route, ...],
    send_test: bool,
    forwarding: ForwardSettings | None,
    timeout: float,
    output: str,
    **delivery: Any,
) -> None:
    """Check everything that `edge` or `cloud` depends on, and say how to fix each fault. It changes nothing.

    Give it the flags or variables of that command. It infers the side from them, unless you name one. It
    exits 1 if a check fails, and 0 with only warnings.

    \b
    Examples:
      podcourier doctor --node shop-17 --source docker --broker mqtts://mqtt.example.com
      podcourier doctor cloud --db postgres://podcourier@db/podcourier --kubeconfig fleet.kubeconfig
      podcourier doctor cloud --notify @receivers.url --send-test
    """
    from podcourier.doctor.checks import CloudSetup, EdgeSetup, run_checks
    from podcourier.edge.identity.finding import find_site
    from podcourier.edge.identity.invited import Invited

    configure_logs("warning", "text")
    is_edge, is_cloud = (side == "edge", side == "cloud") if side else _infer_sides(broker_flags)
    if send_test and not is_cloud:
        raise UsageError("Only the cloud has receivers. Run `podcourier doctor cloud --send-test`.")
    if not (is_edge and site.invitation):
        warn_if_env_file_not_loaded()
    edge = None
    if is_edge:
        name, state_dir, identity = find_site(site, broker_flags)
        invited = identity if isinstance(identity, Invited) else None
        edge = EdgeSetup(name, sources, state_dir, invited=invited, **delivery)
        broker = login.broker if (login := identity.login()) else None
    else:
        broker = broker_flags.broker()
    cloud = (
        CloudSetup(db, forwarding, bool(group), rules, feed=not no_feed, routes=routes, send_test=send_test)
        if is_cloud
        else None
    )

    findings = []
    for finding in run_checks(broker, edge, cloud, timeout, datetime.now(UTC)):
        findings.append(finding)
        if output == "text":
            click.echo(_line(finding))
    if output == "json":
        click.echo(json.dumps([asdict(finding) for finding in findings], indent=2))
    if not edge and not cloud:
        click.echo("Only the link was checked. `doctor edge` and `doctor cloud` check the rest.", err=True)
    elif not cloud and not side and (db or forwarding or group or rules or routes):
        click.echo(
            "This is a site, so the cloud's variables were not used. `doctor cloud` checks those.", err=True
        )
    if failed := dict.fromkeys(finding.check for finding in findings if finding.verdict == "failed"):
        raise PodcourierError(f"Failed: {', '.join(failed)}. Each one's line says how to fix it.")


def _infer_sides(broker: BrokerFlags) -> tuple[bool, bool]:
    """Whether to check an edge, and a cloud. A variable counts only if nothing surer names the other side."""
    given = {name for name, value in click.get_current_context().params.items() if value}
    of_edge = given & {"node", "source", "state_dir", "invitation", "identity_dir"}
    of_cloud = given & {"db", "group", "rules", "notify", "send_test", "kubeconfig", "in_cluster"}
    edge_flag, cloud_flag = (not all(map(is_from_variable, names)) for names in (of_edge, of_cloud))
    own = CertificateInfo.read(broker.cert_file)
    if own and own.name == CLOUD:
        return edge_flag and of_edge != {"state_dir"}, True
    # The container image sets PODCOURIER_STATE_DIR for the cloud too, so that alone does not mean a site.
    is_named_site = bool(of_edge - {"state_dir"})
    is_site = is_named_site or edge_flag or bool(own and is_enrolled_site(own))
    is_cloud = cloud_flag or (bool(of_cloud) and not is_site)
    return is_named_site or (bool(of_edge) and not is_cloud), is_cloud


def _line(finding: Finding) -> str:
    verdict = click.style(f"{finding.verdict:7}", fg=_COLOURS[finding.verdict])
    return f"{verdict}  {printable(finding.check):12}  {printable(finding.detail)}"
