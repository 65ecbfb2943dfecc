"""What held for a whole site at each time: its rules, its downtimes, and the times that cannot be known."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from podcourier.cloud.assess.rules import SiteRules
from podcourier.cloud.assess.rules.closings import Interval
from podcourier.cloud.queries.pods.history import OFF_CAUSES
from podcourier.cloud.store.schema.tables import DowntimeRow

FOREVER = 2**62
UNKNOWN_CAUSES = {
    "source": "the site could not read a source",
    "gap": "history has a gap",
    "dropped": "history was dropped",
}


class RulesInForce(NamedTuple):
    since: int
    until: int
    rules: SiteRules


class Conditions:
    def __init__(self, rules: Sequence[RulesInForce], downtimes: Iterable[DowntimeRow], since: int) -> None:
        """`rules` follow one another, from the time 0 to FOREVER. Only times from `since` on are judged."""
        self._rules = rules
        self.recent_rules = [each for each in rules if each.until > since]
        self.expect = {rule for each in self.recent_rules for rule in each.rules.expect}
        self.downtimes = sorted(downtimes, key=lambda each: (each.since, each.until))
        self.machine_off = [each for each in self.downtimes if each.kind in OFF_CAUSES]
        self._unknown = [each for each in self.downtimes if each.kind in UNKNOWN_CAUSES]

    def may_expect(self, key: tuple[str, str]) -> bool:
        return any(rule.covers(*key) for rule in self.expect)

    def rules_between(self, since: int, until: int) -> Iterator[RulesInForce]:
        for each in self._rules:
            if each.since < until and each.until > since:
                yield RulesInForce(max(each.since, since), min(each.until, until), each.rules)

    def by_power(self, since: int, until: int) -> Iterator[tuple[int, int, int, str | None]]:
        """Cut a time into parts. One in which the machine was off has when it went off, and why."""
        for off in self.machine_off:
            if off.since < until and off.until > max(since, off.since):
                if off.since > since:
                    yield since, off.since, 0, None
                yield max(since, off.since), min(off.until, until), off.since, OFF_CAUSES[off.kind]
                since = off.until
        if since < until:
            yield since, until, 0, None

    def unknown(self) -> list[tuple[int, int, str]]:
        """The times that cannot be known, with why. While the machine was off, it is known."""
        return [
            (since, until, UNKNOWN_CAUSES[each.kind])
            for each in self._unknown
            for since, until, _, off in self.by_power(each.since, each.until)
            if not off
        ]

    def planned(self, workloads: Iterable[str], since: int, now: int) -> dict[str, list[Interval]]:
        """Each workload's planned times from `since` on. One that holds at `now` has no end yet."""
        periods = list(self.rules_between(since, now + 1))
        by_silences: dict[tuple[bool, ...], list[Interval]] = {}  # Most workloads share one list.
        planned = {}
        for name in workloads:
            if (silenced := tuple(each.rules.is_planned(name) for each in periods)) not in by_silences:
                by_silences[silenced] = [
                    (start, FOREVER if end > now else end)
                    for (first, last, rules), is_silenced in zip(periods, silenced, strict=True)
                    for start, end in ([(first, last)] if is_silenced else rules.closed_between(first, last))
                ]
            planned[name] = by_silences[silenced]
        return planned

    def agent_was_away(self, since: int, until: int) -> bool:
        return any(
            each.kind == "agent" and each.since <= since and until <= each.until for each in self.downtimes
        )
