"""Live pods and their containers."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, case, or_, select

from podcourier.cloud.queries.clocks import on_cloud_clock
from podcourier.cloud.queries.fetching.rows import Page, Query, RowDict, count_rows, fetch_all
from podcourier.cloud.queries.readiness import CONTAINER_NOT_READY, NOT_READY, cause
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.queries.staleness import SILENT_SINCE
from podcourier.cloud.store import views
from podcourier.cloud.store.tables import node_rows

_pod, _container, _node = views.pods.c, views.containers.c, node_rows.c
_POD_HEALTH = {"not-ready": NOT_READY, "stale": _pod.stale}
_CONTAINER_HEALTH = {"not-ready": CONTAINER_NOT_READY, "stale": _container.stale}
_LEFT_OUT_OF_PAGES = ("status_json", "labels")


def _conditions(wanted: Filter) -> list[Condition]:
    return [*wanted.by_name(_pod.name), *wanted.by_pod(views.pods), *wanted.by_health(_POD_HEALTH)]


def _with_node(query: Query, view: Table, *columns: ColumnElement[Any]) -> Query:
    return query.add_columns(*columns).join_from(view, node_rows, _node.node == view.c.node)


def select_pods(wanted: Filter, for_table: bool = False) -> Query:
    """The view's columns. `for_table` adds `not_ready` and `silent_since`."""
    query = select(views.pods).where(*_conditions(wanted))
    if for_table:
        # Parsing each status would take most of the time, and a table needs it only to date a restart.
        status = case((_pod.restarts > 0, _pod.status_json)).label("status_json")
        others = (column for column in _pod if column is not _pod.status_json)
        query = query.with_only_columns(*others, status, NOT_READY.label("not_ready"))
        query = _with_node(query, views.pods, SILENT_SINCE.label("silent_since"))
    return query.order_by(_pod.node, _pod.namespace, _pod.name, _pod.uid)


def select_containers(wanted: Filter, for_table: bool = False) -> Query:
    """The view's columns. `for_table` adds `silent_since`. The filter's names are those of pods."""
    query = select(views.containers).where(*wanted.by_name(_container.pod), *wanted.by_pod(views.containers))
    query = query.where(*wanted.by_health(_CONTAINER_HEALTH))
    if for_table:
        query = _with_node(query, views.containers, SILENT_SINCE.label("silent_since"))
    return query.order_by(*_container["node", "namespace", "pod", "uid", "name"])


def _pods_with_cause(connection: Connection, *conditions: Condition) -> list[RowDict]:
    """Pods with their node's last report, since when they are ready or not, and why not."""
    query = _with_node(select(views.pods), views.pods, *_node["last_seen", "source_error", "clock_skew_s"])
    pods = fetch_all(connection, query.where(*conditions))
    for pod in pods:
        skew_s = pod.pop("clock_skew_s")
        pod["since"] = on_cloud_clock(pod["ready_since"], pod["observed_at"], pod["received_at"], skew_s)
        pod["cause"] = None if pod["ready"] else cause(pod["status_json"])
    return pods


def find(connection: Connection, wanted: Filter) -> RowDict | None:
    """One pod in full, with its containers."""
    for pod in _pods_with_cause(connection, *_conditions(wanted)):
        containers = select(views.containers).filter_by(node=pod["node"], uid=pod["uid"])
        return pod | {"containers": fetch_all(connection, containers)}
    return None


def page(connection: Connection, wanted: Filter, window: slice) -> Page:
    """If `name_contains` is a pod's whole UID or IP, the search is for that instead: it has an index."""
    text = wanted.name_contains
    if text and connection.scalar(select(_pod.uid).where(*_conditions(Filter(uid_or_ip=text))).limit(1)):
        wanted = replace(wanted, name_contains=None, uid_or_ip=text)
    order: list[ColumnElement[Any]] = [_pod.name, _pod.node, _pod.uid]
    if "not-ready" in wanted.health:
        order = [_pod.stale, _pod.received_at.desc(), *order]
    elif wanted.nodes or wanted.workload is not None:
        order = [NOT_READY.desc(), *order]
    # Sort and skip only the keys: a whole row is a hundred times their size.
    query = select(_pod.node, _pod.uid).where(*_conditions(wanted))
    rows = connection.execute(query.order_by(*order).slice(window.start, window.stop))
    keys = [(node, uid) for node, uid in rows]
    total = window.start + len(keys)
    if total == window.stop or (window.start and not keys):  # Otherwise this is the last page.
        total = count_rows(connection, query)
    return Page(_page_items(connection, keys) if keys else [], total)


def _page_items(connection: Connection, keys: list[tuple[str, str]]) -> list[RowDict]:
    def has_key(view: Table) -> Condition:
        return or_(*(and_(view.c.node == node, view.c.uid == uid) for node, uid in keys))

    images = defaultdict(list)
    query = select(_container.node, _container.uid, _container.image).where(_container.kind == "app")
    for node, uid, image in connection.execute(query.where(has_key(views.containers))):
        images[node, uid].append(image)
    pods = {(pod["node"], pod["uid"]): pod for pod in _pods_with_cause(connection, has_key(views.pods))}
    return [
        {name: value for name, value in pods[key].items() if name not in _LEFT_OUT_OF_PAGES}
        | {"images": images[key]}
        for key in keys
        if key in pods  # Postgres may have committed a removal between two of these queries.
    ]
