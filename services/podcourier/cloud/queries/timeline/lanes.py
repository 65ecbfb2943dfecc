"""What a lane holds, and how a crowded one is thinned out. There is no I/O here.

The span is cut into `SLOTS` equal slots. A lane with more than `SLOTS` stretches has the short ones of each slot
merged, and likewise its crashes. So a lane has at most about twice `SLOTS` stretches, however long a crash loop
lasted, and a narrower span shows more detail.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

SLOTS = 120
# The states of workloads and pods, and then those of the link.
_WORST_FIRST = (
    *("missing", "down", "degraded", "unknown", "up", "done"),
    *("offline", "overdue", "conflict", "unseen", "online"),
)
_DOWN = ("missing", "down", "offline", "overdue")


class Span(NamedTuple):
    since: datetime
    until: datetime

    @property
    def slot_length(self) -> timedelta:
        return (self.until - self.since) / SLOTS

    def slot(self, time: datetime) -> int:
        return (max(time, self.since) - self.since) // self.slot_length


class Stretch(NamedTuple):
    """Its times are its own, and may lie outside the span."""

    state: str
    since: datetime
    until: datetime | None
    cause: str | None = None
    planned: bool = False
    outage: int | None = None  # On the link: the id of an outage.
    outage_kind: str | None = None
    merged: int = 1  # How many it stands for. The state and the cause are those of the worst.

    def length_in(self, span: Span) -> timedelta:
        return min(self.until or span.until, span.until) - max(self.since, span.since)


class CrashMark(NamedTuple):
    since: datetime
    until: datetime  # Later than `since` if it stands for several.
    times: int


def cut_off(stretches: Sequence[Stretch], rest: Stretch) -> list[Stretch]:
    """End the open stretch where `rest` starts, and go on with that."""
    if not stretches or (last := stretches[-1]).until is not None or last.state == rest.state:
        return list(stretches)
    if rest.since <= last.since:
        return [*stretches[:-1], rest._replace(since=last.since)]
    return [*stretches[:-1], last._replace(until=rest.since), rest]


def seconds_down(stretches: Iterable[Stretch], span: Span) -> int:
    lengths = (each.length_in(span) for each in stretches if each.state in _DOWN and not each.planned)
    return round(sum(lengths, timedelta()).total_seconds())


def _merged(run: Sequence[Stretch]) -> Stretch:
    worst = min(run, key=lambda each: (each.planned, _WORST_FIRST.index(each.state)))
    if len(run) == 1:
        return worst
    return worst._replace(since=run[0].since, until=run[-1].until, outage=None, merged=len(run))


def thin_stretches(stretches: Sequence[Stretch], span: Span) -> list[Stretch]:
    """The open stretch always stays as it is, since it says how things stand."""
    if len(stretches) <= SLOTS:
        return list(stretches)
    slot_length = span.slot_length

    def group(each: Stretch) -> int | Stretch:
        is_short = each.until is not None and each.until - each.since < slot_length
        return span.slot(each.since) if is_short else each

    return [_merged(list(run)) for _, run in groupby(stretches, group)]


def thin_crashes(crashes: Sequence[CrashMark], span: Span) -> list[CrashMark]:
    if len(crashes) <= SLOTS:
        return list(crashes)
    runs = (list(run) for _, run in groupby(crashes, lambda each: span.slot(each.since)))
    return [CrashMark(run[0].since, run[-1].until, sum(each.times for each in run)) for run in runs]
