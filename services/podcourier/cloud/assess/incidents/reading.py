"""Reads the facts of many sites at once. Each query follows an index, and reads only what is recent or in trouble."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import orjson
from sqlalchemy import Connection

from podcourier.cloud.assess.incidents.decide import absence
from podcourier.cloud.assess.incidents.decide.crash_loops import LOOP_MS
from podcourier.cloud.assess.incidents.decide.facts import (
    Crash,
    Facts,
    OfflineChange,
    PastStretch,
    PresentWorkload,
    TroubledPod,
)
from podcourier.cloud.assess.incidents.decide.state import State
from podcourier.cloud.assess.incidents.decide.workload_spans import is_started_by_hand
from podcourier.cloud.assess.judge.conditions import Conditions
from podcourier.cloud.assess.judge.plan import rules_in_force
from podcourier.cloud.assess.reading import by_node
from podcourier.cloud.queries.incidents.silences import read_silences
from podcourier.cloud.store import bulk, keyed
from podcourier.cloud.store.schema import assessor_tables, tables
from podcourier.cloud.store.schema.assessor_tables import NOT_UP_OR_DONE, AssessedNodeRow, AssessedRulesRow

_RECENT = "node = {0} AND until >= {1:time}"


class _Traits(NamedTuple):
    node: str
    namespace: str
    workload: str
    traits: int


class _FirstChange(NamedTuple):
    node: str
    uid: str
    happened_at: int | None


def read_facts(
    connection: Connection,
    nodes: Mapping[str, tables.NodeRow],
    states: Mapping[str, State],
    now: int,
    wait: int,
) -> dict[str, Facts]:
    since = {name: states[name].read_from for name in nodes}
    recent = list(since.items())
    assessed = bulk.rows_of_nodes(connection, assessor_tables.assessed_nodes, AssessedNodeRow, nodes)
    cursors = {row.node: row for row in assessed}
    labelled = bulk.rows_of_nodes(connection, tables.site_label_rows, tables.SiteLabelRow, nodes)
    labels = {row.node: orjson.loads(row.labels_json) for row in labelled}
    rules = by_node(
        bulk.rows_of_nodes(connection, assessor_tables.assessed_rules, AssessedRulesRow, nodes), "since"
    )
    downtimes = by_node(keyed.rows(connection, tables.downtime_rows, tables.DowntimeRow, _RECENT, recent))
    outages = by_node(
        (
            row
            for when in (_RECENT, "node = {0} AND until IS NULL")
            for row in keyed.rows(
                connection,
                tables.node_history_rows,
                tables.NodeHistoryRow,
                f"{when} AND state = 'offline'",
                recent,
            )
        ),
        "since",
    )
    silences = read_silences(connection, min(since.values(), default=now) - wait)
    facts = {
        name: Facts(
            node,
            cursors.get(name),
            Conditions(
                rules_in_force(rules[name] or [AssessedRulesRow(name, 0, None, "")]), downtimes[name], 0
            ),
            labels.get(name, {}),
            [each for each in silences if each.is_for_site(name, labels.get(name, {}))],
            outages[name],
        )
        for name, node in nodes.items()
    }
    _read_offline_changes(connection, facts, states)
    current = {name: each for name, each in facts.items() if not absence.is_stale(each, now)}
    _read_present(connection, current)
    # A site that waits for its history is asked about often, and its backlog may be long.
    ready = {
        name: each
        for name, each in current.items()
        if absence.known_until(states[name], each, now, wait) is not None
    }
    _read_past(connection, ready, since)
    _read_traits(connection, ready, since)
    return facts


def _read_offline_changes(
    connection: Connection, facts: Mapping[str, Facts], states: Mapping[str, State]
) -> None:
    judged = [
        (name, states[name].history_id, each.assessed.history_id)
        for name, each in facts.items()
        if each.assessed and each.assessed.history_id > states[name].history_id
    ]
    newest = (
        "node {0:leading} AND id > {1:int} AND id <= {2:int} AND offline ORDER BY node DESC, id DESC LIMIT 1"
    )
    for change in keyed.rows(connection, tables.history_rows, OfflineChange, newest, judged):
        facts[change.node].last_offline_change = change


def _read_present(connection: Connection, facts: Mapping[str, Facts]) -> None:
    names = [(name,) for name in facts]
    in_trouble = f"node = {{0}} AND {tables.POD_IN_TROUBLE}"
    pods = by_node(keyed.rows(connection, tables.pod_rows, TroubledPod, in_trouble, names))
    in_trouble = f"node = {{0}} AND {NOT_UP_OR_DONE}"
    workloads = by_node(
        keyed.rows(connection, assessor_tables.workload_rows, PresentWorkload, in_trouble, names)
    )
    for name, each in facts.items():
        each.pods, each.workloads = pods[name], workloads[name]


def _read_past(connection: Connection, facts: Mapping[str, Facts], since: Mapping[str, int]) -> None:
    keys, table = [(name, since[name]) for name in facts], assessor_tables.workload_history_rows
    stretches = by_node(
        keyed.rows(connection, table, PastStretch, f"{_RECENT} AND {NOT_UP_OR_DONE}", keys), "since"
    )
    keys = [(name, max(since[name] - LOOP_MS, 0)) for name in facts]
    recent = "node = {0} AND happened_at >= {1:time} AND NOT at_shutdown"
    found = keyed.rows(connection, assessor_tables.crash_rows, Crash, recent, keys)
    crashes = by_node(sorted(found), "happened_at")

    uids = defaultdict(set)
    for crash in found:
        uids[crash.node, crash.workload].add(crash.uid)
    pods = {(name, uid) for (name, _), some in uids.items() if len(some) > 1 for uid in some}
    first = "node = {0} AND uid {1:leading} ORDER BY uid, id LIMIT 1"
    first_changes = by_node(keyed.rows(connection, tables.history_rows, _FirstChange, first, pods))
    for name, each in facts.items():
        each.stretches, each.crashes = stretches[name], crashes[name]
        each.first_seen = {row.uid: row.happened_at for row in first_changes[name] if row.happened_at}


def _read_traits(connection: Connection, facts: Mapping[str, Facts], since: Mapping[str, int]) -> None:
    troubled = {(row.node, row.workload) for each in facts.values() for row in each.workloads}
    troubled |= {(row.node, row.workload) for each in facts.values() for row in each.stretches}
    of_workload = "node = {0} AND workload = {1}"
    for row in keyed.rows(connection, assessor_tables.assessed_workloads, _Traits, of_workload, troubled):
        facts[row.node].traits[row.namespace, row.workload] = row.traits
    for each in facts.values():  # The present can be ahead of history.
        each.traits |= {(pod.namespace, pod.workload): pod.traits for pod in each.pods}
    by_hand = {
        (name, workload, since[name])
        for name, each in facts.items()
        for (_, workload), traits in each.traits.items()
        if is_started_by_hand(traits)
    }
    was_up = f"{of_workload} AND until >= {{2:time}} AND health = 'up'"
    ups = by_node(keyed.rows(connection, assessor_tables.workload_history_rows, PastStretch, was_up, by_hand))
    for name, each in facts.items():
        each.ups = ups[name]
