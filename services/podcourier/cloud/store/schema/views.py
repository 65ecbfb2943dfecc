"""The public SQL views, described for SQLAlchemy queries. The migrations create them."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    FunctionElement,
    MetaData,
    Table,
    Text,
    exists,
    func,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from podcourier.cloud.store.schema.assessor_tables import assessor_rows
from podcourier.cloud.store.schema.tables import listening_rows
from podcourier.cloud.store.schema.timestamps import Timestamp

_views = MetaData()
_Json = JSON().with_variant(JSONB(), "postgresql")
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("ready", "stale", "removed", "offline", "planned"), Boolean()),
    **dict.fromkeys(("labels", "status_json", "images"), _Json),
    **dict.fromkeys(("ready_containers", "total_containers", "restarts", "exit_code"), BigInteger()),
    **dict.fromkeys(("id", "pods", "backlog", "history_dropped"), BigInteger()),
    **dict.fromkeys(("created_at", "deleting_at", "observed_at", "received_at", "started_at"), Timestamp()),
    **dict.fromkeys(("ready_since", "state_since", "last_seen", "since", "until"), Timestamp()),
    **dict.fromkeys(("disk_used_pct", "up_pods", "expected", "times"), BigInteger()),
    **dict.fromkeys(
        ("happened_at", "booted_at", "certificate_until", "ended_at", "notified_at"), Timestamp()
    ),
    "clock_skew_s": Double(),
}


def _view(name: str, columns: str) -> Table:
    return Table(name, _views, *(Column(column, _TYPES.get(column, Text())) for column in columns.split()))


pods = _view(
    "pods",
    """node uid namespace name workload phase status ready ready_since ready_containers total_containers
    restarts pod_ip host_ip kube_node labels created_at deleting_at status_json observed_at received_at
    node_state stale forward_state forward_error health cause""",
)
containers = _view(
    "containers",
    """node uid namespace pod workload name kind image image_id state reason exit_code ready restarts
    started_at stale""",
)
history = _view(
    "history",
    """id node uid namespace name workload removed phase status ready restarts status_json observed_at
    received_at happened_at offline cause images""",
)
nodes = _view(
    "nodes",
    """node state state_since last_seen pods backlog history_dropped source_error clock_skew_s agent_version
    labels health stale booted_at disk_used_pct certificate_until cause""",
)
node_history = _view("node_history", "node state since until reason outage_kind")
rejects = _view("rejects", "node received_at reason excerpt")
workloads = _view("workloads", "node namespace workload health since cause pods up_pods expected images")
workload_history = _view("workload_history", "node namespace workload health cause since until planned")
crashes = _view(
    "crashes",
    "id node uid namespace pod workload container image happened_at offline exit_code reason times log",
)
incidents = _view(
    "incidents", "id kind node namespace workload started_at ended_at cause offline muted_by notified_at"
)

ALL = (
    pods,
    containers,
    history,
    nodes,
    node_history,
    rejects,
    workloads,
    workload_history,
    crashes,
    incidents,
)


class PerDialect(FunctionElement[Any]):
    """`PerDialect(for_sqlite, for_postgres)` is an expression that each database writes differently."""

    inherit_cache = True


@compiles(PerDialect)
def _compile(element: PerDialect, compiler: SQLCompiler, **options: Any) -> str:
    for_sqlite, for_postgres = element.clauses
    chosen = for_sqlite if compiler.dialect.name == "sqlite" else for_postgres
    return f"({compiler.process(chosen, **options)})"


# The views use the database's clock, so a reader whose own clock is wrong still agrees with them.
NOW = PerDialect(func.strftime("%Y-%m-%d %H:%M:%f", "now"), func.statement_timestamp())
# When this changes, `nodes` and `workloads` can change with no write.
IS_ASSESSOR_OVERDUE = exists().where(assessor_rows.c.overdue_at < NOW)
# So can every `stale`.
IS_LEASE_EXPIRED = exists().where(listening_rows.c.until < NOW)
