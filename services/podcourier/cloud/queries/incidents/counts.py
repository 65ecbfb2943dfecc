"""Open incidents, counted at each node, for the metrics."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, case, select

from podcourier.cloud.store.schema.incident_tables import incident_rows

_incident = incident_rows.c


class IncidentGroup(NamedTuple):
    kind: str
    node: str | None  # None for the cloud.
    part: str | None  # Of the cloud.
    muted_by: str | None  # "incident", "rule" or "silence".
    start_told: bool

    @property
    def is_alerting(self) -> bool:
        """As for the notifier: a mute holds back a start, and does not end what was told."""
        return self.start_told or not self.muted_by


def open_incidents(connection: Connection) -> Counter[IncidentGroup]:
    part = case((_incident.kind == "cloud", _incident.workload))
    query = select(_incident.kind, _incident.node, part, _incident.muted_by, _incident.start_told).where(
        _incident.ended_at.is_(None)
    )
    return Counter(
        IncidentGroup(kind, node, part, muted_by and muted_by.partition(" ")[0], start_told)
        for kind, node, part, muted_by, start_told in connection.execute(query)
    )
