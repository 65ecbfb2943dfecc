"""Stores the results of a step, with each node's cursor."""

import secrets
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection

from podcourier.cloud.assess.judge.crash_log import CrashWindow
from podcourier.cloud.assess.judge.step import Result, StoredStretch
from podcourier.cloud.assess.reading import OF_POD, by_node
from podcourier.cloud.store import bulk, keyed
from podcourier.cloud.store.changes import Commit, Parts
from podcourier.cloud.store.schema import assessor_tables, tables
from podcourier.cloud.store.schema.assessor_tables import AssessedNodeRow, WorkloadHistoryRow, assessed_nodes
from podcourier_schemas.times import from_milliseconds

_OVERDUE_MS = 30_000


class _Id(NamedTuple):
    node: str
    id: int


class _NamedPod(NamedTuple):
    node: str
    uid: str
    namespace: str
    name: str


def _lock_cursors(connection: Connection, names: list[str]) -> dict[str, AssessedNodeRow]:
    bulk.insert(
        connection, assessed_nodes, [AssessedNodeRow(name) for name in sorted(names)], if_exists="skip"
    )
    locked = bulk.rows_of_nodes(connection, assessed_nodes, AssessedNodeRow, names, lock=True)
    return {cursor.node: cursor for cursor in locked}


def _save_cursors(connection: Connection, cursors: list[AssessedNodeRow], now: int) -> None:
    for cursor in cursors:
        cursor.token, cursor.assessed_at = secrets.randbits(62), now
    bulk.insert(connection, assessed_nodes, cursors, if_exists="update")


def _raise_version(cursor: AssessedNodeRow, now: int) -> None:
    # With the time in it, a restored row never repeats a version that a reader has seen.
    cursor.version = max(cursor.version + 1, now)


def _still_valid(connection: Connection, results: Sequence[Result]) -> list[Result]:
    """Since the step read the store, another leader may have written to it, or it may have been restored."""
    stored = _lock_cursors(connection, [each.cursor.node for each in results])
    last_judged = {(each.cursor.node, each.cursor.history_id) for each in results}
    exist = set(keyed.rows(connection, tables.history_rows, _Id, "node = {0} AND id = {1:int}", last_judged))
    return [
        each
        for each in results
        if (old := stored[each.cursor.node]).token == each.cursor.token
        and (old.history_id == each.cursor.history_id or (old.node, each.cursor.history_id) in exist)
    ]


def _covered(node: str, window: CrashWindow) -> list[ColumnElement[bool]]:
    crash = assessor_tables.crash_rows.c
    since, until = (from_milliseconds(max(at, 0)) for at in (window.since, window.until))
    of_pod = [crash.workload == window.workload, crash.uid == window.uid] if window.uid else []
    return [crash.node == node, crash.may_be_stop, crash.happened_at.between(since, until), *of_pod]


def _write_crashes(connection: Connection, results: Sequence[Result]) -> None:
    update = assessor_tables.crash_rows.update()
    for each in results:
        for windows, statement in (
            (each.crashes.restarts, update.values(may_be_stop=False, at_shutdown=False)),
            (each.crashes.new_shutdowns, update.values(at_shutdown=True)),
            (each.crashes.stops, assessor_tables.crash_rows.delete()),
        ):
            for window in windows:
                connection.execute(statement.where(*_covered(each.cursor.node, window)))
    repeated = [
        (row.node, row.uid, row.workload, row.happened_at, row.container)
        for each in results
        for row in each.crashes.maybe_repeated
    ]
    same = OF_POD + " AND workload = {2} AND happened_at = {3:time} AND container = {4}"
    keyed.delete(connection, assessor_tables.crash_rows, same, repeated)
    bulk.insert(
        connection, assessor_tables.crash_rows, [row for each in results for row in each.crashes.added]
    )


