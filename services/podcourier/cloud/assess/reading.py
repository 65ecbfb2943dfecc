"""Reads what one step needs, for many nodes at once and from one snapshot of the store."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import orjson
from sqlalchemy import Connection, Table

from podcourier.cloud.assess.judge.changes import Change, PresentPod
from podcourier.cloud.assess.judge.conditions import Conditions
from podcourier.cloud.assess.judge.crash_log import AFTER_BOOT_MS
from podcourier.cloud.assess.judge.plan import Downtime, News, Plan, rules_in_force
from podcourier.cloud.assess.judge.step import Reading, StoredStretch
from podcourier.cloud.assess.judge.tally import tallied
from podcourier.cloud.assess.judge.workload import ONE_OFF
from podcourier.cloud.store import bulk, keyed
from podcourier.cloud.store.schema import assessor_tables, tables

_Row = TypeVar("_Row")
_OF_WORKLOAD = "node = {0} AND workload = {1}"
OF_POD = "node = {0} AND uid = {1}"
_UNSETTLED = f"{_OF_WORKLOAD} AND {assessor_tables.POD_IS_UNSETTLED}"
_NEWEST_FIRST = f"""{_OF_WORKLOAD} AND namespace = {{2}} AND (traits & {ONE_OFF}) = 0
    ORDER BY created DESC, first_seen DESC, uid DESC"""


class _Name(NamedTuple):
    node: str
    namespace: str
    workload: str


def by_node(rows: Iterable[_Row], order: str | None = None) -> dict[str, list[_Row]]:
    grouped: dict[str, list[Any]] = defaultdict(list)
    node_of = attrgetter("node")
    for row in sorted(rows, key=attrgetter(order)) if order else rows:
        grouped[node_of(row)].append(row)
    return grouped


def read_news(connection: Connection, names: Collection[str], limit: int) -> list[News]:
    """`limit` is for each node's rows of history. With 0, every node counts as behind."""

    def one_each(table: Table, row_type: type[_Row]) -> dict[str, _Row]:
        rows = by_node(bulk.rows_of_nodes(connection, table, row_type, names))
        return {name: row for name, (row,) in rows.items()}

    nodes = one_each(tables.node_rows, tables.NodeRow)
    cursors = {name: assessor_tables.AssessedNodeRow(name) for name in nodes}
    cursors |= one_each(assessor_tables.assessed_nodes, assessor_tables.AssessedNodeRow)
    labels = {
        name: orjson.loads(row.labels_json)
        for name, row in one_each(tables.site_label_rows, tables.SiteLabelRow).items()
    }
    rules = by_node(
        bulk.rows_of_nodes(
            connection, assessor_tables.assessed_rules, assessor_tables.AssessedRulesRow, names
        ),
        "since",
    )
    # One node's rows commit in the order of their ids, because ingest locks the node. The fleet's do not.
    following = "node {0:leading} AND id > {1:int} ORDER BY node, id"
    keys = [(name, cursor.history_id) for name, cursor in cursors.items()]
    page = keyed.rows(connection, tables.history_rows, Change, f"{following} LIMIT {limit + 1}", keys)
    keys = [(name, cursor.downtime_id) for name, cursor in cursors.items()]
    downtimes = by_node(keyed.rows(connection, tables.downtime_rows, Downtime, following, keys))
    changes = by_node(page, "id")
    return [
        News(
            cursor,
            nodes.get(name),
            labels.get(name, {}),
            rules[name],
            changes[name][:limit],
            len(changes[name]) > limit,
            downtimes[name],
        )
        for name, cursor in sorted(cursors.items())
    ]


def _workloads_to_judge(
    connection: Connection, readings: dict[str, Reading], limit: int
) -> set[tuple[str, str]]:
    """By node and name: those that the new history names, those that decide what is missing, and a pass's next."""
    changes = [change for each in readings.values() for change in each.news.changes]
    uids = {(change.node, change.uid) for change in changes}
    before = keyed.rows(connection, assessor_tables.assessed_pods, _Name, OF_POD, uids)
    expected = {(name, rule.workload) for name, each in readings.items() for rule in each.conditions.expect}
    chosen = expected | {(row.node, row.workload) for rows in (changes, before) for row in rows}

    passing = {name for name, each in readings.items() if each.plan.starts_pass}
    with_patterns = {name for name, workload in expected if "*" in workload}
    listed, not_gone = passing | with_patterns, "node = {0} AND gone = false"
    known = keyed.rows(
        connection, assessor_tables.assessed_workloads, _Name, not_gone, [(name,) for name in listed]
    )
    known += bulk.rows_of_nodes(connection, assessor_tables.workload_rows, _Name, listed)
    known += bulk.rows_of_nodes(connection, tables.pod_rows, _Name, passing)
    done = by_node(
        bulk.rows_of_nodes(connection, assessor_tables.done_pod_rows, assessor_tables.DonePodRow, passing)
    )
    known_at = by_node(set(known))
    for name, each in readings.items():
        rows = known_at[name]
        if name in with_patterns:
            chosen |= {
                (name, row.workload)
                for row in rows
                if each.conditions.may_expect((row.namespace, row.workload))
            }
        every = (
            {row.workload for row in rows} | {row.workload for row in done[name]} if name in passing else ()
        )
        chosen |= {(name, workload) for workload in each.plan.take_pending(every, limit)}
    return chosen


