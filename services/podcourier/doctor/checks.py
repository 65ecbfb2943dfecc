"""Which checks apply to this machine, and their order."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.doctor.connection import check_clock, check_credentials, check_route
from podcourier.doctor.findings import Finding
from podcourier.doctor.probe import Conversation
from podcourier.doctor.site import check_sources, check_state
from podcourier.edge.sources.settings import SourceSettings
from podcourier.link.broker import Broker


@dataclass(frozen=True)
class EdgeSide:
    node: str
    sources: SourceSettings
    state_dir: Path


@dataclass(frozen=True)
class CloudSide:
    db: str | None
    forwarding: ForwardSettings | None
    in_group: bool


def examine(
    broker: Broker, edge: EdgeSide | None, cloud: CloudSide | None, timeout: float, now: datetime
) -> Iterator[Finding]:
    """With neither side, only the link is checked."""
    yield check_clock(now)
    if edge:
        yield from check_sources(edge.sources)
        yield from check_state(edge.state_dir)
    yield from _check_link(broker, edge, cloud, timeout, now)
    if cloud:
        from podcourier.doctor.cloud import check_api_server, check_database  # A site never loads SQLAlchemy.

        yield check_database(cloud.db)
        if cloud.forwarding:
            yield from check_api_server(cloud.forwarding)


def _check_link(
    broker: Broker, edge: EdgeSide | None, cloud: CloudSide | None, timeout: float, now: datetime
) -> Iterator[Finding]:
    """Each step needs the one before, so the first failure is the only one."""
    conversation = Conversation(broker, timeout)
    for finding in check_credentials(broker, edge.node if edge else None, now):
        yield finding
        # A certificate's dates are for the broker's clock to judge, so those stop nothing.
        if finding.verdict == "failed" and finding.check == "credentials":
            return
    for finding in check_route(broker, timeout, now):
        yield finding
        if finding.verdict == "failed":
            return
    yield from (
        conversation.as_cloud(cloud.in_group) if cloud else conversation.as_site(edge.node if edge else None)
    )
