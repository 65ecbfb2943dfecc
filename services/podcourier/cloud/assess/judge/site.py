"""A site's workloads through time. Each one's pods hold from its last change, `through`, until its next.

So a workload's stretches before `through` are final, and those after it can be worked out again whenever the
site's conditions change: a downtime is reported, the rules change, the site closes, falls silent or returns.
That is why the result is the same whether changes arrive live or late, and in steps of any size.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from podcourier.cloud.assess.judge.conditions import FOREVER, Conditions
from podcourier.cloud.assess.judge.stretches import (
    Stretch,
    Timeline,
    mark_unknown,
    rewritten,
    set_from,
    timeline_of,
)
from podcourier.cloud.assess.judge.workload import Key, Pods, Verdict, missing
from podcourier.cloud.assess.rules import SiteRules


@dataclass(slots=True, eq=False)
class Workload:
    key: Key
    through: int = 0
    last_ran: int | None = None
    vanished: str | None = None
    pods: Pods = field(default_factory=Pods)
    stretches: Sequence[Stretch] = ()  # The last of those that are stored, in order.
    timeline: Timeline = field(default_factory=list)  # What this step has judged. Empty if untouched.
    judged_until: int = 0
    traits: int = 0


class Site:
    def __init__(
        self, workloads: Iterable[Workload], conditions: Conditions, began: int | None, redo_from: int
    ) -> None:
        """`workloads` are those that may change, with all that an `expect` rule covers.

        Nothing is missing before `began`. The stored stretches may be outdated from `redo_from` on.
        """
        self.workloads = {each.key: each for each in workloads}
        self.conditions = conditions
        self.began = FOREVER if began is None else began
        self._redo_from = redo_from
        covered = [each for each in self.workloads.values() if conditions.may_expect(each.key)]
        self._present = {each.key for each in covered if each.pods.all}
        self._absent = {each.key: each for each in covered if not each.pods.all}
        self._missing: dict[int, Mapping[Key, int]] = {}  # By the id of the rules.
        self._find_missing(0)

    def last_ran(self) -> list[Key]:
        """The expected workloads that have run here and have no pod, the latest first."""
        ran = [(each.last_ran, key) for key, each in self._absent.items() if each.last_ran is not None]
        return [key for _, key in sorted(ran, reverse=True)]

    def _find_missing(self, at: int) -> None:
        last_ran = self.last_ran()
        for each in self.conditions.recent_rules:
            self._missing[id(each.rules)] = found = each.rules.missing(self._present, last_ran)
            for key in found.keys() - self._absent.keys():
                self._absent[key] = workload = self.workloads.setdefault(key, Workload(key, through=at))
                if at:
                    self.advance(workload, at)

    def workload(self, key: Key) -> Workload:
        if key not in self.workloads:
            self.workloads[key] = Workload(key)
        return self.workloads[key]

    def advance(self, workload: Workload, at: int) -> None:
        """Call this before a workload's pods change at `at`. It judges the time until then."""
        if not workload.timeline:
            workload.judged_until = min(at, max(workload.through, self._redo_from))
        self._judge(workload, at)
        workload.through = at

    def note_pods(self, workload: Workload, at: int) -> None:
        """Call this after a workload has got its first pod, or lost its last."""
        workload.last_ran = None if workload.pods.all else at
        if not self.conditions.may_expect(workload.key):
            return
        for other in self._absent.values():  # Which of them is missing may change.
            if other is not workload:
                self.advance(other, max(at, other.through))
        if workload.pods.all:
            self._present.add(workload.key)
            self._absent.pop(workload.key, None)
        else:
            self._present.discard(workload.key)
            self._absent[workload.key] = workload
        self._find_missing(at)

    def still_vanished(self, workload: Workload, at: int) -> str | None:
        """Why a unit that has no container is down at `at`. Being ignored ends that for good."""
        since = min(workload.last_ran or 0, at)
        if workload.vanished is None or any(
            each.rules.is_ignored(*workload.key) for each in self.conditions.rules_between(since, at + 1)
        ):
            return None
        return workload.vanished

    def _judge(self, workload: Workload, until: int) -> None:
        key, pods, timeline = workload.key, workload.pods, workload.timeline
        since = min(workload.judged_until, until)
        set_from(timeline, since, None)
        for start, end, rules in self.conditions.rules_between(since, until):
            if start >= end:
                continue
            if rules.is_ignored(*key):
                set_from(timeline, start, None)
            elif not pods.all:
                set_from(timeline, start, None)
                if (known := max(start, self.began)) < end:
                    set_from(timeline, known, self._verdict_with_no_pod(workload, rules, known))
            else:
                expected = rules.expected(*key)
                for at, _, off_since, off in self.conditions.by_power(start, end):
                    verdict = (
                        pods.verdict_after_boot(expected, off_since, off) if off else pods.verdict(expected)
                    )
                    set_from(timeline, at, verdict)
        workload.judged_until = until

    def _verdict_with_no_pod(self, workload: Workload, rules: SiteRules, at: int) -> Verdict | None:
        vanished = self.still_vanished(workload, at)
        if workload.key in self._missing[id(rules)]:
            return missing(vanished)
        return Verdict("down", vanished) if vanished else None

    def stretches(
        self, now: int, unknown_from: int | None, *, redo_all: bool, unknown_since: int = FOREVER
    ) -> dict[Key, list[Stretch]]:
        """The stretches of each workload that changed, or with `redo_all` of every one.

        From `unknown_from` on the site has yet to say what happened. `unknown_since` is the start of the
        earliest time that is newly known to be unknowable, which may lie before a workload's last change.
        """
        chosen = [each for each in self.workloads.values() if redo_all or each.timeline]
        unknown = self.conditions.unknown()
        for each in chosen:
            if not each.timeline:
                each.judged_until = max(each.through, self._redo_from)
            self._judge(each, FOREVER)
            if unknown_since < (start := each.timeline[0][0]):
                earlier = timeline_of(each.stretches, unknown_since)
                each.timeline[:0] = [change for change in earlier if change[0] < start]
            for since, until, cause in unknown:
                mark_unknown(each.timeline, since, until, cause)
            if unknown_from is not None:
                mark_unknown(each.timeline, max(unknown_from, each.through), FOREVER, None)
        first = min((at for each in chosen for at, verdict in each.timeline if verdict), default=now)
        last = max([now, *(each.through for each in chosen)])
        planned = self.conditions.planned((each.key[1] for each in chosen), first, last)
        return {each.key: rewritten(each.stretches, each.timeline, planned[each.key[1]]) for each in chosen}
