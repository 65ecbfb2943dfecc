"""The tables behind the SQL interface. They are private: users read the views in `views.py`.

A table that ingest writes takes its columns from its row type: to add one, add a field and a migration.
"""

from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, NamedTuple, get_args

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, text

from podcourier.cloud.store.timestamps import Timestamp
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S

Millis = Annotated[int, "Unix milliseconds"]
Int32 = Annotated[int, "32 bits"]
_SQL_TYPES = {str: Text, bool: Boolean, int: BigInteger, Int32: Integer, float: Double, Millis: Timestamp}

metadata = MetaData()
# SQLite uses a partial index only if the query repeats its condition exactly.
POD_IN_TROUBLE = "health IN ('down', 'unknown')"
WORKLOAD_IN_TROUBLE = "health IN ('degraded', 'down', 'missing')"


def _table(name: str, row_type: type, *indexes: Index, key: tuple[str, ...] = (), **options: Any) -> Table:
    """With no `key`, the primary key is an `id` that the database assigns."""
    columns = [] if key else [Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)]
    for field, hint in row_type.__annotations__.items():
        nullable = NoneType in get_args(hint)
        sql_type: Any = _SQL_TYPES[get_args(hint)[0] if nullable else hint]
        columns.append(Column(field, sql_type, nullable=nullable, primary_key=field in key))
    return Table(name, metadata, *columns, *indexes, **options)


