"""The rows of `workloads` and the done pods, from the pods as they are. Those can be ahead of history."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import orjson

from podcourier.cloud.assess.judge.changes import PresentPod
from podcourier.cloud.assess.judge.site import Site
from podcourier.cloud.assess.judge.stretches import Stretch
from podcourier.cloud.assess.judge.workload import Key, Pod, Pods, Verdict, missing
from podcourier.cloud.assess.rules import SiteRules
from podcourier.cloud.store.schema.assessor_tables import DonePodRow, WorkloadRow

_FIRST_REPORT_MS = 10_000  # A new site reports the pods that it already had within this long.


class Past(NamedTuple):
    """What history says, as far as it has been judged."""

    site: Site
    pods: Mapping[str, Pod]
    stretches: Mapping[Key, Sequence[Stretch]]


def _as_pod(row: PresentPod, known: Pod | None, now: int, clock_offset: int) -> Pod:
    """Only history knows when a pod was first seen, and that it has been done."""
    known = known or row.as_change(now, clock_offset).new_pod()
    names = row.node, row.uid, row.namespace, row.workload
    judged = row.health, row.cause, row.images_json, row.traits
    return Pod(*names, *judged, known.created, known.first_seen, changed_at=row.ready_since, done=known.done)


def _images_json(pods: Iterable[Pod], unread: Iterable[str]) -> str:
    lists = {pod.images_json or "[]" for pod in pods}.union(unread)
    return orjson.dumps(sorted({image for each in lists for image in orjson.loads(each)})).decode()


def _since(key: Key, health: str, pods: Pods, past: Past, stored: WorkloadRow | None, now: int) -> int:
    stretches = past.stretches.get(key)
    if stretches and (stretches[-1].until, stretches[-1].health) == (None, health):
        since, down = stretches[-1].health_since, pods.unfinished() if health == "down" else []
        if down and since <= min(past.site.began + _FIRST_REPORT_MS, *(pod.first_seen for pod in down)):
            # It was down before the site was first read. History starts later, but the pods tell since when.
            return min(since, max(pod.changed_at for pod in down))
        return since
    if stored and stored.health == health:
        return stored.since
    # Until history has caught up, the last change of a pod is the best guess.
    latest = max((pod.changed_at for pod in pods.all.values()), default=now)
    return min(max(latest, stored.since if stored else 0), now)


def _without_pods(past: Past, present: Mapping[Key, Pods], rules: SiteRules, now: int) -> dict[Key, Verdict]:
    gone = {key: each for key, each in past.site.workloads.items() if key not in present}
    vanished = {key: past.site.still_vanished(each, now) for key, each in gone.items() if not each.pods.all}
    last_ran = [*(key for key, each in gone.items() if each.pods.all), *past.site.last_ran()]
    verdicts = {key: Verdict("down", cause) for key, cause in vanished.items() if cause}
    return verdicts | {key: missing(vanished.get(key)) for key in rules.missing(present, last_ran)}


def judge_present(
    node: str,
    rows: Mapping[Key, Sequence[PresentPod]],
    stored: Mapping[Key, WorkloadRow],
    past: Past,
    rules: SiteRules,
    now: int,
    clock_offset: int,
) -> tuple[dict[Key, WorkloadRow], set[DonePodRow]]:
    present, done = {}, set()
    for key, its_rows in rows.items():
        known = past.site.workloads.get(key)
        its_pods = [_as_pod(row, past.pods.get(row.uid), now, clock_offset) for row in its_rows]
        present[key] = pods = Pods(its_pods, known.pods.unread if known else None)
        pods.retire()
        done |= {DonePodRow(node, pod.uid, pod.workload) for pod in its_pods if pod.done}

    workloads = {}
    absent = _without_pods(past, present, rules, now)
    for key in (*present, *absent):
        if rules.is_ignored(*key):
            continue
        pods, expected = present.get(key) or Pods(), rules.expected(*key)
        health, cause = absent.get(key) or pods.verdict(expected)
        since = _since(key, health, pods, past, stored.get(key), now)
        counted = pods.unfinished()
        count, images_json = len(counted) + pods.unread_up, _images_json(counted, pods.unread or ())
        workloads[key] = WorkloadRow(node, *key, health, since, cause, count, pods.up, expected, images_json)
    return workloads, done
