"""The times in which a site's troubles are not told, or are not their subject's fault."""

from collections.abc import Sequence

from podcourier.cloud.assess.incidents.decide.crash_loops import LOOP_MS
from podcourier.cloud.assess.incidents.decide.facts import Cloud, Facts
from podcourier.cloud.assess.incidents.decide.site_spans import LINK
from podcourier.cloud.assess.incidents.decide.trouble import (
    CRASH_LOOP,
    Mute,
    MutesBetween,
    Span,
    Subject,
    cut,
)
from podcourier.cloud.assess.judge.conditions import FOREVER, UNKNOWN_CAUSES
from podcourier.cloud.store.schema.tables import NodeRow
from podcourier_schemas.limits import MISSED_HEARTBEATS

CLOSED = "rule closed"
_LONGEST_GRACE_MS = 300_000
_GRACE_MARGIN_MS = 1000


def heartbeats_time(node: NodeRow) -> int:
    """How long a site may take to be heard, after the cloud or the broker returns."""
    return min(round(MISSED_HEARTBEATS * node.heartbeat_s * 1000) + _GRACE_MARGIN_MS, _LONGEST_GRACE_MS)


class Mutes:
    def __init__(self, facts: Facts, cloud: Cloud, wait: int) -> None:
        self._facts, self._cloud, self._wait = facts, cloud, wait

    def of(self, subject: Subject, spans: Sequence[Span]) -> MutesBetween:
        quiet = self._after_muted_crashes(subject, spans)
        return lambda since, until: self._between(subject, since, until) + quiet

    def _after_muted_crashes(self, subject: Subject, spans: Sequence[Span]) -> list[Mute]:
        """A loop lasts ten minutes past its last crash. If that was muted, so are they, unless it stays down."""
        starts = {span.since for span in spans}
        return [
            Mute(span.until - LOOP_MS, span.until, name)
            for span in spans
            if span.kind == CRASH_LOOP and span.until not in starts
            if (name := self.at(subject, span.until - LOOP_MS))
        ]

    def at(self, subject: Subject, moment: int) -> str | None:
        """The closed time or the silence that holds then."""
        *_, (_, _, mute) = cut(moment, moment, self.chosen(subject, moment, moment + 1))
        return mute.name if mute else None

    def next_change(self, now: int) -> int | None:
        ends = [each.until for each in self._facts.silences if each.until > now]
        closing = self._facts.conditions.recent_rules[-1].rules.next_change(now)
        return min([*ends, closing or FOREVER]) if ends or closing else None

    def chosen(self, subject: Subject, since: int, until: int) -> list[Mute]:
        """The closed times and the silences."""
        facts = self._facts
        # A closed time is cut to the time that is asked about. `next_change` says when one ends.
        closed = [
            Mute(start, FOREVER if end == until else end, CLOSED)
            for each in facts.conditions.rules_between(since, until)
            for start, end in each.rules.closed_between(each.since, each.until)
        ]
        return closed + [
            Mute(each.since, each.until, each.name)
            for each in facts.silences
            if each.since < until and each.until > since
            if each.covers(facts.node.node, facts.labels, subject.workload)
        ]

    def _between(self, subject: Subject, since: int, until: int) -> list[Mute]:
        mutes = self.chosen(subject, since, until)
        if subject.topic == "workload":
            return mutes + [Mute(off.since, off.until, None) for off in self._facts.conditions.machine_off]
        if subject == LINK and self._stopped_for(since, until) < self._wait:
            return mutes + self._unheard()
        return mutes

    def _stopped_for(self, since: int, until: int) -> int:
        """For how long the site itself says that its agent did not run, whether or not the cloud listened."""
        stops = (each for each in self._facts.conditions.downtimes if each.kind not in UNKNOWN_CAUSES)
        return sum(each.until - each.since for each in stops if each.since < until and each.until > since)

    def _unheard(self) -> list[Mute]:
        """A site that was offline before the cloud listened may have been back for long."""
        listening_since = self._cloud.listening_since
        if listening_since is None:
            return [Mute(0, FOREVER, None)]
        ends = [each.until or FOREVER for each in self._facts.outages if each.since < listening_since]
        grace = max(heartbeats_time(self._facts.node) - self._wait, 0)
        return [Mute(0, min(max(ends), listening_since + grace), None)] if ends else []
