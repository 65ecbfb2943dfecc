"""Which checks apply to this machine, and their order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from pathlib import Path

from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.process.routes import Route
from podcourier.doctor.connection import check_clock, check_credentials, check_route
from podcourier.doctor.findings import Finding
from podcourier.doctor.identity import check_identity, check_renewal
from podcourier.doctor.probe import BrokerProbe
from podcourier.doctor.site import check_sources, check_state
from podcourier.edge.identity.invited import Invited
from podcourier.edge.sources.settings import SourceSettings
from podcourier.link.broker import Broker
from podcourier.link.tls.certificate_info import CertificateInfo
from podcourier_schemas.codec import Encoding
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, KIB, MIB


@dataclass(frozen=True)
class EdgeSetup:
    node: str
    sources: SourceSettings
    state_dir: Path
    heartbeat: float = DEFAULT_HEARTBEAT_S
    encoding: Encoding = "packed"
    outbox_limit: int = 64 * MIB
    max_report: int = 128 * KIB
    invited: Invited | None = None


@dataclass(frozen=True)
class CloudSetup:
    db: str | None
    forwarding: ForwardSettings | None
    in_group: bool
    rules: Path | None = None
    feed: bool = True
    routes: tuple[Route, ...] = ()
    send_test: bool = False


def run_checks(
    broker: Broker | None, edge: EdgeSetup | None, cloud: CloudSetup | None, timeout: float, now: datetime
) -> Iterator[Finding]:
    """With neither `edge` nor `cloud`, only the link is checked. A site that has yet to join has no `broker`."""
    yield check_clock(now)
    if edge:
        yield from check_sources(edge.sources)
        yield from check_state(edge.state_dir, edge.outbox_limit)
        yield from check_renewal(edge.state_dir)
        if edge.invited:
            yield from check_identity(edge.invited, edge.state_dir, timeout, now)
    if broker:
        yield from _check_link(broker, edge, cloud, timeout, now)
    if cloud:
        # A site never loads SQLAlchemy.
        from podcourier.doctor.cloud import check_api_server, check_database, check_outbox

        yield (database := check_database(cloud.db))
        routes = cloud.routes
        working: list[str] = []
        if cloud.rules:
            from podcourier.doctor.rules import check_rules

            routes += yield from check_rules(cloud.rules, cloud.db)
        if routes or cloud.send_test:
            from podcourier.doctor.receivers import check_receivers

            yield from check_receivers(routes, cloud.send_test, working.append)
        if database.verdict != "failed":
            yield from check_outbox(cloud.db, working)
        if cloud.forwarding:
            yield from check_api_server(cloud.forwarding)


def _check_link(
    broker: Broker, edge: EdgeSetup | None, cloud: CloudSetup | None, timeout: float, now: datetime
) -> Iterator[Finding]:
    """Each step depends on the one before. The steps are generators, so none runs after a failure."""
    probe, node = BrokerProbe(broker, timeout), edge.node if edge else None
    own = CertificateInfo.read(broker.cert_file)
    if cloud and not (
        edge and own and own.name == node
    ):  # With a site's certificate, only that site's link can be tried.
        exchange = probe.check_as_cloud(cloud.in_group, cloud.feed)
    elif edge:
        exchange = replace(probe, encoding=edge.encoding).check_as_site(node, edge.heartbeat, edge.max_report)
    else:
        exchange = probe.check_as_site(None, DEFAULT_HEARTBEAT_S, max_report=0)
    for finding in chain(check_credentials(broker, node, now), check_route(broker, timeout, now), exchange):
        yield finding
        # Continue after a failed "certificate" check: only the broker's clock decides whether it is valid.
        if finding.verdict == "failed" and finding.check != "certificate":
            return
