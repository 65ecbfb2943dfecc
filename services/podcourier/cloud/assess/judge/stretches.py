"""Turns a workload's verdicts over time into its rows of `workload_history`."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from podcourier.cloud.assess.judge.conditions import FOREVER
from podcourier.cloud.assess.judge.workload import Verdict
from podcourier.cloud.assess.rules.closings import Interval
from podcourier_schemas.health.cause import cause_rank

# A verdict holds from its time until the next one's. None means that the workload has no row.
Timeline = list[tuple[int, Verdict | None]]
_first = itemgetter(0)


class Stretch(NamedTuple):
    since: int
    until: int | None
    health: str
    cause: str | None  # If it changed along the way, the first of those that explain most.
    planned: bool
    health_since: int
    explained_at: int | None = None  # When `cause` took the place of `earlier_cause`.
    earlier_cause: str | None = None


def set_from(timeline: Timeline, at: int, verdict: Verdict | None) -> None:
    """Make `verdict` hold from `at` on. One that held for no time leaves no trace."""
    while timeline and timeline[-1][0] >= at:
        timeline.pop()
    if not timeline or timeline[-1][1] != verdict:
        timeline.append((at, verdict))


def timeline_of(stretches: Iterable[Stretch], since: int) -> Timeline:
    timeline: Timeline = [(since, None)]
    for each in stretches:
        set_from(timeline, max(each.since, since), Verdict(each.health, each.cause))
        if each.until is not None:
            set_from(timeline, max(each.until, since), None)
    return timeline


def mark_unknown(timeline: Timeline, since: int, until: int, cause: str | None) -> None:
    since = max(since, timeline[0][0])
    if since >= until:
        return
    first, last = (bisect_right(timeline, at, key=_first) for at in (since, until))
    covered = [(since, timeline[first - 1][1]), *timeline[first:last]]
    resumed = [] if until == FOREVER else [(until, covered[-1][1])]
    timeline[first:last] = [(at, was and Verdict("unknown", cause)) for at, was in covered] + resumed


def _parts(timeline: Timeline, planned: Sequence[Interval]) -> Iterator[tuple[int, int, Verdict, bool]]:
    edges = [edge for interval in planned for edge in interval]
    for (since, verdict), (until, _) in pairwise([*timeline, (FOREVER, None)]):
        while verdict and since < until:
            passed = bisect_right(edges, since)
            end = min(edges[passed], until) if passed < len(edges) else until
            yield since, end, verdict, passed % 2 == 1
            since = end


def _ended_by(stretch: Stretch, at: int) -> Stretch:
    """A cause from `at` or later is taken back: another change of the same instant may show that it never held."""
    if stretch.explained_at is not None and stretch.explained_at >= at:
        stretch = stretch._replace(cause=stretch.earlier_cause, explained_at=None, earlier_cause=None)
    return stretch._replace(until=at) if stretch.until is None or stretch.until > at else stretch


def rewritten(stored: Iterable[Stretch], timeline: Timeline, planned: Sequence[Interval]) -> list[Stretch]:
    """`stored`, with `timeline` in place of all that follows its start."""
    start = timeline[0][0]
    stretches = [_ended_by(each, start) for each in stored if each.since < start]
    for since, end, (health, cause), is_planned in _parts(timeline, planned):
        until, last = None if end == FOREVER else end, stretches[-1] if stretches else None
        if last is None or (last.until, last.health) != (since, health):
            stretches.append(Stretch(since, until, health, cause, is_planned, since))
        elif bool(last.planned) == is_planned:
            if cause and last.cause and cause_rank(cause) > cause_rank(last.cause):
                last = last._replace(cause=cause, explained_at=since, earlier_cause=last.cause)
            stretches[-1] = last._replace(until=until)
        else:
            stretches.append(Stretch(since, until, health, cause, is_planned, last.health_since))
    return stretches