def _note_commits(connection: Connection, results: Sequence[Result], now: int) -> None:
    """The pods' names are read here, because one may have moved to a workload that the step did not read."""
    keys = {(pod.node, pod.uid) for each in results for pod in (*each.done_pods, *each.undone_pods)}
    pods = by_node(bulk.rows_by_key(connection, tables.pod_rows, _NamedPod, keys))
    for each in results:
        cursor, before = each.cursor, each.cursor.version
        workloads = [(row.namespace, row.workload) for row in each.present_workloads]
        workloads += [key[1:] for key in each.removed_workloads]
        _raise_version(cursor, now)
        parts = Parts([pod[1:] for pod in pods[cursor.node]], workloads)
        each.commit = Commit(cursor.node, before, cursor.version, parts)


def write(connection: Connection, results: Sequence[Result], now: int) -> list[Result]:
    """Return the results that were stored. The others are outdated, and their nodes must be read again."""
    results = _still_valid(connection, results)

    def every(name: str) -> list[Any]:
        return [row for each in results for row in getattr(each, name) or ()]

    new_rules = [(each.cursor.node,) for each in results if each.rules]
    keyed.delete(connection, assessor_tables.assessed_rules, "node = {0}", new_rules)
    bulk.insert(connection, assessor_tables.assessed_rules, every("rules"))
    keyed.delete(connection, assessor_tables.assessed_pods, OF_POD, every("removed_pods"))
    bulk.insert(connection, assessor_tables.assessed_pods, every("pods"), if_exists="update")
    bulk.insert(connection, assessor_tables.assessed_workloads, every("workloads"), if_exists="update")
    keyed.delete(
        connection, assessor_tables.workload_history_rows, "id = {0:int}", every("removed_stretches")
    )
    bulk.insert(
        connection, assessor_tables.workload_history_rows, every("changed_stretches"), if_exists="update"
    )
    bulk.insert(connection, assessor_tables.workload_history_rows, every("new_stretches"))
    _write_crashes(connection, results)
    of_workload = "node = {0} AND namespace = {1} AND workload = {2}"
    keyed.delete(connection, assessor_tables.workload_rows, of_workload, every("removed_workloads"))
    bulk.insert(connection, assessor_tables.workload_rows, every("present_workloads"), if_exists="update")
    keyed.delete(connection, assessor_tables.done_pod_rows, OF_POD, every("undone_pods"))
    bulk.insert(connection, assessor_tables.done_pod_rows, every("done_pods"), if_exists="update")
    _note_commits(connection, [each for each in results if each.is_news], now)
    _save_cursors(connection, [each.cursor for each in results], now)
    return results


def write_progress(connection: Connection, judged_until: int, if_exists: Literal["skip", "update"]) -> None:
    row = assessor_tables.AssessorRow(judged_until, judged_until + _OVERDUE_MS)
    bulk.insert(connection, assessor_tables.assessor_rows, [row], if_exists)


def write_problem(connection: Connection, node: str, problem: str, now: int) -> Commit:
    """Make a node that cannot be judged read `unknown`. The next step that succeeds fills the time in."""
    cursor = _lock_cursors(connection, [node])[node]
    before = cursor.version
    if cursor.problem != problem:
        _raise_version(cursor, now)
    cursor.problem = problem
    if cursor.unknown_from is None:
        table = assessor_tables.workload_history_rows
        current = keyed.rows(connection, table, StoredStretch, "node = {0} AND until IS NULL", [(node,)])
        cursor.unknown_from = at = max([now, *(each.since + 1 for each in current)])
        bulk.insert(connection, table, [each._replace(until=at) for each in current], if_exists="update")
        unknown = [
            WorkloadHistoryRow(
                node, each.namespace, each.workload, "unknown", None, at, None, each.planned, at
            )
            for each in current
        ]
        bulk.insert(connection, table, unknown)
    _save_cursors(connection, [cursor], now)
    return Commit(node, before, cursor.version)
