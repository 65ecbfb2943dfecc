"""One step for one node: from the rows that were read to the rows that must change."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, TypeVar

from podcourier.cloud.assess.judge.changes import PresentPod
from podcourier.cloud.assess.judge.conditions import Conditions
from podcourier.cloud.assess.judge.crash_log import CrashLog
from podcourier.cloud.assess.judge.plan import News, Plan
from podcourier.cloud.assess.judge.present import Past, judge_present
from podcourier.cloud.assess.judge.replay import Replay
from podcourier.cloud.assess.judge.site import Site, Workload
from podcourier.cloud.assess.judge.stretches import Stretch
from podcourier.cloud.assess.judge.tally import next_tally, unread
from podcourier.cloud.assess.judge.workload import ONE_OFF, Key, Pod, Pods
from podcourier.cloud.store.changes import Commit
from podcourier.cloud.store.schema.assessor_tables import (
    AssessedNodeRow,
    AssessedRulesRow,
    AssessedWorkloadRow,
    DonePodRow,
    WorkloadHistoryRow,
    WorkloadRow,
)

_Pod = TypeVar("_Pod", Pod, PresentPod)


class StoredStretch(NamedTuple):
    id: int
    node: str
    namespace: str
    workload: str
    health: str
    cause: str | None
    since: int
    until: int | None
    planned: bool
    health_since: int
    explained_at: int | None
    earlier_cause: str | None

    @property
    def stretch(self) -> Stretch:
        return Stretch._make(getattr(self, name) for name in Stretch._fields)


@dataclass
class Reading:
    """All that a step reads of a node. The lists hold the rows of the workloads that may change."""

    news: News
    plan: Plan
    conditions: Conditions
    pods: list[Pod] = field(default_factory=list)
    workloads: list[AssessedWorkloadRow] = field(default_factory=list)
    stretches: list[StoredStretch] = field(default_factory=list)  # Those that reach into the judged time.
    present_pods: list[PresentPod] = field(default_factory=list)
    present_workloads: list[WorkloadRow] = field(default_factory=list)
    done_pods: list[DonePodRow] = field(default_factory=list)
    tallied: set[str] = field(default_factory=set)  # The workloads of which only some pods were read.


@dataclass
class Result:
    """What a step changes for a node. It is stored in one transaction, with the cursor."""

    cursor: AssessedNodeRow
    crashes: CrashLog
    is_news: bool = False  # Readers would see a difference in the node's present.
    commit: Commit | None = None  # That difference, once it is stored.
    rules: list[AssessedRulesRow] | None = None  # All of the node's, if they changed.
    pods: list[Pod] = field(default_factory=list)
    removed_pods: list[tuple[str, str]] = field(default_factory=list)
    workloads: list[AssessedWorkloadRow] = field(default_factory=list)
    new_stretches: list[WorkloadHistoryRow] = field(default_factory=list)
    changed_stretches: list[StoredStretch] = field(default_factory=list)
    removed_stretches: list[tuple[int]] = field(default_factory=list)
    present_workloads: list[WorkloadRow] = field(default_factory=list)
    removed_workloads: list[tuple[str, str, str]] = field(default_factory=list)
    done_pods: list[DonePodRow] = field(default_factory=list)
    undone_pods: list[DonePodRow] = field(default_factory=list)


def _by_workload(pods: Iterable[_Pod]) -> dict[Key, list[_Pod]]:
    grouped: dict[Key, list[_Pod]] = {}
    for pod in pods:
        if not pod.traits & ONE_OFF:
            grouped.setdefault((pod.namespace, pod.workload), []).append(pod)
    return grouped


def _site(reading: Reading, stretches: dict[Key, list[StoredStretch]], now: int) -> Site:
    pods = _by_workload(sorted(reading.pods, key=attrgetter("uid")))
    plan, workloads = reading.plan, []
    for row in reading.workloads:
        key, through = (
            (row.namespace, row.workload),
            min(row.through, now) if plan.clock_went_back else row.through,
        )
        stored = [each.stretch for each in stretches.get(key, ())]
        its_pods = Pods(pods.get(key, ()))
        if row.tally_json is not None and row.workload in reading.tallied:
            its_pods.unread = unread(row.tally_json, its_pods)
        workloads.append(
            Workload(key, through, row.last_ran, row.vanished, its_pods, stored, traits=row.traits)
        )
    return Site(workloads, reading.conditions, plan.cursor.began_at, plan.redo_from)


def _compare_stretches(
    result: Result, key: Key, stored: list[StoredStretch], stretches: list[Stretch]
) -> None:
    by_start = {each.since: each for each in stored}
    for each in stretches:
        if (old := by_start.pop(each.since, None)) is None:
            result.new_stretches.append(WorkloadHistoryRow(result.cursor.node, *key, **each._asdict()))
        elif old.stretch != each:
            result.changed_stretches.append(old._replace(**each._asdict()))
    result.removed_stretches += [(each.id,) for each in by_start.values()]


def _compare_workloads(
    result: Result, reading: Reading, past: Past, present: dict[Key, list[PresentPod]]
) -> None:
    stored, node = set(reading.workloads), result.cursor.node
    for (namespace, name), each in past.site.workloads.items():
        stretches = past.stretches[namespace, name]
        is_open = bool(stretches) and stretches[-1].until is None
        gone = not (each.pods.all or is_open) and result.cursor.unknown_from is None
        tally = next_tally(each.pods, present.get((namespace, name), ()))
        row = AssessedWorkloadRow(
            node, name, namespace, each.through, each.last_ran, each.vanished, gone, each.traits, tally
        )
        if row not in stored:
            result.workloads.append(row)


def _compare_present(
    result: Result,
    reading: Reading,
    past: Past,
    present: dict[Key, list[PresentPod]],
    now: int,
    clock_offset: int,
) -> None:
    node, rules = result.cursor.node, reading.conditions.recent_rules[-1].rules
    stored = {(row.namespace, row.workload): row for row in reading.present_workloads}
    rows, done = judge_present(node, present, stored, past, rules, now, clock_offset)
    result.present_workloads = [row for key, row in rows.items() if stored.get(key) != row]
    result.removed_workloads = [(node, *key) for key in stored.keys() - rows.keys()]
    result.done_pods = sorted(done.difference(reading.done_pods))
    result.undone_pods = sorted(set(reading.done_pods) - done)
    old, new = reading.news.cursor, result.cursor
    changed = result.present_workloads, result.removed_workloads, result.done_pods, result.undone_pods
    result.is_news = any(changed) or (old.stale, old.problem) != (new.stale, new.problem)


def judge(reading: Reading, now: int) -> Result:
    news, plan, node = reading.news, reading.plan, reading.news.node
    name, clock_offset = plan.cursor.node, round(-1000 * ((node and node.clock_skew_s) or 0))
    stored: dict[Key, list[StoredStretch]] = defaultdict(list)
    for row in sorted(reading.stretches, key=attrgetter("since")):
        stored[row.namespace, row.workload].append(row)

    site = _site(reading, stored, now)
    crashes = CrashLog(reading.conditions, [each.row for each in news.downtimes])
    replay = Replay(site, reading.pods, crashes)
    for change in news.changes:
        replay.apply(change)
    if node and plan.catches_up:
        replay.catch_up(reading.present_pods, name, node.last_seen or now, clock_offset)
    stretches = site.stretches(
        now, plan.cursor.unknown_from, redo_all=plan.redo_all, unknown_since=plan.unknown_since
    )

    result = Result(plan.cursor, crashes, rules=None if plan.rules == news.rules else plan.rules)
    result.pods = [replay.pods[uid] for uid in sorted(replay.changed) if uid in replay.pods]
    result.removed_pods = [(name, uid) for uid in replay.changed if uid not in replay.pods]
    for key, rewritten in stretches.items():
        _compare_stretches(result, key, stored[key], rewritten)
    past = Past(site, replay.pods, {key: each.stretches for key, each in site.workloads.items()} | stretches)
    present = _by_workload(reading.present_pods)
    _compare_workloads(result, reading, past, present)
    _compare_present(result, reading, past, present, now, clock_offset)
    return result
