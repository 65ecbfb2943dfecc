"""Reads the planned silences for a step. Nothing announces them, so the assessor compares a checksum."""

import zlib
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, func, select

from podcourier.cloud.assess.judge.plan import CLOCK_SET_BACK_MS, News
from podcourier.cloud.queries.incidents.silences import read_silences
from podcourier.cloud.store.schema.incident_tables import silence_rows
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier_schemas.times import from_milliseconds

_row, _now = silence_rows.c, bindparam("now", type_=Timestamp)
# The newest id reveals a silence that began and ended between two reads.
_NEWEST = select(func.max(_row.id)).where(_row.planned)
_IN_FORCE_AND_NEWEST = (
    select(_row.id).where(_row.planned, _row.until > _now, _row.since <= _now).union_all(_NEWEST)
)


def silences_mark(connection: Connection, now: int) -> int:
    """0 in a store that has no planned silence."""
    ids = connection.scalars(_IN_FORCE_AND_NEWEST, {"now": from_milliseconds(now)})
    return zlib.crc32(" ".join(map(str, sorted(filter(None, ids)))).encode())


def add_silences(connection: Connection, news: Sequence[News], digest: int, now: int) -> None:
    for each in news:
        if each.cursor.rules_digest != digest:
            # A silence has the database's time, from just before its commit, so it may predate the last step.
            each.silences_from = each.cursor.assessed_at - CLOCK_SET_BACK_MS if each.rules else 0
    earliest = min([now, *(each.silences_from for each in news)])
    planned = [silence for silence in read_silences(connection, earliest) if silence.planned]
    for each in news:
        each.silences = planned
