"""Nodes and their health."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from sqlalchemy import Connection, case, func, select

from podcourier.cloud.queries.fetching.paging import Key, Page, Window, page_of_rows, sort_key
from podcourier.cloud.queries.fetching.rows import NamedRow, Query, RowDict, fetch_all
from podcourier.cloud.queries.pods.live import select_troubled
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.queries.staleness import SILENT_REASONS, STALE_SINCE
from podcourier.cloud.queries.workloads import trouble_since
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.tables import node_history_rows, node_rows

NodeHealth = Literal[
    "conflict",
    "offline",
    "overdue",
    "stuck",
    "source-failing",
    "disk-failing",
    "unknown",
    "degraded",
    "unseen",
    "healthy",
]
HealthGroup = Literal["trouble", "stale", "backlog"]
WORST_FIRST = get_args(NodeHealth)
NO_TROUBLE = ("healthy", "unseen")
_NOT_HEARD = (*SILENT_REASONS, "unseen", "conflict")
_RECENT = timedelta(days=7)
_MAX_INTERVALS = 500
_MAX_REJECTS = 10

_node, _interval = views.nodes.c, node_history_rows.c
_HEALTH_FILTERS = {
    **{health: _node.health == health for health in WORST_FIRST},
    "trouble": _node.health.not_in(NO_TROUBLE),
    "down": _node.health.not_in(["healthy", "degraded"]),  # The node itself, and not one of its workloads.
    "stale": _node.stale,
    "backlog": _node.backlog > 0,
}


def _conditions(wanted: Filter) -> list[Condition]:
    """The filter's pod fields select the nodes that have such a pod."""
    conditions = [*wanted.by_name(_node.node), *wanted.by_health(_HEALTH_FILTERS)]
    conditions += wanted.sites_only().by_pod(views.nodes)
    if of_pods := replace(wanted, nodes=(), node_selector=None).by_pod(views.pods):
        conditions.append(_node.node.in_(select(views.pods.c.node).where(*of_pods)))
    return conditions


def select_nodes(wanted: Filter) -> Query:
    return select(views.nodes).where(*_conditions(wanted)).order_by(_node.node)


def _urgency(node: NamedRow) -> Key:
    """Of silent nodes the newest outage comes first. No count is part of it: a crash loop would keep moving rows."""
    silent_since = round(node.since.timestamp() * 1000) if node.health in SILENT_REASONS else 0
    return WORST_FIRST.index(node.health), -silent_since, node.node


def _with_details(connection: Connection, wanted: Filter) -> Sequence[NamedRow]:
    """The view's columns, with since when each node is stale or degraded, and its pods in trouble counted."""
    troubled = select_troubled().subquery()
    down, unknown = (
        func.count().filter(troubled.c.health == word).label(word) for word in ("down", "unknown")
    )
    counts = select(troubled.c.node, down, unknown).group_by(troubled.c.node).subquery()
    since = case((_node.stale, STALE_SINCE), (_node.health == "degraded", trouble_since(_node.node)))
    query = (
        select(views.nodes, *node_rows.c["heartbeat_s", "disk_error"], _interval.reason, since.label("since"))
        .add_columns(func.coalesce(counts.c.down, 0).label("not_ready"))
        .add_columns(func.coalesce(counts.c.unknown, 0).label("unknown_pods"))
        .add_columns(_node.health.not_in(_NOT_HEARD).label("backlog_known"))
        .join_from(views.nodes, node_rows, node_rows.c.node == _node.node)
        .outerjoin(counts, counts.c.node == _node.node)
        .outerjoin(node_history_rows, (_interval.node == _node.node) & _interval.until.is_(None))
    )
    return connection.execute(query.where(*_conditions(wanted))).all()


def worst_first(connection: Connection, wanted: Filter) -> list[NamedRow]:
    return sorted(_with_details(connection, wanted), key=lambda node: sort_key(_urgency(node)))


def page(connection: Connection, wanted: Filter, window: Window, by_name: bool) -> Page:
    rows = _with_details(connection, wanted)
    if by_name:
        found = page_of_rows(rows, lambda node: (node.node,), [str], window)
    else:
        found = page_of_rows(rows, _urgency, [int, int, str], window)
    return found.of(node._asdict() for node in found.items)


def pod_totals(nodes: list[NamedRow]) -> dict[str, int]:
    """Each pod counts once: a stale one is neither `ok` nor `not_ready`, because its state is unknown."""
    not_ready = sum(node.not_ready for node in nodes if not node.stale)
    stale = sum(node.pods if node.stale else node.unknown_pods for node in nodes)
    return {
        "ok": sum(node.pods for node in nodes) - not_ready - stale,
        "not_ready": not_ready,
        "stale": stale,
    }


def recent_intervals(connection: Connection, node: str) -> list[RowDict]:
    """The node's states in the last week, newest first."""
    query = select(*_interval["id", "state", "since", "until", "reason", "outage_kind"]).where(
        _interval.node == node, _interval.until.is_(None) | (_interval.until > datetime.now(UTC) - _RECENT)
    )
    return fetch_all(connection, query.order_by(_interval.id.desc()).limit(_MAX_INTERVALS))


def recent_rejects(connection: Connection, node: str) -> list[RowDict]:
    reject = views.rejects.c
    query = select(reject.received_at, reject.reason, reject.excerpt).where(reject.node == node)
    return fetch_all(connection, query.order_by(reject.received_at.desc()).limit(_MAX_REJECTS))