def _add_pods_of_tallied(connection: Connection, readings: dict[str, Reading]) -> None:
    """Read the pods that changed, the unsettled ones, and enough of the newest that one of them has not changed."""
    names = {(node, workload) for node, each in readings.items() for workload in each.tallied}
    keys = {
        (row.node, row.workload, row.namespace)
        for each in readings.values()
        for row in each.workloads
        if row.workload in each.tallied
    }
    uids = {(node, change.uid) for node, each in readings.items() for change in each.news.changes}
    newest = f"{_NEWEST_FIRST} LIMIT {max(len(each.news.changes) for each in readings.values()) + 1}"
    pods = {
        (pod.node, pod.uid): pod
        for condition, chosen in ((OF_POD, uids), (_UNSETTLED, names), (newest, keys))
        for pod in keyed.rows(
            connection, assessor_tables.assessed_pods, assessor_tables.AssessedPodRow, condition, chosen
        )
    }
    uids.update(pods)
    for field, rows in (
        ("pods", pods.values()),
        ("present_pods", keyed.rows(connection, tables.pod_rows, PresentPod, OF_POD, uids)),
        (
            "done_pods",
            keyed.rows(connection, assessor_tables.done_pod_rows, assessor_tables.DonePodRow, OF_POD, uids),
        ),
    ):
        for row in rows:
            if (row.node, row.workload) in names:
                getattr(readings[row.node], field).append(row)


def _final_until(
    reading: Reading, rows: list[assessor_tables.AssessedWorkloadRow], now: int
) -> dict[str, int]:
    """By a workload's name, the time before which this step changes no stretch. Earlier ones are not read."""
    if reading.plan.catches_up:
        return {}
    latest = min(now, reading.plan.unknown_since, *(change.received_at for change in reading.news.changes))
    return {
        row.workload: min(row.through, latest)
        for row in sorted(rows, key=attrgetter("through"), reverse=True)
    }


def read_workloads(
    connection: Connection, planned: list[tuple[News, Plan]], limit: int, now: int
) -> list[Reading]:
    """`limit` is for how many more of each node's workloads a pass judges."""
    keys = [(plan.cursor.node, max(plan.earliest - AFTER_BOOT_MS, 0)) for _, plan in planned]
    recent = "node = {0} AND until >= {1:time}"
    downtimes = by_node(keyed.rows(connection, tables.downtime_rows, tables.DowntimeRow, recent, keys))
    readings, earliest = {}, {}
    for news, plan in planned:
        name = plan.cursor.node
        # A change may show a crash that the agent missed.
        earliest[name] = min(
            [plan.earliest, *(each.since for each in downtimes[name] if each.kind == "agent")]
        )
        conditions = Conditions(
            rules_in_force(plan.rules), downtimes[name] + plan.open_downtimes, earliest[name]
        )
        readings[name] = Reading(news, plan, conditions)

    workloads = _workloads_to_judge(connection, readings, limit)

    def of_workloads(table: Table, row_type: type[_Row], keys: set[tuple[str, str]]) -> dict[str, list[_Row]]:
        return by_node(keyed.rows(connection, table, row_type, _OF_WORKLOAD, keys))

    assessed = of_workloads(
        assessor_tables.assessed_workloads, assessor_tables.AssessedWorkloadRow, workloads
    )
    present_workloads = of_workloads(assessor_tables.workload_rows, assessor_tables.WorkloadRow, workloads)
    for name, each in readings.items():
        if each.plan.is_routine and not each.conditions.machine_off:  # After a boot, each pod's time counts.
            each.tallied = tallied(assessed[name], present_workloads[name])
    whole = {(name, workload) for name, workload in workloads if workload not in readings[name].tallied}
    pods = of_workloads(assessor_tables.assessed_pods, assessor_tables.AssessedPodRow, whole)
    present_pods = of_workloads(tables.pod_rows, PresentPod, whole)
    done_pods = of_workloads(assessor_tables.done_pod_rows, assessor_tables.DonePodRow, whole)
    final = {name: _final_until(each, assessed[name], now) for name, each in readings.items()}
    since = [
        (name, workload, max(earliest[name], final[name].get(workload, 0), 0)) for name, workload in workloads
    ]
    stretches = by_node(
        row
        for until in ("IS NULL", ">= {2:time}")
        for row in keyed.rows(
            connection,
            assessor_tables.workload_history_rows,
            StoredStretch,
            f"{_OF_WORKLOAD} AND until {until}",
            since,
        )
    )
    for name, each in readings.items():
        each.pods, each.workloads, each.stretches = pods[name], assessed[name], stretches[name]
        each.present_pods, each.present_workloads = present_pods[name], present_workloads[name]
        each.done_pods = done_pods[name]
    if with_tally := {name: each for name, each in readings.items() if each.tallied}:
        _add_pods_of_tallied(connection, with_tally)
    return list(readings.values())
