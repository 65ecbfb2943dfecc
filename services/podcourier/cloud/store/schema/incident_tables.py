"""The tables of incidents, of what should be told about them, and of silences."""

from typing import NamedTuple, get_args

from sqlalchemy import Index

from podcourier.cloud.store.schema.declaring import Millis, partial_index, table_of
from podcourier_schemas.rules import IncidentKind

INCIDENT_KINDS: tuple[str, ...] = get_args(IncidentKind)
SITE_FORGOTTEN = "the site was forgotten"  # The cause of an incident that `podcourier forget` ended.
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
    start_told: bool = False  # The event of its start was written, whether or not there is a receiver.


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


class IncidentStateRow(NamedTuple):
    """How far a site's incidents have been followed: see assess/incidents/. The cloud's own row has no name."""

    node: str
    token: int = 0  # Random, and new with each write. A writer that finds another token writes nothing.
    stepped_at: Millis = 0
    due_at: Millis | None = None
    # What the last step read. A difference means that there is work.
    node_version: int = 0
    assessed_token: int = 0
    state_json: str = "{}"


class MemberRow(NamedTuple):
    """The problems of one process of a group."""

    member: str
    valid_until: Millis  # By the database's clock.
    problems_json: str


incident_states = table_of(
    "incident_states", IncidentStateRow, Index("incident_states_due_at", "due_at"), key=("node",)
)
member_rows = table_of("member_rows", MemberRow, key=("member",))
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
