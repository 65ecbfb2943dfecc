"""The tables of what sites report, their labels and forwarding. They are private: users read the views."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Index, Table, Text

from podcourier.cloud.store.schema.declaring import Int32, Millis, metadata, partial_index, table_of
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S

IS_REMOVAL = "removed"
POD_IN_TROUBLE = "health IN ('down', 'unknown')"


@dataclass(slots=True)
class NodeRow:
    """Not a named tuple, because ingest's NodeState extends it and updates it in place."""

    node: str
    state: str = "unseen"
    state_since: Millis = 0
    last_seen: Millis | None = None
    overdue_at: Millis | None = None  # Three heartbeats after last_seen.
    present: bool = False  # Whether the accepted machine is online, even while `state` is "conflict".
    stream: str | None = None  # Names the edge's sequence of records: see ingest/nodes/state.py.
    seq: int = 0  # How many of the stream's records are stored.
    conn: str | None = None  # The connection of the last accepted report.
    swept: bool = True  # No pod of an earlier stream is left.
    was_live: bool = False  # This stream has reported every pod of the site.
    switched_at: Millis | None = None  # The last time that another connection replaced the stream.
    switched_before_at: Millis | None = None  # The time before that.
    refused_at: Millis | None = None  # When a second machine with this name was last refused.
    heartbeat_s: float = DEFAULT_HEARTBEAT_S
    pods: Int32 = 0
    births: int = 0  # How many pods it has ever had.
    backlog: int = 0
    history_dropped: int = 0
    edge_dropped: int = 0  # The edge's own count, which restarts at 0 if its state is wiped.
    source_error: str | None = None
    source_failing_since: Millis | None = None
    clock_skew_s: float | None = None
    agent_version: str | None = None
    addresses: str | None = None  # A JSON list.
    version: int = 0  # Rises when the feed and the forwarder must read the node again.
    stuck_since: Millis | None = None  # Heartbeats arrive, and records do not.
    stuck_error: str | None = None
    waiting_since: Millis | None = None  # The first of its `empty_reports`: see ingest/nodes/stuck.py.
    empty_reports: Int32 = 0
    disk_error: str | None = None
    disk_used_pct: Int32 | None = None
    certificate_until: Millis | None = None
    booted_at: Millis | None = None
    budget_day_at: Millis | None = None  # When its day of --history-budget began.
    budget_used: int = 0  # Bytes of history in that day.
    over_budget_since: Millis | None = None  # When the first of that day's changes was dropped.
    timeline_json: str | None = None  # See ingest/timing/timeline.py.
    current_at: Millis | None = None  # The last report that left nothing waiting at the site.
    times_ahead: int = 0  # Rises whenever `pod_rows` takes a status or a cause that history does not have.


class PodRow(NamedTuple):
    node: str
    uid: str
    namespace: str
    name: str
    stream: str  # The last one that reported the pod.
    born: int  # Its node's `births` when it was first seen, which orders pods without a clock.
    digest: int  # A hash of the names, status_json and pod_json.
    workload: str
    phase: str | None
    status: str
    ready: bool
    ready_since: Millis  # On the cloud's clock.
    ready_containers: Int32
    total_containers: Int32
    restarts: int
    pod_ip: str | None
    host_ip: str | None
    kube_node: str | None
    created_at: Millis | None
    deleting_at: Millis | None
    observed_at: Millis
    received_at: Millis
    # JSON is stored as text, which is twice as quick to write as jsonb. The views cast it.
    pod_json: str | None
    containers_json: str  # A list of ContainerRow.
    status_json: str
    ready_transition: int | None  # The Ready condition's own time, by the site's clock.
    health: str  # The pod's own. The view also knows of stale nodes and of `done_pod_rows`.
    cause: str | None
    images_json: str | None
    traits: Int32
    checks_json: str | None = (
        None  # By container, the output of its failing health check. It is in `cause` too.
    )


class ContainerRow(NamedTuple):
    """Stored as a JSON array, which the `containers` view reads by position. Add fields only at the end."""

    name: str | None
    kind: str
    image: str | None
    image_id: str | None
    state: str | None
    reason: str | None
    exit_code: int | None
    ready: bool
    restarts: int
    started_at: str | None