@dataclass(slots=True)
class NodeRow:
    """Not a named tuple, because ingest's NodeState extends it and updates it in place."""

    node: str
    state: str = "unseen"
    state_since: Millis = 0
    last_seen: Millis | None = None
    overdue_at: Millis | None = None  # Three heartbeats after last_seen.
    present: bool = False  # Whether the accepted machine is online, even while `state` is "conflict".
    stream: str | None = None  # Names the edge's sequence of records: see ingest/node_state.py.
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
    waiting_since: Millis | None = None  # The first of its `empty_reports`: see ingest/stuck.py.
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
    times_ahead: int = 0  # Rises whenever `pod_rows` takes a status that history does not have yet.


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

    The other kinds are times that history cannot tell of: see ingest/completeness.py.
    """

    node: str
    kind: str
    since: Millis
    until: Millis


class SiteLabelRow(NamedTuple):
    """Apart from `node_rows`, because a site can have labels before it has reported."""

    node: str
    labels_json: str


class DonePodRow(NamedTuple):
    """A pod that is done because another pod of its workload took over."""

    node: str
    uid: str
    workload: str


class WorkloadRow(NamedTuple):
    node: str
    namespace: str
    workload: str
    health: str
    since: Millis
    cause: str | None
    pods: Int32
    up_pods: Int32
    expected: Int32
    images_json: str


class WorkloadHistoryRow(NamedTuple):
    node: str
    namespace: str
    workload: str
    health: str
    cause: str | None
    since: Millis
    until: Millis | None
    planned: bool
    health_since: Millis | None = None  # Earlier than `since` where only `planned` changed.


class CrashRow(NamedTuple):
    node: str
    uid: str
    namespace: str
    pod: str
    workload: str
    container: str | None
    image: str | None
    happened_at: Millis
    offline: bool
    exit_code: int | None
    reason: str | None
    times: int
    log: str | None = None
    may_be_stop: bool = False  # It is withdrawn if its pod is removed or replaced right then.
    at_shutdown: bool = False  # The view leaves it out. A restart that is reported later can undo this.


class AssessorRow(NamedTuple):
    """The only row of its table. Past `overdue_at`, a node with a change that is not judged reads `unknown`."""

    judged_until: Millis  # Every change to the present that was stored before this has been judged.
    overdue_at: Millis
    name: str = "assessor"


@dataclass(slots=True)
class AssessedNodeRow:
    """How far the assessor has come with a node. It stays when the node is forgotten, as history does."""

    node: str
    token: int = 0  # Random, and new with each write. A writer that finds another token writes nothing.
    version: int = 0  # Rises when the node's workloads or done pods change.
    history_id: int = 0  # The last row that was judged.
    downtime_id: int = 0
    behind: bool = False  # More history waits, or `pending_json` is not empty.
    forgotten: bool = False
    stale: bool = False
    problem: str | None = None  # Why the node is not judged. Its workloads then read `unknown`.
    assessed_at: Millis = 0
    began_at: Millis | None = None  # When the site was first seen. Nothing is missing before that.
    unknown_from: Millis | None = None  # The stretches read `unknown` from here, until history fills them in.
    due_at: Millis | None = None  # When the site next closes or opens.
    # A pass over all of a large site's workloads takes several steps: see assess/judge/plan.py.
    pending_json: str = "[]"
    redo_from: Millis | None = None
    unknown_since: Millis | None = None
    # What the assessor last read. A difference means that there is work.
    rules_digest: int = 0
    node_version: int = 0
    node_seq: int = 0
    pods_mark: str = ""  # See assess/judge/plan.py.
    reconciled_mark: str = ""


@dataclass(slots=True)
class AssessedPodRow:
    """A pod as of its last judged row of history."""

    node: str
    uid: str
    namespace: str
    workload: str
    health: str
    cause: str | None
    images_json: str | None
    traits: Int32
    created: int  # These two order a workload's pods. They are Unix milliseconds on the cloud's clock.
    first_seen: int
    changed_at: Millis = 0
    done: bool = False  # Because of its siblings.
    runs_json: str = "{}"  # The memory of podcourier_schemas/health/crashes.py.
    stopped_at: Millis | None = None  # Its first crash since it was up that may have been a stop.


class AssessedWorkloadRow(NamedTuple):
    node: str
    workload: str
    namespace: str
    through: Millis = 0  # Its last change in history. Only later stretches depend on its pods.
    last_ran: Millis | None = None  # When its last pod went.
    vanished: str | None = None  # Why a systemd unit that has no container is down.
    gone: bool = False  # It has no pod and no open stretch.


class AssessedRulesRow(NamedTuple):
    """The rules that held at a site for a time, so that a backlog is judged by those of its own time."""

    node: str
    since: Millis
    until: Millis | None
    rules_json: str


class RejectRow(NamedTuple):
    node: str
    received_at: Millis
    reason: str
    excerpt: str


# The columns of pod_rows that have an index and may change.
POD_INDEXED_COLUMNS = ("name", "workload", "pod_ip", "host_ip", "kube_node")


def _partial_index(name: str, column: str, condition: str) -> Index:
    return Index(name, column, sqlite_where=text(condition), postgresql_where=text(condition))


node_rows = _table("node_rows", NodeRow, key=("node",))
pod_rows = _table(
    "pod_rows",
    PodRow,
    *(Index(f"pod_rows_{name}", name) for name in ("uid", *POD_INDEXED_COLUMNS) if name != "workload"),
    Index("pod_rows_workload", "workload", "node"),
    _partial_index("pod_rows_in_trouble", "node", POD_IN_TROUBLE),
    key=("node", "uid"),
)
history_rows = _table(
    "history_rows",
    HistoryRow,
    Index("history_rows_pod", "node", "uid", "id"),
    Index("history_rows_name", "name"),
    Index("history_rows_node", "node", "id"),
    sqlite_autoincrement=True,
)
node_history_rows = _table("node_spells", NodeHistoryRow, Index("node_spells_node", "node", "until"))
reject_rows = _table("reject_rows", RejectRow, Index("reject_rows_node", "node", "id"))
downtime_rows = _table(
    "downtime_rows",
    DowntimeRow,
    Index("downtime_rows_node", "node", "id"),
    Index("downtime_rows_until", "node", "until"),
)
site_label_rows = _table("site_label_rows", SiteLabelRow, key=("node",))

# Only the assessor writes these, so it never waits for a row that ingest has locked.
assessor_rows = _table("assessor_rows", AssessorRow, key=("name",))
assessed_nodes = _table("assessed_nodes", AssessedNodeRow, key=("node",))
assessed_pods = _table(
    "assessed_pods", AssessedPodRow, Index("assessed_pods_workload", "node", "workload"), key=("node", "uid")
)
assessed_workloads = _table(
    "assessed_workloads",
    AssessedWorkloadRow,
    Index("assessed_workloads_gone", "node", "gone"),
    key=("node", "workload", "namespace"),
)
assessed_rules = _table("assessed_rules", AssessedRulesRow, Index("assessed_rules_node", "node"))
done_pod_rows = _table(
    "done_pod_rows", DonePodRow, Index("done_pod_rows_workload", "node", "workload"), key=("node", "uid")
)
workload_rows = _table(
    "workload_rows",
    WorkloadRow,
    Index("workload_rows_workload", "workload", "node"),
    _partial_index("workload_rows_in_trouble", "node", WORKLOAD_IN_TROUBLE),
    key=("node", "namespace", "workload"),
)
workload_history_rows = _table(
    "workload_history_rows",
    WorkloadHistoryRow,
    Index("workload_history_rows_node", "node", "workload", "until"),
    # With the columns after `until`, availability reads this index alone.
    Index(
        "workload_history_rows_workload",
        "workload",
        "node",
        "until",
        "since",
        "health",
        "planned",
        "namespace",
    ),
)
crash_rows = _table(
    "crash_rows",
    CrashRow,
    Index("crash_rows_node", "node", "workload", "happened_at"),
    Index("crash_rows_happened_at", "happened_at"),
)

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
