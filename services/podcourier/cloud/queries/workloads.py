"""Workloads and their health."""

from datetime import datetime
from typing import Literal, get_args

from sqlalchemy import ColumnElement, Connection, case, func, select, text

from podcourier.cloud.queries.fetching.rows import Page, Query, RowDict, count_rows, fetch_all
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.assessor_tables import NOT_UP_OR_DONE, workload_rows
from podcourier.cloud.store.schema.tables import pod_rows

WorkloadHealth = Literal["missing", "down", "degraded", "unknown", "up", "done"]
WORST_FIRST = get_args(WorkloadHealth)
_MAX_OF_NODE = 200

_workload, _pod = views.workloads.c, views.pods.c
_HEALTH_FILTERS = {
    "down": _workload.health.in_(["missing", "down", "degraded"]),
    "stale": _workload.health == "unknown",
}


def select_workloads(wanted: Filter) -> Query:
    query = select(views.workloads).where(
        *wanted.by_name(_workload.workload), *wanted.by_pod(views.workloads)
    )
    query = query.where(*wanted.by_health(_HEALTH_FILTERS))
    return query.order_by(_workload.node, _workload.namespace, _workload.workload)


def trouble_since(node: ColumnElement[str]) -> ColumnElement[datetime]:
    """When the oldest of the node's present troubles began."""
    row = workload_rows.c
    return select(func.min(row.since)).where(row.node == node, text(NOT_UP_OR_DONE)).scalar_subquery()


def count_by_health(connection: Connection, wanted: Filter) -> dict[str, int]:
    counts = select(_workload.health, func.count()).where(*wanted.by_pod(views.workloads))
    found = connection.execute(counts.group_by(_workload.health))
    return dict.fromkeys(WORST_FIRST, 0) | dict(found.all())


def of_node(connection: Connection, node: str) -> list[RowDict]:
    """The worst first."""
    rank = case({health: rank for rank, health in enumerate(WORST_FIRST)}, value=_workload.health)
    query = select(views.workloads).where(_workload.node == node)
    return fetch_all(
        connection, query.order_by(rank, _workload.workload, _workload.namespace).limit(_MAX_OF_NODE)
    )


def page(connection: Connection, wanted: Filter, window: slice) -> Page:
    """By name, with their nodes and pods counted. `absent` counts the nodes that should have it and do not."""
    of_pods, of_workloads = wanted.by_pod(views.pods), wanted.by_pod(views.workloads)
    is_absent = (_workload.pods == 0) & _HEALTH_FILTERS["down"]
    # Unlike the view, the table gives the names from an index alone. Only this page's pods are then read.
    name = _pod.workload if of_pods else pod_rows.c.workload
    with_pods = select(name).where(*of_pods).group_by(name)
    names = with_pods.union(select(_workload.workload).where(is_absent, *of_workloads)).subquery()
    matching = select(names).where(*wanted.by_name(names.c.workload))
    on_page = connection.scalars(matching.order_by(names.c.workload).slice(window.start, window.stop)).all()
    pod_counts = select(
        _pod.workload,
        func.count(_pod.node.distinct()).label("nodes"),
        func.count().label("pods"),
        func.count().filter(_pod.health == "down").label("not_ready"),
        func.count().filter(_pod.stale).label("stale"),
    ).where(_pod.workload.in_(on_page), *of_pods)
    absences = select(_workload.workload, func.count().label("absent"))
    absences = absences.where(_workload.workload.in_(on_page), is_absent, *of_workloads)
    zeros = dict.fromkeys(("nodes", "pods", "not_ready", "stale", "absent"), 0)
    items: dict[str, RowDict] = {each: {"workload": each} | zeros for each in on_page}
    for query in (pod_counts.group_by(_pod.workload), absences.group_by(_workload.workload)):
        for row in fetch_all(connection, query):
            items[row["workload"]] |= row
    return Page(list(items.values()), count_rows(connection, matching))
