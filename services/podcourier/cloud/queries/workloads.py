"""Workloads and their health."""

from dataclasses import replace
from datetime import datetime
from typing import Literal, get_args

from sqlalchemy import ColumnElement, Connection, case, func, literal_column, select, text

from podcourier.cloud.queries.fetching.paging import Page, Window, page_newest_first, page_of_keys
from podcourier.cloud.queries.fetching.rows import Query, RowDict, fetch_all
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.assessor_tables import NOT_UP_OR_DONE, workload_history_rows, workload_rows
from podcourier.cloud.store.schema.tables import pod_rows

WorkloadHealth = Literal["missing", "down", "degraded", "unknown", "up", "done"]
WORST_FIRST = get_args(WorkloadHealth)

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


def page_at_nodes(connection: Connection, wanted: Filter, window: Window, by_name: bool) -> Page:
    """The view's rows, the worst first unless `by_name`. The filter's `health` has the view's own values."""
    conditions = [*wanted.by_name(_workload.workload), *wanted.by_pod(views.workloads)]
    if wanted.health:
        conditions.append(among(_workload.health, wanted.health))
    ranks = {health: rank for rank, health in enumerate(WORST_FIRST)}
    rank: ColumnElement[int] = literal_column("0") if by_name else case(ranks, value=_workload.health)
    key = _workload["workload", "node", "namespace"]
    found = page_of_keys(connection, select(rank.label("rank"), *key).where(*conditions), window)
    near = (among(column, {item[at] for item in found.items}) for at, column in enumerate(key, 1))
    rows = {
        (row["workload"], row["node"], row["namespace"]): row
        for row in fetch_all(connection, select(views.workloads).where(*near))
    }
    return found.of(rows[item[1:]] for item in found.items)


def page_of_history(connection: Connection, wanted: Filter, window: Window) -> Page:
    """The stretches that reach into the filter's time, the newest first."""
    row = workload_history_rows.c
    query = select(row.id, *row[tuple(views.workload_history.c.keys())])
    query = query.where(*replace(wanted, since=None, until=None).by_pod(workload_history_rows))
    if wanted.health:
        query = query.where(among(row.health, wanted.health))
    if wanted.since:
        query = query.where(row.until.is_(None) | (row.until > wanted.since))
    if wanted.until:
        query = query.where(row.since < wanted.until)
    found = page_newest_first(connection, query, [row.since, row.id], window)
    return found.of({name: each[name] for name in each if name != "id"} for each in found.items)


def page(connection: Connection, wanted: Filter, window: Window) -> Page:
    """By name, with their nodes and pods counted. `absent` counts the nodes that should have it and do not."""
    of_pods, of_workloads = wanted.by_pod(views.pods), wanted.by_pod(views.workloads)
    is_absent = (_workload.pods == 0) & _HEALTH_FILTERS["down"]
    # Unlike the view, the table gives the names from an index alone. Only this page's pods are then read.
    name = _pod.workload if of_pods else pod_rows.c.workload
    with_pods = select(name).where(*of_pods).group_by(name)
    names = with_pods.union(select(_workload.workload).where(is_absent, *of_workloads)).subquery()
    matching = select(literal_column("0").label("rank"), names).where(*wanted.by_name(names.c.workload))
    found = page_of_keys(connection, matching, window)
    on_page = [name for _, name in found.items]
    pod_counts = select(
        _pod.workload,
        func.count(_pod.node.distinct()).label("nodes"),
        func.count().label("pods"),
        func.count().filter(_pod.health == "down").label("not_ready"),
        func.count().filter(_pod.stale).label("stale"),
    ).where(among(_pod.workload, on_page), *of_pods)
    zeros = dict.fromkeys(("nodes", "pods", "not_ready", "stale", "absent"), 0)
    items: dict[str, RowDict] = {
        each: {"workload": each, **zeros, "health": dict.fromkeys(WORST_FIRST, 0)} for each in on_page
    }
    for row in fetch_all(connection, pod_counts.group_by(_pod.workload)):
        items[row["workload"]] |= row
    key = _workload.workload, _workload.health
    healths = select(*key, func.count(), func.count().filter(is_absent)).group_by(*key)
    healths = healths.where(among(_workload.workload, on_page), *of_workloads)
    for workload, health, count, absent in connection.execute(healths):
        items[workload]["health"][health] = count
        items[workload]["absent"] += absent
    return found.of(items.values())
