"""Nodes and their health."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from sqlalchemy import Connection, case, func, select

from podcourier.cloud.queries.clocks import on_cloud_clock
from podcourier.cloud.queries.fetching.rows import NamedRow, Query, RowDict, fetch_all
from podcourier.cloud.queries.readiness import NOT_READY
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.queries.staleness import IS_STALE, SILENT_REASONS, STALE_REASON
from podcourier.cloud.store import views
from podcourier.cloud.store.tables import node_history_rows, node_rows, pod_rows

NodeHealth = Literal[
    "conflict", "offline", "overdue", "stuck", "source-failing", "degraded", "unseen", "healthy"
]
HealthGroup = Literal["trouble", "stale", "backlog"]
WORST_FIRST = get_args(NodeHealth)
_RECENT = timedelta(days=7)
_MAX_INTERVALS = 500
_MAX_REJECTS = 10

_node, _pod, _interval = node_rows.c, pod_rows.c, node_history_rows.c
_VIEW_COLUMNS = [_node[column.name] for column in views.nodes.c if column.name in _node]
_NOT_READY_PODS = select(func.count()).where(_pod.node == _node.node, NOT_READY).scalar_subquery()
_HEALTH = func.coalesce(STALE_REASON, case((_NOT_READY_PODS > 0, "degraded"), else_="healthy"))
_STALE_SINCE = case(
    (STALE_REASON.in_(SILENT_REASONS), func.coalesce(_node.last_seen, _node.state_since)),
    (STALE_REASON == "source-failing", _node.source_failing_since),
    (IS_STALE, _node.state_since),
)
_HEALTH_FILTERS = {
    **{health: _HEALTH.in_([health]) for health in WORST_FIRST},
    "trouble": _HEALTH.not_in(["healthy", "unseen"]),
    "stale": IS_STALE,
    "backlog": _node.backlog > 0,
}


def _conditions(wanted: Filter) -> list[Condition]:
    """The filter's pod fields select the nodes that have such a pod."""
    conditions = [*wanted.by_name(_node.node), *wanted.by_health(_HEALTH_FILTERS)]
    if wanted.nodes:
        conditions.append(_node.node.in_(wanted.nodes))
    if of_pods := replace(wanted, nodes=()).by_pod(views.pods):
        conditions.append(_node.node.in_(select(views.pods.c.node).where(*of_pods)))
    return conditions


def select_nodes(wanted: Filter, for_table: bool = False) -> Query:
    """The view's columns. `for_table` adds `stale`."""
    query = select(*_VIEW_COLUMNS).where(*_conditions(wanted)).order_by(_node.node)
    return query.add_columns(IS_STALE.label("stale")) if for_table else query


def _urgency(node: NamedRow) -> tuple[int, float, str]:
    """Of silent nodes the newest outage comes first; of the others, the one with the most pods down."""
    weight = node.since.timestamp() if node.health in SILENT_REASONS else node.not_ready
    return WORST_FIRST.index(node.health), -weight, node.node


def worst_first(connection: Connection, wanted: Filter) -> list[NamedRow]:
    """The view's columns, with each node's health. `since` is set only for a stale node."""
    health = _NOT_READY_PODS.label("not_ready"), _HEALTH.label("health"), IS_STALE.label("stale")
    query = select(*_VIEW_COLUMNS, _node.heartbeat_s, _interval.reason, *health, _STALE_SINCE.label("since"))
    query = query.outerjoin(node_history_rows, (_interval.node == _node.node) & _interval.until.is_(None))
    return sorted(connection.execute(query.where(*_conditions(wanted))), key=_urgency)


def pod_totals(nodes: list[NamedRow]) -> dict[str, int]:
    """Each pod counts once: a stale one is neither `ok` nor `not_ready`, because its state is unknown."""
    current = [node for node in nodes if not node.stale]
    return {
        "ok": sum(node.pods - node.not_ready for node in current),
        "not_ready": sum(node.not_ready for node in current),
        "stale": sum(node.pods for node in nodes if node.stale),
    }


def with_since(connection: Connection, nodes: list[NamedRow]) -> list[RowDict]:
    """Fill in `since` for degraded nodes: when the first of their pods went down."""
    since: dict[str, datetime] = {}
    skews = {node.node: node.clock_skew_s for node in nodes if node.health == "degraded"}
    down = select(_pod.node, _pod.ready_since, _pod.observed_at, _pod.received_at).where(NOT_READY)
    for name, ready_since, observed_at, received_at in connection.execute(down.where(_pod.node.in_(skews))):
        went_down = on_cloud_clock(ready_since, observed_at, received_at, skews[name])
        since[name] = min(went_down, since.get(name, went_down))
    return [node._asdict() | {"since": since.get(node.node, node.since)} for node in nodes]


def recent_intervals(connection: Connection, node: str) -> list[RowDict]:
    """The node's states in the last week, newest first."""
    query = select(_interval.id, _interval.state, _interval.since, _interval.until, _interval.reason).where(
        _interval.node == node, _interval.until.is_(None) | (_interval.until > datetime.now(UTC) - _RECENT)
    )
    return fetch_all(connection, query.order_by(_interval.id.desc()).limit(_MAX_INTERVALS))


def recent_rejects(connection: Connection, node: str) -> list[RowDict]:
    reject = views.rejects.c
    query = select(reject.received_at, reject.reason, reject.excerpt).where(reject.node == node)
    return fetch_all(connection, query.order_by(reject.received_at.desc()).limit(_MAX_REJECTS))
