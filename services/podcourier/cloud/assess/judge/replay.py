"""Applies one site's history to its workloads, a row at a time and in order."""

from collections.abc import Iterable
from dataclasses import fields, replace
from operator import attrgetter

from podcourier.cloud.assess.judge.changes import Change, PresentPod
from podcourier.cloud.assess.judge.crash_log import STOP_MS, CrashLog
from podcourier.cloud.assess.judge.site import Site, Workload
from podcourier.cloud.assess.judge.workload import DELETING, ONE_OFF, Pod
from podcourier.cloud.store.schema.assessor_tables import CrashRow
from podcourier_schemas.health import Traits

_CRASHED_UNIT = int(Traits.SYSTEMD_UNIT | Traits.CRASHED)
_values = attrgetter(*(each.name for each in fields(Pod)))  # For a copy, which is slow with `replace`.


class Replay:
    def __init__(self, site: Site, pods: Iterable[Pod], crashes: CrashLog) -> None:
        self._site, self._crashes = site, crashes
        self.pods = {pod.uid: pod for pod in pods}
        self.changed: set[str] = set()  # UIDs, of removed pods too.

    def apply(self, change: Change) -> None:
        before = self.pods.get(change.uid)
        if change.removed:
            if before:
                self._crashes.note_stop(before, change.at)
                self._leave(before, change)
                del self.pods[change.uid]
                self.changed.add(change.uid)
            return
        pod = Pod(*_values(before)) if before else change.new_pod()
        crashes = self._crashes.follow(pod, change, is_new=before is None)
        pod.namespace, pod.workload, pod.traits = change.namespace, change.workload, change.traits
        pod.health, pod.cause, pod.images_json = change.health or "unknown", change.cause, change.images_json
        pod.changed_at = change.at
        self.pods[pod.uid] = pod
        self.changed.add(pod.uid)
        if before and _place(before) != _place(pod):
            self._leave(before, change)
        elif before and crashes:
            self._fill_in_crash(before, crashes[-1], change)
        if pod.traits & DELETING:
            self._crashes.note_stop(pod, change.at)
        if not pod.traits & ONE_OFF:
            self._put(pod, change)

    def catch_up(self, present: Iterable[PresentPod], node: str, at: int, clock_offset: int) -> None:
        """Take the pods as they are, after history has lost changes. It needs all of the site's pods."""
        left = dict(self.pods)
        for pod in sorted(present, key=lambda pod: pod.uid):
            known = left.pop(pod.uid, None)
            if known is None or (_place(known), known.health, known.traits) != (
                _place(pod),
                pod.health,
                pod.traits,
            ):
                self.apply(pod.as_change(at, clock_offset))
        for uid in sorted(left):
            self.apply(Change(0, node, uid, "", "", "", True, at, at, at))

    def _advance(self, pod: Pod, at: int, received_at: int) -> tuple[Workload, int]:
        """A workload's time never goes back, unless the cloud's own clock does."""
        workload = self._site.workload((pod.namespace, pod.workload))
        at = max(at, min(workload.through, received_at))
        self._site.advance(workload, at)
        return workload, at

    def _put(self, pod: Pod, change: Change) -> None:
        workload, at = self._advance(pod, change.at, change.received_at)
        pods, was_empty = workload.pods, not workload.pods.all
        if was_empty:
            workload.vanished = self._site.still_vanished(workload, at)
        retired, workload.traits = pods.put(pod), pod.traits
        self.changed.update(each.uid for each in retired)
        for each in (pod, *retired):
            if each.stopped_at is not None and pods.has_other_images_after(each, at - STOP_MS):
                self._crashes.note_stop(each, at)
        if pod.health in ("up", "done"):
            workload.vanished = None
        if was_empty:
            self._site.note_pods(workload, at)

    def _leave(self, pod: Pod, change: Change) -> None:
        if pod.traits & ONE_OFF:
            return
        workload, at = self._advance(pod, change.at, change.received_at)
        workload.pods.remove(pod.uid)
        if pod.traits & _CRASHED_UNIT == _CRASHED_UNIT and not (pod.done or workload.pods.up):
            workload.vanished = pod.cause or "its container crashed"
        if not workload.pods.all:
            self._site.note_pods(workload, at)

    def _fill_in_crash(self, before: Pod, crash: CrashRow, change: Change) -> None:
        """A pod that crashed while the agent was away was down from then on, though it may run again."""
        at, was_up = crash.happened_at, before.health == "up" and not before.traits & ONE_OFF
        if was_up and crash.exit_code is not None and self._site.conditions.agent_was_away(at, change.at):
            reason = f" ({crash.reason})" if crash.reason else ""
            cause = f"container {crash.container} exited with code {crash.exit_code}{reason}"
            if at < change.at:
                self._put(replace(before, health="down", cause=cause), change._replace(happened_at=at))


def _place(pod: Pod | PresentPod) -> tuple[str, str, int]:
    return pod.namespace, pod.workload, pod.traits & ONE_OFF
