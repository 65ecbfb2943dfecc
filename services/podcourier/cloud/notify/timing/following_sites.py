"""Finds the sites whose outage or return will soon be told, so that one message can wait for them."""

from collections.abc import Iterator

import orjson
from sqlalchemy import Connection, select, text

from podcourier.cloud.notify.destinations import Destination
from podcourier.cloud.notify.timing.gathering import Stream
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema.incident_tables import INCIDENT_IS_OPEN, incident_rows
from podcourier.cloud.store.schema.notify_tables import announced_rows
from podcourier.cloud.store.schema.tables import node_rows, site_label_rows
from podcourier_schemas.limits import MISSED_HEARTBEATS
from podcourier_schemas.times import from_milliseconds

_LATE_AFTER = 1.25 / MISSED_HEARTBEATS  # As a share of the time from its last report until it is overdue.
_TOLD_WITHIN_S = 10.0  # An outage that is not told this long after it fell due will not be.

_node, _incident = node_rows.c, incident_rows.c
_SITES = select(_node.node, _node.last_seen, _node.overdue_at, site_label_rows.c.labels_json).outerjoin(
    site_label_rows, site_label_rows.c.node == _node.node
)
_OUTAGES = select(_incident.node).where(_incident.kind == "node-offline", _incident.node.is_not(None))
# An incident is announced from when its start is queued until its end is.
_IS_TOLD_OFFLINE = _node.node.in_(_OUTAGES.where(_incident.id.in_(select(announced_rows))))
_IS_MUTED = _node.node.in_(_OUTAGES.where(text(INCIDENT_IS_OPEN), _incident.muted_by.is_not(None)))


def _gone_quiet(connection: Connection, alert_after: float, now: float) -> Iterator[tuple[str, str | None]]:
    at, oldest = (from_milliseconds(round(each * 1000)) for each in (now, now - alert_after - _TOLD_WITHIN_S))
    for site in connection.execute(
        _SITES.where(_node.overdue_at > oldest, ~_IS_TOLD_OFFLINE, ~_IS_MUTED)
    ).all():
        if at > site.last_seen + (site.overdue_at - site.last_seen) * _LATE_AFTER:
            yield site.node, site.labels_json


def _come_back(connection: Connection) -> Iterator[tuple[str, str | None]]:
    for site in connection.execute(_SITES.where(_node.present, _IS_TOLD_OFFLINE)).all():
        yield site.node, site.labels_json


def sites_will_follow(
    database: Database, destination: Destination, stream: Stream, alert_after: float, now: float
) -> bool:
    """Whether one of the receiver's sites has missed a heartbeat, or is back, and that is not queued yet."""
    with database.reading() as connection:
        sites = _gone_quiet(connection, alert_after, now) if stream == "silent" else _come_back(connection)
        return any(
            destination.wants({"kind": "node-offline", "node": node, "labels": orjson.loads(labels or "{}")})
            for node, labels in sites
        )
