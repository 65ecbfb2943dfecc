"""The changes of a node or of one pod, newest first, with the outage in which each was recorded."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection, func, select

from podcourier.cloud.queries.causes import cause
from podcourier.cloud.queries.clocks import Outage, Timing, timings
from podcourier.cloud.queries.questions import NotFound, Paged, Words
from podcourier.cloud.store import views
from podcourier.cloud.store.tables import node_history_rows, node_rows
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, MISSED_HEARTBEATS

_change = views.history.c
# Without the sum, Postgres walks the whole fleet's history backwards in search of one node's rows.
_ORDER = _change.id + 0
_CHANGES_OF_AN_OUTAGE = 20_000


class HistoryQuestion(Paged):
    node: Words
    uid: Words | None = None
    outage: Annotated[int, Field(ge=0, le=2**62)] | None = None


def _outages(connection: Connection, node: str) -> list[Outage]:
    spell = node_history_rows.c
    ended = select(spell.id, spell.since, spell.until).where(
        spell.node == node, spell.state.in_(("offline", "unseen")), spell.until.is_not(None)
    )
    return [Outage(*row) for row in connection.execute(ended.order_by(spell.until))]


def _timed(connection: Connection, node: str, ids: list[int], outages: list[Outage]) -> dict[int, Timing]:
    clock = select(node_rows.c.clock_skew_s, node_rows.c.heartbeat_s).where(node_rows.c.node == node)
    skew_s, heartbeat_s = connection.execute(clock).first() or (None, DEFAULT_HEARTBEAT_S)
    times = select(_change.id, _change.observed_at, _change.received_at).where(_change.id.in_(ids))
    rows = connection.execute(times.order_by(_change.id)).all()
    unnoticed = timedelta(seconds=heartbeat_s * MISSED_HEARTBEATS)
    judged = timings(((row.observed_at, row.received_at) for row in rows), outages, skew_s, unnoticed)
    return {row.id: timing for row, timing in zip(rows, judged, strict=True)}


def _items(connection: Connection, timed: dict[int, Timing]) -> list[Json]:
    newest_first = select(views.history).where(_change.id.in_(timed)).order_by(_change.id.desc())
    items = []
    for row in connection.execute(newest_first):
        item, timing = row._asdict(), timed[row.id]
        status = item.pop("status_json") or {}
        item["images"] = [
            each["image"] for each in status.get("containerStatuses") or () if each.get("image")
        ]
        item["cause"] = None if row.ready or row.removed else cause(status)
        items.append(item | timing._asdict() | {"outage": timing.outage and timing.outage._asdict()})
    return items


def list_history(connection: Connection, question: HistoryQuestion, _: datetime) -> Json:
    outages = _outages(connection, question.node)
    theirs = [_change.node == question.node]
    if question.uid is not None:
        theirs.append(_change.uid == question.uid)
    query = select(_change.id).where(*theirs)
    if question.outage is None:
        query = query.order_by(_ORDER.desc()).limit(question.limit).offset(question.offset)
        timed = _timed(connection, question.node, list(connection.scalars(query)), outages)
        count = select(func.count()).select_from(views.history).where(*theirs)
        total = connection.execute(count).scalar_one()
        return question.page(_items(connection, timed), total)

    outage = next((each for each in outages if each.id == question.outage), None)
    if outage is None:
        raise NotFound(f"{question.node} has no ended outage {question.outage}. Take the id from its spells.")
    query = query.where(_change.received_at >= outage.until).order_by(_ORDER).limit(_CHANGES_OF_AN_OUTAGE)
    timed = _timed(connection, question.node, list(connection.scalars(query)), outages)
    page = question.cut([(id_, timing) for id_, timing in reversed(timed.items()) if timing.outage == outage])
    return page | {"items": _items(connection, dict(page["items"]))}
