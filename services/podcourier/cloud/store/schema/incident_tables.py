"""The tables of incidents, of what should be told about them, and of silences."""

from typing import NamedTuple

from sqlalchemy import Index

from podcourier.cloud.store.schema.declaring import Millis, partial_index, table_of

INCIDENT_IS_OPEN = "ended_at IS NULL"


class IncidentRow(NamedTuple):
    kind: str
    node: str | None  # Null in a `cloud` incident.
    namespace: str | None
    workload: str | None
    started_at: Millis
    ended_at: Millis | None
    cause: str | None
    offline: bool = False
    muted_by: str | None = None
    notified_at: Millis | None = None


class IncidentEventRow(NamedTuple):
    """A start or an end that should be told. It is written in the transaction that opens or ends the incident."""

    incident_id: int
    event: str  # "opened" or "ended".
    created_at: Millis
    occasion: str | None = None  # "return" or "summary". A site's events of one return make one message.
    crashes_json: str | None = None  # Of a return: {"total": 7, "ids": [the crashes to show]}.


class SilenceRow(NamedTuple):
    node: str | None
    node_selector: str | None
    workload: str | None
    reason: str | None
    planned: bool
    since: Millis
    until: Millis


incident_rows = table_of(
    "incident_rows",
    IncidentRow,
    partial_index("incident_rows_open", "node", INCIDENT_IS_OPEN),
    Index("incident_rows_node", "node", "started_at"),
    Index("incident_rows_ended_at", "ended_at"),
    sqlite_autoincrement=True,
)
incident_event_rows = table_of("incident_event_rows", IncidentEventRow, sqlite_autoincrement=True)
silence_rows = table_of(
    "silence_rows", SilenceRow, Index("silence_rows_until", "until"), sqlite_autoincrement=True
)
