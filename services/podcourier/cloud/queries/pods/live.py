"""Live pods and their containers."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, case, literal_column, select, text, tuple_

from podcourier.cloud.queries.fetching.paging import Page, Window, page_of_keys
from podcourier.cloud.queries.fetching.rows import Query, RowDict, fetch_all
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.queries.selection.search import finds_pod
from podcourier.cloud.queries.staleness import SILENT_REASONS
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.assessor_tables import done_pod_rows
from podcourier.cloud.store.schema.tables import POD_IN_TROUBLE, pod_rows

_pod, _container, _node = views.pods.c, views.containers.c, views.nodes.c
_SILENT_SINCE = case((_node.health.in_(SILENT_REASONS), _node.last_seen)).label("silent_since")
_LEFT_OUT_OF_PAGES = ("status_json", "labels")


def select_troubled() -> Query:
    """The node, uid and health of the pods that were down or unknown when their node last reported.

    Unlike a condition on the view's `health`, this reads only those pods.
    """
    row, done = pod_rows.c, done_pod_rows.c
    is_done = select(done.uid).where(done.node == row.node, done.uid == row.uid).exists()
    return select(row.node, row.uid, row.health).where(text(POD_IN_TROUBLE), ~is_done)


def _has_key(view: Table, keys: Query) -> Condition:
    return tuple_(view.c.node, view.c.uid).in_(keys)


_POD_HEALTH = {
    "down": _pod.health == "down",
    "not-ready": _has_key(views.pods, select_troubled().with_only_columns(pod_rows.c.node, pod_rows.c.uid)),
    "stale": _pod.stale,
}
_FINISHED_INIT = (
    (_container.kind == "init") & (_container.state == "terminated") & (_container.exit_code == 0)
)
_CONTAINER_HEALTH = {
    "down": and_(
        _has_key(views.containers, select(_pod.node, _pod.uid).where(_POD_HEALTH["down"])),
        _container.ready.is_not(True),
        _container.kind != "ephemeral",
        _FINISHED_INIT.is_not(True),
    ),
    "stale": _container.stale,
}


def _conditions(wanted: Filter) -> list[Condition]:
    return [*wanted.by_name(_pod.name), *wanted.by_pod(views.pods), *wanted.by_health(_POD_HEALTH)]


def _with_node(query: Query, view: Table, *columns: ColumnElement[Any]) -> Query:
    return query.add_columns(*columns).join_from(view, views.nodes, _node.node == view.c.node)


def select_pods(wanted: Filter, for_table: bool = False) -> Query:
    """The view's columns. `for_table` adds `silent_since` and `node_stale`."""
    query = select(views.pods).where(*_conditions(wanted))
    if for_table:
        # Parsing each status would take most of the time, and a table needs it only to date a restart.
        status = case((_pod.restarts > 0, _pod.status_json)).label("status_json")
        others = (column for column in _pod if column is not _pod.status_json)
        of_node = _SILENT_SINCE, _node.stale.label("node_stale")
        query = _with_node(query.with_only_columns(*others, status), views.pods, *of_node)
    return query.order_by(_pod.node, _pod.namespace, _pod.name, _pod.uid)


def select_containers(wanted: Filter, for_table: bool = False) -> Query:
    """The view's columns. `for_table` adds `silent_since`. The filter's names are those of pods."""
    query = select(views.containers).where(*wanted.by_name(_container.pod), *wanted.by_pod(views.containers))
    query = query.where(*wanted.by_health(_CONTAINER_HEALTH))
    if for_table:
        query = _with_node(query, views.containers, _SILENT_SINCE)
    return query.order_by(*_container["node", "namespace", "pod", "uid", "name"])


def _pods_with_node(connection: Connection, *conditions: Condition) -> list[RowDict]:
    of_node = *_node["last_seen", "source_error"], _node.health.label("node_health")
    query = _with_node(select(views.pods, _pod.ready_since.label("since")), views.pods, *of_node)
    return fetch_all(connection, query.where(*conditions))


def _container_health(container: RowDict, pod: RowDict) -> str:
    if container["stale"]:
        return "unknown"
    may_end = container["kind"] != "app" or pod["ready"]
    is_done = pod["health"] == "done" or (may_end and not container["exit_code"])
    if container["state"] == "terminated" and is_done:
        return "done"
    return "up" if container["ready"] else "down"


def find(connection: Connection, wanted: Filter) -> RowDict | None:
    """One pod in full, with its containers."""
    for pod in _pods_with_node(connection, *_conditions(wanted)):
        found = fetch_all(connection, select(views.containers).filter_by(node=pod["node"], uid=pod["uid"]))
        return pod | {"containers": [each | {"health": _container_health(each, pod)} for each in found]}
    return None


def _found_by(connection: Connection, search: str) -> Condition:
    row = pod_rows.c
    if connection.scalar(select(row.uid).where(row.uid == search).limit(1)):
        return _pod.uid == search  # It has an index.
    return _has_key(
        views.pods, select(row.node, row.uid).where(finds_pod(search, row.name, row.uid, row.status_json))
    )


def page(connection: Connection, wanted: Filter, window: Window, by_name: bool) -> Page:
    """By name. Unless `by_name`, a node's or a workload's pods that are down come first, and stale troubles last."""
    conditions = _conditions(replace(wanted, name_contains=None))
    if wanted.name_contains:
        conditions.append(_found_by(connection, wanted.name_contains))
    rank: ColumnElement[int] = literal_column("0")
    if not by_name and "not-ready" in wanted.health:
        rank = case((_pod.stale, 1), else_=0)
    elif not by_name and (wanted.nodes or wanted.workload):
        rank = case((_POD_HEALTH["down"], 0), else_=1)
    # Unlike the view, the table gives the names from an index alone.
    pod = _pod if conditions else pod_rows.c
    keys = select(rank.label("rank"), pod.name, pod.node, pod.uid).where(*conditions)
    found = page_of_keys(connection, keys, window)
    return found.of(_page_items(connection, [(node, uid) for _, _, node, uid in found.items]))


def _page_items(connection: Connection, keys: list[tuple[str, str]]) -> list[RowDict]:
    def on_page(view: Table) -> Condition:
        """May match more pods than the page has, which are then left out."""
        return among(view.c.node, {node for node, _ in keys}) & among(view.c.uid, {uid for _, uid in keys})

    images = defaultdict(list)
    query = select(_container.node, _container.uid, _container.image).where(_container.kind == "app")
    for node, uid, image in connection.execute(query.where(on_page(views.containers))):
        images[node, uid].append(image)
    pods = {(pod["node"], pod["uid"]): pod for pod in _pods_with_node(connection, on_page(views.pods))}
    return [
        {name: value for name, value in pods[key].items() if name not in _LEFT_OUT_OF_PAGES}
        | {"images": images[key]}
        for key in keys
    ]
