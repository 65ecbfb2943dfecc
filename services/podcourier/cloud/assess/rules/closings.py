"""Closed hours, from a site's local time to Unix milliseconds."""

from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from podcourier_schemas.times import from_milliseconds

Interval = tuple[int, int]  # Its start is part of it, and its end is not.
_DAY = timedelta(days=1)


class Closing(NamedTuple):
    time_zone: str
    weekdays: tuple[int, ...]  # Monday is 0.
    starts: int  # Minutes after midnight, in local time.
    ends: int

    def around(self, start: int, end: int) -> Iterator[Interval]:
        """Every closing that overlaps that time, and perhaps the one before.

        As in iCalendar, a repeated local time means the first, and a skipped one keeps the offset from before.
        """
        zone = ZoneInfo(self.time_zone)
        day = from_milliseconds(start).astimezone(zone).date() - _DAY
        last_day = from_milliseconds(end).astimezone(zone).date()
        starts, ends = timedelta(minutes=self.starts), timedelta(minutes=self.ends)
        if ends <= starts:
            ends += _DAY
        while day <= last_day:
            if day.weekday() in self.weekdays:
                midnight = datetime.combine(day, time(), zone)
                yield int((midnight + starts).timestamp()) * 1000, int((midnight + ends).timestamp()) * 1000
            day += _DAY


def closed_between(closings: Iterable[Closing], start: int, end: int) -> list[Interval]:
    """In order, cut to that time, and joined where they touch."""
    joined: list[Interval] = []
    for since, until in sorted(interval for closing in closings for interval in closing.around(start, end)):
        since, until = max(since, start), min(until, end)
        if since >= until:
            continue
        if joined and since <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(until, joined[-1][1])
        else:
            joined.append((since, until))
    return joined
