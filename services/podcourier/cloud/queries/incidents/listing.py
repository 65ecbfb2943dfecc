"""Incidents. Everything here reads only the views."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple, Self

from sqlalchemy import Connection, Text, cast, func, or_, select

from podcourier.cloud.queries.fetching.rows import Query, RowDict, fetch_all
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views

_incident = views.incidents.c
_IS_OPEN = _incident.ended_at.is_(None)
_LAST_ID = select(func.max(_incident.id))
_LATEST_OF_CLOUD = (
    select(_incident.id)
    .where(_incident.node.is_(None))
    .order_by(_incident.started_at.desc(), _incident.id)
    .limit(50)
)
_CHANGING = _incident["id", "kind", "started_at", "cause", "muted_by", "notified_at"]
_OPEN_AS_TEXT = reduce(add, (func.coalesce(cast(column, Text), "") + " " for column in _CHANGING))
_FINGERPRINT = select(
    _LAST_ID.scalar_subquery(),
    select(func.sum(_incident.id)).where(_incident.node.is_(None)).scalar_subquery(),
    select(func.aggregate_strings(_OPEN_AS_TEXT, "\n")).where(_IS_OPEN).scalar_subquery(),
)


class Position(NamedTuple):
    """How far a follower has read. Of the incidents up to `last_id`, only `open_ids` have yet to end."""

    last_id: int
    # The cloud's latest. A failure of the store gets its id beforehand, so its row may appear below `last_id`.
    cloud_ids: Sequence[int] = ()
    open_ids: Sequence[int] = ()

    def having_seen(self, rows: list[RowDict]) -> Self:
        return self._replace(open_ids=[row["id"] for row in rows if row["ended_at"] is None])


def _conditions(wanted: Filter) -> list[Condition]:
    """A name in the filter is an id, a kind, a node's or a workload's."""
    conditions = replace(wanted, since=None).by_pod(views.incidents)
    if wanted.names:
        columns = cast(_incident.id, Text), _incident.kind, _incident.node, _incident.workload
        conditions.append(or_(*(among(column, wanted.names) for column in columns)))
    return conditions


def select_incidents(wanted: Filter) -> Query:
    """The open ones, and those that ended at the filter's `since` or later. The oldest comes first."""
    lasts = _IS_OPEN | (_incident.ended_at >= wanted.since) if wanted.since else _IS_OPEN
    query = select(views.incidents).where(lasts, *_conditions(wanted))
    return query.order_by(_incident.started_at, _incident.id)


def fingerprint(connection: Connection) -> int:
    """It changes whenever `follow` has news, and takes one small query."""
    return hash(tuple(connection.execute(_FINGERPRINT).one()))


def present_position(connection: Connection) -> Position:
    return Position(connection.scalar(_LAST_ID) or 0, list(connection.scalars(_LATEST_OF_CLOUD)), [])


def follow(connection: Connection, position: Position, wanted: Filter) -> tuple[list[RowDict], Position]:
    """The open incidents, those whose end is news at `position`, and the position after them.

    An incident that was recorded offline is news though it was never open. `connection` must read a snapshot.
    """
    present = present_position(connection)
    news: list[Condition] = [_IS_OPEN]
    if present.last_id > position.last_id:
        news.append(~_IS_OPEN & (_incident.id > position.last_id))
    if late := set(present.cloud_ids).difference(position.cloud_ids):
        news.append(among(_incident.id, late))
    chosen = select(views.incidents).where(*_conditions(wanted))
    rows = {row["id"]: row for each in news for row in fetch_all(connection, chosen.where(each))}
    if others := [each for each in position.open_ids if each not in rows]:
        earlier = fetch_all(connection, select(views.incidents).where(among(_incident.id, others)))
        rows |= {row["id"]: row for row in earlier}
    found = [rows[each] for each in sorted(rows)]
    return found, present.having_seen(found)