class HistoryRow(NamedTuple):
    node: str
    uid: str
    namespace: str
    name: str
    workload: str
    removed: bool
    phase: str | None
    status: str
    ready: bool
    restarts: int
    observed_at: Millis
    received_at: Millis
    pod_digest: int  # A hash of the names and pod_json.
    labels_json: str | None = None  # Null in a removal.
    status_json: str | None = None
    happened_at: Millis | None = None
    offline: bool = False
    time_is_guess: bool = False  # No clock gave a plausible time.
    clock_offset: int = 0  # Milliseconds to add to a time of the site's in this row, for the cloud's clock.
    health: str | None = None  # The pod's own.
    cause: str | None = None
    images_json: str | None = None
    traits: Int32 = 0
    created_at: Millis | None = None


class NodeHistoryRow(NamedTuple):
    node: str
    state: str
    since: Millis
    until: Millis | None = None
    reason: str | None = None
    outage_kind: str | None = None


class DowntimeRow(NamedTuple):
    """A stretch in which the machine was off (`power`, `shutdown`), or only its agent (`agent`).

    The other kinds are times that history cannot tell of: see ingest/nodes/completeness.py.
    """

    node: str
    kind: str
    since: Millis
    until: Millis


class SiteLabelRow(NamedTuple):
    """Apart from `node_rows`, because a site can have labels before it has reported."""

    node: str
    labels_json: str


class ListeningRow(NamedTuple):
    """The only row of its table. Past `until`, every node is stale: see ingest/listening_lease.py."""

    until: Millis
    lapses: int = 0  # Rises when an expired lease is written again, so that a poll misses no lapse.
    name: str = "cloud"


class RejectRow(NamedTuple):
    node: str
    received_at: Millis
    reason: str
    excerpt: str


# The columns of pod_rows that have an index and may change.
POD_INDEXED_COLUMNS = ("name", "workload", "pod_ip", "host_ip", "kube_node")


node_rows = table_of("node_rows", NodeRow, key=("node",))
pod_rows = table_of(
    "pod_rows",
    PodRow,
    *(Index(f"pod_rows_{name}", name) for name in ("uid", "pod_ip", "host_ip", "kube_node")),
    Index("pod_rows_name", "name", "node"),
    Index("pod_rows_workload", "workload", "node"),
    partial_index("pod_rows_in_trouble", "node", POD_IN_TROUBLE),
    key=("node", "uid"),
)
history_rows = table_of(
    "history_rows",
    HistoryRow,
    Index("history_rows_pod", "node", "uid", "id"),
    Index("history_rows_name", "name"),
    Index("history_rows_node", "node", "id"),
    partial_index("history_rows_removed", "id", IS_REMOVAL),
    sqlite_autoincrement=True,
)
# Nothing reads it. On Postgres its default makes each row long enough to be compressed: see migration 0002.
history_rows.append_column(Column("padding", Text))
node_history_rows = table_of("node_spells", NodeHistoryRow, Index("node_spells_node", "node", "until"))
reject_rows = table_of("reject_rows", RejectRow, Index("reject_rows_node", "node", "id"))
downtime_rows = table_of(
    "downtime_rows",
    DowntimeRow,
    Index("downtime_rows_node", "node", "id"),
    Index("downtime_rows_until", "node", "until"),
)
listening_rows = table_of("listening_rows", ListeningRow, key=("name",))
site_label_rows = table_of("site_label_rows", SiteLabelRow, key=("node",))

# Only the forwarder writes here, so it never waits for a row that ingest has locked.
forward_rows = Table(
    "forward_rows",
    metadata,
    Column("node", Text, primary_key=True),
    Column("uid", Text, primary_key=True),
    Column("digest", BigInteger, nullable=False),  # The pod_rows.digest that `state` applies to.
    Column("state", Text, nullable=False),
    Column("error", Text),
    Column("mirror_uid", Text),
    Index("forward_rows_mirror_uid", "mirror_uid"),
)

# Without the row ("forwarding", "on"), pods.forward_state reads "off".
settings = Table(
    "settings", metadata, Column("name", Text, primary_key=True), Column("value", Text, nullable=False)
)
