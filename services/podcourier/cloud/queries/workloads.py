"""Workloads and their health."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import Literal, get_args

from sqlalchemy import ColumnElement, Connection, case, exists, func, literal, literal_column, select, text

from podcourier.cloud.queries.fetching.paging import Page, Window, page_newest_first, page_of_keys
from podcourier.cloud.queries.fetching.rows import Query, RowDict, fetch_all
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.assessor_tables import (
    NOT_UP_OR_DONE,
    assessed_nodes,
    workload_history_rows,
    workload_rows,
)
from podcourier.cloud.store.schema.tables import POD_IN_TROUBLE, node_rows, pod_rows

WorkloadHealth = Literal["missing", "down", "degraded", "unknown", "up", "done"]
WORST_FIRST = get_args(WorkloadHealth)

_workload, _pod, _node = views.workloads.c, views.pods.c, views.nodes.c
# Every other node is current and judged, and its workloads are all up or done.
NOT_HEALTHY_NODES = select(_node.node).where(_node.health != "healthy").correlate(None)
# Their workloads stay in the table until the assessor removes them, and the view leaves them out.
_FORGOTTEN_NODES = select(assessed_nodes.c.node).where(
    ~exists().where(node_rows.c.node == assessed_nodes.c.node),
    exists().where(workload_rows.c.node == assessed_nodes.c.node),
)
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


def _not_healthy(connection: Connection, wanted: Filter) -> list[str]:
    return list(connection.scalars(NOT_HEALTHY_NODES.where(*wanted.sites_only().by_pod(views.nodes))))


def count_by(connection: Connection, wanted: Filter, column: str) -> Counter[tuple[str, str]]:
    """By that column and health. The totals come from an index. Each counts as up unless it is found not to be."""
    row, nodes = workload_rows.c, _not_healthy(connection, wanted)
    forgotten = list(connection.scalars(_FORGOTTEN_NODES))
    stored = select(row[column]).where(*wanted.by_pod(workload_rows), ~among(row.node, forgotten))
    totals = connection.execute(stored.add_columns(func.count()).group_by(row[column]))
    counts = Counter({(name, "up"): total for name, total in totals})
    done = stored.add_columns(row.health, literal(1)).where(row.health == "done", ~among(row.node, nodes))
    key = _workload[column], _workload.health
    judged = select(*key, func.count()).where(*wanted.by_pod(views.workloads), among(_workload.node, nodes))
    for query in (done, judged.group_by(*key)):
        for name, health, count in connection.execute(query):
            counts[name, "up"] -= count
            counts[name, health] += count
    return +counts


def count_by_health(connection: Connection, wanted: Filter) -> dict[str, int]:
    totals = dict.fromkeys(WORST_FIRST, 0)
    for (_, health), count in count_by(connection, wanted, "node").items():
        totals[health] += count
    return totals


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


def _pod_counts(connection: Connection, wanted: Filter) -> list[RowDict]:
    """The totals come from an index alone. Only pods that may be down or stale are read."""
    row = pod_rows.c
    totals = select(row.workload, func.count(row.node.distinct()).label("nodes"), func.count().label("pods"))
    stale_nodes = select(_node.node).where(_node.stale)
    nodes = stale_nodes.union(select(row.node).where(text(POD_IN_TROUBLE)))
    troubles = select(
        _pod.workload,
        func.count().filter(_pod.health == "down").label("not_ready"),
        func.count().filter(_pod.stale).label("stale"),
    ).where(*wanted.by_pod(views.pods), _pod.node.in_(nodes))
    return [
        *fetch_all(connection, totals.where(*wanted.by_pod(pod_rows)).group_by(row.workload)),
        *fetch_all(connection, troubles.group_by(_pod.workload)),
    ]


def page(connection: Connection, wanted: Filter, window: Window) -> Page:
    """By name, with their nodes and pods counted. `absent` counts the nodes that should have it and do not."""
    if wanted.node_selector:  # Postgres cannot estimate how many sites it chooses, and then plans badly.
        sites = tuple(connection.scalars(select(_node.node).where(*wanted.sites_only().by_pod(views.nodes))))
        wanted = replace(wanted, nodes=sites, node_selector=None) if sites else wanted
    absent = select(_workload.workload).where(_workload.pods == 0, _HEALTH_FILTERS["down"])
    absent = absent.where(
        *wanted.by_pod(views.workloads), among(_workload.node, _not_healthy(connection, wanted))
    )
    # Unlike the view, the table gives the names from an index alone.
    with_pods = select(pod_rows.c.workload).where(*wanted.by_pod(pod_rows)).group_by(pod_rows.c.workload)
    names = with_pods.union(absent).subquery()
    matching = select(literal_column("0").label("rank"), names).where(*wanted.by_name(names.c.workload))
    found = page_of_keys(connection, matching, window)
    zeros = dict.fromkeys(("nodes", "pods", "not_ready", "stale", "absent"), 0)
    items: dict[str, RowDict] = {
        name: {"workload": name, **zeros, "health": dict.fromkeys(WORST_FIRST, 0)} for _, name in found.items
    }
    if not items:
        return found
    on_page = replace(wanted, workload=tuple(items))
    absences = absent.add_columns(func.count().label("absent")).where(among(_workload.workload, items))
    absences = absences.group_by(_workload.workload)
    for row in _pod_counts(connection, on_page) + fetch_all(connection, absences):
        items[row["workload"]] |= row
    for (workload, health), count in count_by(connection, on_page, "workload").items():
        items[workload]["health"][health] = count
    return found.of(items.values())
