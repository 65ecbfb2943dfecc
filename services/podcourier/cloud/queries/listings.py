"""What `get` and `history` ask of the store."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, case, func, or_, select, tuple_
from sqlalchemy.exc import OperationalError

from podcourier.cloud.queries.selectors import label_filter
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.tables import forward_rows, history_rows, node_rows
from podcourier.cloud.store.views import containers, history, nodes, pods

Row = dict[str, Any]
Query = Select[Any]
ROWS_FETCHED_AT_ONCE = 1000
_STEPS_BETWEEN_SIGNAL_CHECKS = 200_000


@dataclass(frozen=True)
class Filter:
    """What is empty or None lets everything through."""

    names: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    namespace: str | None = None
    workload: str | None = None
    uid: str | None = None
    selector: str | None = None
    not_ready: bool = False


def _of_pods(view: Table, wanted: Filter, is_sqlite: bool) -> list[ColumnElement[bool]]:
    """The conditions that every view of pods can take."""
    equal = {"namespace": wanted.namespace, "workload": wanted.workload, "uid": wanted.uid}
    conditions = [view.c[column] == value for column, value in equal.items() if value]
    if wanted.nodes:
        conditions.append(view.c.node.in_(wanted.nodes))
    if wanted.names:
        conditions.append(view.c["pod" if view is containers else "name"].in_(wanted.names))
    if wanted.selector:
        # In history, a pod that ever had the labels matches with all its rows, its removal included.
        labels = history_rows.c.labels_json if view is history else pods.c.labels
        labelled = label_filter(wanted.selector, is_sqlite, labels)
        if view is not pods:
            source = labels.table
            on_those_nodes = _of_pods(source, Filter(nodes=wanted.nodes), is_sqlite)
            keys = select(source.c.node, source.c.uid).where(labels.is_not(None), labelled, *on_those_nodes)
            labelled = tuple_(view.c.node, view.c.uid).in_(keys)
        conditions.append(labelled)
    return conditions


def _node_is_stale() -> ColumnElement[bool]:
    node = node_rows.c
    return or_(node.state != "online", node.source_error.is_not(None), node.overdue_at < datetime.now(UTC))


def _with_silent_since(query: Query, view: Table) -> Query:
    """Adds when the node was last heard, unless it is heard and its rows are stale for another cause."""
    node = node_rows.c
    is_silent = or_(node.state == "offline", node.overdue_at < datetime.now(UTC))
    silent_since = case((is_silent, node.last_seen)).label("silent_since")
    return query.add_columns(silent_since).join_from(view, node_rows, node.node == view.c.node)


def pods_query(wanted: Filter, is_sqlite: bool, *, for_table: bool) -> Query:
    query = select(pods).where(*_of_pods(pods, wanted, is_sqlite))
    if wanted.not_ready:
        query = query.where(or_(~pods.c.ready & pods.c.phase.is_distinct_from("Succeeded"), pods.c.stale))
    if for_table:
        # Parsing each status would take most of the time, and a table needs it only to date a restart.
        status = case((pods.c.restarts > 0, pods.c.status_json)).label("status_json")
        others = (column for column in pods.c if column is not pods.c.status_json)
        query = _with_silent_since(query.with_only_columns(*others, status), pods)
    return query.order_by(pods.c.node, pods.c.namespace, pods.c.name, pods.c.uid)


def containers_query(wanted: Filter, is_sqlite: bool, *, for_table: bool) -> Query:
    container = containers.c
    query = select(containers).where(*_of_pods(containers, wanted, is_sqlite))
    if wanted.not_ready:
        is_down = container.ready.is_not(True) & or_(
            container.state.is_distinct_from("terminated"), container.exit_code != 0
        )
        query = query.where(or_(is_down, container.stale))
    if for_table:
        query = _with_silent_since(query, containers)
    return query.order_by(container.node, container.namespace, container.pod, container.uid, container.name)


def nodes_query(wanted: Filter, is_sqlite: bool, *, for_table: bool) -> Query:
    query = select(nodes).join_from(nodes, node_rows, node_rows.c.node == nodes.c.node)
    query = query.where(*(nodes.c.node.in_(names) for names in (wanted.names, wanted.nodes) if names))
    of_pods = replace(wanted, names=(), nodes=())
    if conditions := _of_pods(pods, of_pods, is_sqlite):
        query = query.where(nodes.c.node.in_(select(pods.c.node).where(*conditions)))
    if wanted.not_ready:
        query = query.where(_node_is_stale())
    if for_table:
        query = query.add_columns(_node_is_stale().label("stale"))
    return query.order_by(nodes.c.node)


def _history(for_table: bool) -> Query:
    return select(*(column for column in history.c if not (for_table and column is history.c.status_json)))


def history_query(
    wanted: Filter, is_sqlite: bool, *, for_table: bool, since: datetime | None = None
) -> Query:
    query = _history(for_table).where(*_of_pods(history, wanted, is_sqlite))
    if since:
        query = query.where(history.c.observed_at >= since)
    return query.order_by(history.c.id)


def moment_query(wanted: Filter, is_sqlite: bool, *, for_table: bool, at: datetime) -> Query:
    """The last change of each pod that was there at that time."""
    change = history.c
    last_changes = (
        select(func.max(change.id))
        .where(change.observed_at <= at, *_of_pods(history, wanted, is_sqlite))
        .group_by(change.node, change.uid)
        .correlate(None)
    )
    query = _history(for_table).where(change.id.in_(last_changes), ~change.removed)
    return query.order_by(change.node, change.namespace, change.name, change.id)


@contextmanager
def interruptible(database: Database) -> Iterator[Connection]:
    """A reading connection on which Ctrl-C ends a long query."""
    with database.reading() as connection:
        driver = connection.connection.driver_connection
        if isinstance(driver, sqlite3.Connection):
            # Python handles a signal only while it runs Python. SQLite then reports an interruption.
            driver.set_progress_handler(lambda: None, _STEPS_BETWEEN_SIGNAL_CHECKS)
        try:
            yield connection
        except (OperationalError, sqlite3.OperationalError) as error:
            if getattr(getattr(error, "orig", error), "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            raise


def stream(database: Database, query: Query) -> Iterator[Row]:
    """The rows, with only a batch of them in memory."""
    with (
        interruptible(database) as connection,
        connection.execution_options(yield_per=ROWS_FETCHED_AT_ONCE).execute(query) as result,
    ):
        columns = list(result.keys())
        for row in result:
            yield dict(zip(columns, row, strict=True))


def node_marks(
    database: Database, only: Sequence[str], with_forwarding: bool = False
) -> dict[str, tuple[object, ...]]:
    """For each node, a value that changes when there may be something new to read of it."""
    node = node_rows.c
    query = select(node.node, node.version, node.stream, node.seq, node.backlog, _node_is_stale())
    if with_forwarding:
        row = forward_rows.c
        summary = row.digest % 1_000_003 + func.length(row.state + func.coalesce(row.error, ""))
        query = query.add_columns(select(func.sum(summary)).where(row.node == node.node).scalar_subquery())
    with database.reading() as connection:
        marks = connection.execute(query.where(node.node.in_(only)) if only else query)
        return {mark.node: tuple(mark) for mark in marks}


def names_starting(database: Database, kind: str, prefix: str, limit: int) -> list[str]:
    """Of nodes, or of pods."""
    name = nodes.c.node if kind == "nodes" else pods.c.name
    query = select(name).where(name.startswith(prefix, autoescape=True)).distinct().limit(limit)
    with database.reading() as connection:
        return sorted(connection.scalars(query))
