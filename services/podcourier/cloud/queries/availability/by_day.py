"""Availability for each day of UTC, from one pass over the stretches.

The database groups stretches by the days on which they start and end. A group's count, and the sums of its starts
and of its ends, then give its share of each day.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from sqlalchemy import BigInteger, Connection, case, cast, func, literal, select

from podcourier.cloud.queries.availability.stretches import (
    COUNTS_AS,
    Stretches,
    Sums,
    seconds_between,
    stored_and_stale,
)
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.schema.timestamps import Timestamp

_DAY_MS = 86_400_000


class _Group(NamedTuple):
    """Days and milliseconds count from the first midnight."""

    column: str | None
    first_day: int
    last_day: int
    stretches: int
    starts_ms: int
    ends_ms: int


def _groups(connection: Connection, stretches: Stretches, midnight: datetime) -> Iterator[_Group]:
    start, end = (
        cast(func.round(seconds_between(literal(midnight, Timestamp), each) * 1000), BigInteger)
        for each in (stretches.start, stretches.end)
    )
    names = dict(enumerate(COUNTS_AS))
    index = case(*((COUNTS_AS[name], index) for index, name in names.items()))
    chosen = select(index.label("column"), start.label("start"), end.label("end")).where(
        *stretches.conditions
    )
    # With an offset the subquery is not flattened, so SQLite parses each time once, and sorts only integers.
    part = chosen.offset(0).subquery().c
    key = (part.start // _DAY_MS).label("first_day"), (part.end // _DAY_MS).label("last_day"), part.column
    query = select(*key, func.count(), func.sum(part.start), func.sum(part.end)).group_by(*key)
    for first_day, last_day, column, *sums in connection.execute(query):
        yield _Group(names.get(column), first_day, last_day, *map(int, sums))


def by_day(connection: Connection, wanted: Filter, since: datetime, until: datetime) -> Sums:
    midnight = datetime.combine(since.astimezone(UTC), time(), UTC)
    stored, stale = stored_and_stale(wanted, since, until)
    signed = [(group, 1) for group in _groups(connection, stored, midnight)]
    for group in _groups(connection, stale, midnight):
        signed += [(group, -1), (group._replace(column="unknown_s"), 1)]

    # A stretch counts as whole days from its first up to its last, and `rest_ms` corrects its two ends.
    opened, rest_ms = Counter[tuple[int, str | None]](), Counter[tuple[int, str | None]]()
    for (column, first_day, last_day, stretches, starts_ms, ends_ms), sign in signed:
        opened[first_day, column] += sign * stretches
        opened[last_day, column] -= sign * stretches
        rest_ms[first_day, column] -= sign * (starts_ms - stretches * first_day * _DAY_MS)
        rest_ms[last_day, column] += sign * (ends_ms - stretches * last_day * _DAY_MS)

    rows, lasting, days = [], Counter[str](), [day for day, _ in opened]
    for day in range(min(days, default=0), max(days, default=-1) + 1):
        lasting.update({column: opened[day, column] for column in COUNTS_AS})
        seconds = ((lasting[column] * _DAY_MS + rest_ms[day, column]) / 1000 for column in COUNTS_AS)
        rows.append(((midnight + timedelta(days=day)).date().isoformat(), *seconds))
    return rows
