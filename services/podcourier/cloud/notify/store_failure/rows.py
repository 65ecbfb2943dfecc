"""The rows of the incident that a failure of the store is. They are written once the store is back."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from podcourier.cloud.notify.contents import to_json
from podcourier.cloud.notify.destinations import Destination
from podcourier.cloud.notify.links import with_id
from podcourier.cloud.notify.outbox import store_message
from podcourier.cloud.notify.store_failure.notice import Notice
from podcourier.cloud.queries.incidents.silences import read_silences
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema.incident_tables import (
    IncidentEventRow,
    IncidentRow,
    incident_event_rows,
    incident_rows,
)
from podcourier.cloud.store.schema.notify_tables import AnnouncedRow, RoutedRow, announced_rows, routed_rows
from podcourier_schemas.times import from_milliseconds

PART = "store"
_row = incident_rows.c
_IS_OURS = (_row.kind == "cloud") & (_row.workload == PART)
_IS_OPEN = _row.node.is_(None) & _row.ended_at.is_(None) & _IS_OURS


def _time(seconds: float) -> datetime:
    return from_milliseconds(round(seconds * 1000))


def _insert(connection: Connection, started_at: datetime, **values: object) -> int:
    row = (
        IncidentRow("cloud", None, None, PART, 0, None, None)._asdict() | values | {"started_at": started_at}
    )
    key: Any = connection.execute(incident_rows.insert().values(row)).inserted_primary_key
    return int(key.id)


def reserve_id(database: Database, reserved: int | None = None) -> int:
    """The message that the store fails must already have its incident's id.

    `reserved` is kept for as long as no incident has a higher id, so that ids rise with time.
    """
    with database.reading() as connection:
        if reserved and reserved > (connection.scalar(select(func.max(_row.id))) or 0):
            return reserved
    with database.writing() as connection:
        incident_id = _insert(connection, _time(0))
        connection.execute(incident_rows.delete().where(_row.id == incident_id))
    return incident_id


def silenced_until(database: Database, now: float) -> float:
    """When the last silence of the whole fleet ends, or 0."""
    with database.reading() as connection:
        silences = read_silences(connection, round(now * 1000))
    return max((each.until / 1000 for each in silences if each.is_for_fleet), default=0)


def is_open(database: Database) -> bool:
    with database.reading() as connection:
        return connection.execute(select(_row.id).where(_IS_OPEN)).first() is not None


def open_incident(database: Database, notice: Notice, destinations: Sequence[Destination]) -> None:
    """Write its row, unless another member has, and leave to the outbox whoever lacks the notice."""
    incident, settled = notice.incident, notice.settled
    started_at = datetime.fromisoformat(incident["started_at"])
    first_told_at = min(filter(None, settled.values()), default=None)
    values = {"cause": incident["cause"], "notified_at": _time(first_told_at) if first_told_at else None}
    with database.writing() as connection:
        # In this order, two members that write at once either see each other's row or collide on the id.
        if _is_free(connection, incident["id"]):
            values["id"] = incident["id"]
        if connection.execute(select(_row.id).where(_IS_OURS, _row.started_at == started_at)).first():
            return
        incident_id = _insert(connection, started_at, **values)
        notice = Notice(with_id(incident, incident_id), notice.written_at, settled)
        bulk.insert(connection, announced_rows, [AnnouncedRow(incident_id)], if_exists="skip")
        unsent = {each.key: message for each in destinations if (message := notice.message_for(each))}
        for receiver, message in unsent.items():
            store_message(connection, receiver, message, notice.written_at)
        routed = [
            RoutedRow(receiver, incident_id, to_json(notice.incident), bool(settled.get(receiver)))
            for receiver in (*settled, *unsent)
        ]
        bulk.insert(connection, routed_rows, routed, if_exists="skip")


def _is_free(connection: Connection, reserved: int) -> bool:
    """A store that was restored or emptied gives out ids again."""
    next_id = _insert(connection, _time(0))
    connection.execute(incident_rows.delete().where(_row.id == next_id))
    return reserved < next_id and not connection.execute(select(_row.id).where(_row.id == reserved)).first()


def end_incident(database: Database, ended_at: float, now: float) -> None:
    with database.writing() as connection:
        for row in connection.execute(
            select(_row.id, _row.started_at).where(_IS_OPEN).with_for_update()
        ).all():
            at = max(_time(ended_at), row.started_at)
            connection.execute(incident_rows.update().where(_row.id == row.id).values(ended_at=at))
            bulk.insert(
                connection, incident_event_rows, [IncidentEventRow(row.id, "ended", round(now * 1000))]
            )
