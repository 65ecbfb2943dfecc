"""The tables that only the assessor writes, so that it never waits for a row that ingest has locked."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Index

from podcourier.cloud.store.schema.declaring import Int32, Millis, partial_index, table_of

NOT_UP_OR_DONE = "health NOT IN ('up', 'done')"
# The pod is not done, and is not up or is ending: 3 is the traits FINISHED and DELETING.
# With `<> 0`, Postgres would expect nearly every pod to match, and pass over the index.
POD_IS_UNSETTLED = "NOT done AND health <> 'done' AND (health <> 'up' OR (traits & 3) IN (1, 2, 3))"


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
    explained_at: Millis | None = None  # See assess/judge/stretches.py.
    earlier_cause: str | None = None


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
    run: str = ""  # With the node, UID and container, the key of its row in `crash_log_rows`.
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
    traits: Int32 = 0  # Of its last pod to change.
    tally_json: str | None = None  # See assess/judge/tally.py.


class AssessedRulesRow(NamedTuple):
    """The rules that held at a site for a time, so that a backlog is judged by those of its own time."""

    node: str
    since: Millis
    until: Millis | None
    rules_json: str


assessor_rows = table_of("assessor_rows", AssessorRow, key=("name",))
assessed_nodes = table_of("assessed_nodes", AssessedNodeRow, key=("node",))
assessed_pods = table_of(
    "assessed_pods",
    AssessedPodRow,
    Index("assessed_pods_workload", "node", "workload", "namespace", "created", "first_seen", "uid"),
    partial_index("assessed_pods_unsettled", ("node", "workload"), POD_IS_UNSETTLED),
    key=("node", "uid"),
)
assessed_workloads = table_of(
    "assessed_workloads",
    AssessedWorkloadRow,
    Index("assessed_workloads_gone", "node", "gone"),
    key=("node", "workload", "namespace"),
)
assessed_rules = table_of("assessed_rules", AssessedRulesRow, Index("assessed_rules_node", "node"))
done_pod_rows = table_of(
    "done_pod_rows", DonePodRow, Index("done_pod_rows_workload", "node", "workload"), key=("node", "uid")
)
workload_rows = table_of(
    "workload_rows",
    WorkloadRow,
    Index("workload_rows_workload", "workload", "node"),
    partial_index("workload_rows_in_trouble", "node", NOT_UP_OR_DONE),
    key=("node", "namespace", "workload"),
)
workload_history_rows = table_of(
    "workload_history_rows",
    WorkloadHistoryRow,
    Index("workload_history_rows_node", "node", "workload", "until"),
    partial_index("workload_history_rows_not_up", ("node", "until"), NOT_UP_OR_DONE),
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
crash_rows = table_of(
    "crash_rows",
    CrashRow,
    Index("crash_rows_node", "node", "workload", "happened_at"),
    Index("crash_rows_happened_at", "happened_at"),
    Index("crash_rows_workload", "workload", "happened_at"),
    Index("crash_rows_recent", "node", "happened_at"),
)
