"""One receiver's queue and messages in the store.

A message is written only when the one before it is settled. So it is known by then which starts the receiver has
accepted, and a receiver that was down for a day gets what it missed in a few messages.
"""

import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

import orjson
from sqlalchemy import Connection, exists, func, select

from podcourier.cloud.notify.contents import (
    add_logs,
    message_from_json,
    message_to_json,
    timestamp,
    to_repeat,
)
from podcourier.cloud.notify.destinations import RECEIVER_PART, Destination
from podcourier.cloud.notify.message import Incident, Message
from podcourier.cloud.notify.routing import take_rows
from podcourier.cloud.notify.timing.gathering import Waiting
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema.incident_tables import incident_rows
from podcourier.cloud.store.schema.notify_tables import (
    MessageRow,
    ReceiverRow,
    RoutedRow,
    message_rows,
    queued_rows,
    receiver_rows,
    routed_rows,
)
from podcourier_schemas.times import from_milliseconds

MOST_INCIDENTS = 1000  # In one message.
_queued, _routed, _message = queued_rows.c, routed_rows.c, message_rows.c


class Backlog(NamedTuple):
    message: Message | None  # The one to send next.
    waiting: list[Waiting]  # The first of those that are in no message. It is empty while there is a message.
    size: int  # Of all starts and ends.
    oldest_at: float
    newest_at: float


def new_message_id() -> str:
    return f"msg_{secrets.token_hex(12)}"


def is_about_receivers(message: Message) -> bool:
    return all(
        each["kind"] == "cloud" and (each["workload"] or "").startswith(RECEIVER_PART)
        for each in message.incidents
    )


def store_message(connection: Connection, receiver: str, message: Message, queued_at: float) -> None:
    row = MessageRow(receiver, message_to_json(message), len(message.incidents), round(queued_at * 1000))
    bulk.insert(connection, message_rows, [row])


def _waiting(row: Any) -> Waiting:
    return Waiting(row.kind, row.event, row.occasion, row.queued_at.timestamp())


def _occasion(rows: Sequence[Any]) -> Literal["changes", "return", "summary"]:
    occasions = {row.occasion for row in rows}
    return "return" if "return" in occasions else "summary" if occasions == {"summary"} else "changes"


def _next_rows(queue: Sequence[Any]) -> dict[int, Any]:
    """The rows of the next message, by incident. An end goes in a later message than its start.

    What follows the last such start waits for the ends, so the last word on a workload is its newest incident.
    A site's return waits too, so that it stays one message.
    """
    firsts: dict[int, Any] = {}
    repeated = {row.incident_id for row in queue if firsts.setdefault(row.incident_id, row) is not row}
    if not repeated:
        return firsts
    last = max(firsts[incident_id].id for incident_id in repeated)
    return {
        incident_id: row
        for incident_id, row in firsts.items()
        if incident_id in repeated or (row.id < last and row.occasion != "return")
    }


def _as_alerts(incident: Incident, start_json: str | None, queued_at: datetime, now: float) -> list[Incident]:
    """A receiver that needs repeats knows an alert by its kind and labels, which may have changed since its start.

    An end is `late` if it was already waiting when the receiver accepted the start.
    """
    start = orjson.loads(start_json) if start_json else incident
    incident = incident | {"labels": start["labels"]}
    if incident["ended_at"]:
        is_late = start.get("accepted_at", 0) > queued_at.timestamp()
        return [incident | {"kind": start["kind"], "late": is_late}]
    replaced = (
        [] if incident["kind"] == start["kind"] else [start | {"ended_at": timestamp(now), "offline": False}]
    )
    return [*replaced, incident]


class Outbox:
    def __init__(self, database: Database, destination: Destination) -> None:
        self._database, self._key, self._receiver = database, destination.key, destination.receiver
        self._queue = (
            select(queued_rows)
            .where(_queued.receiver == self._key)
            .order_by(_queued.id)
            .limit(MOST_INCIDENTS)
        )
        self._accepted = select(_routed.incident_id, _routed.incident_json).where(
            _routed.receiver == self._key, _routed.accepted
        )

    def backlog(self) -> Backlog:
        totals = select(func.count(), func.min(_queued.queued_at), func.max(_queued.queued_at))
        with self._database.reading() as connection:
            count, *times = connection.execute(totals.where(_queued.receiver == self._key)).one()
            stored = select(message_rows).where(_message.receiver == self._key).order_by(_message.id)
            messages = connection.execute(stored).all()
            brief = self._queue.with_only_columns(*_queued["kind", "event", "occasion", "queued_at"])
            waiting = [] if messages else list(map(_waiting, connection.execute(brief)))
        seconds = [at.timestamp() for at in (*times, *(row.queued_at for row in messages)) if at]
        return Backlog(
            message_from_json(messages[0].message_json) if messages else None,
            waiting,
            count + sum(row.incidents for row in messages),
            min(seconds, default=0),
            max(seconds, default=0),
        )

    def write_message(self, now: float) -> list[Waiting]:
        """Turn the head of the queue into a message, and return what it holds."""
        with self._database.reading(snapshot=True) as connection:
            # Another sender may have written one. Until that is settled, its starts would seem refused.
            if connection.execute(select(_message.id).where(_message.receiver == self._key)).first():
                return []
            taken = _next_rows(connection.execute(self._queue).all())
            ends = [row.incident_id for row in taken.values() if row.event == "ended"]
            starts = dict(connection.execute(self._accepted.where(among(_routed.incident_id, taken))).all())
            told = [row for row in taken.values() if row.event == "opened" or row.incident_id in starts]
            incidents = [orjson.loads(row.incident_json) for row in told]
            add_logs(connection, incidents)
        if self._receiver.repeat_s:
            incidents = [
                alert
                for row, each in zip(told, incidents, strict=True)
                for alert in _as_alerts(each, starts.get(row.incident_id), row.queued_at, now)
            ]
        with self._database.writing() as connection:
            take_rows(connection, queued_rows, [row.id for row in taken.values()])
            connection.execute(
                routed_rows.delete().where(_routed.receiver == self._key, among(_routed.incident_id, ends))
            )
            if told:
                message = Message(new_message_id(), timestamp(now), incidents, _occasion(told))
                store_message(connection, self._key, message, told[-1].queued_at.timestamp())
        return list(map(_waiting, told))

    def settle(self, message: Message, accepted_at: float | None) -> None:
        """Record that the receiver has accepted the message, or has refused it for good."""
        ids, incident = [each["id"] for each in message.incidents], incident_rows.c
        starts = [
            RoutedRow(self._key, each["id"], to_repeat(each | {"accepted_at": accepted_at}), accepted=True)
            for each in message.incidents
            if not each["ended_at"]
        ]
        with self._database.writing() as connection:
            # A restored store may have given the row's id to another message, so the message's own id is used.
            is_it = (_message.receiver == self._key) & _message.message_json.contains(message.id)
            is_ours = connection.execute(message_rows.delete().where(is_it)).rowcount
            if is_ours and accepted_at is not None:
                bulk.insert(connection, routed_rows, starts, if_exists="update")
                first_told = among(incident.id, ids) & incident.notified_at.is_(None)
                at = from_milliseconds(round(accepted_at * 1000))
                connection.execute(incident_rows.update().where(first_told).values(notified_at=at))

    def open_incidents(self) -> list[Incident]:
        """Those whose start the receiver has accepted, and whose end it has not been sent."""
        with self._database.reading() as connection:
            rows = connection.execute(self._accepted.order_by(_routed.incident_id))
            return [each for _, text in rows if not (each := orjson.loads(text))["ended_at"]]

    def read_state(self) -> tuple[str | None, float]:
        """The receiver's problem, and the time before which it asked not to be called."""
        state = select(*receiver_rows.c["problem", "not_before"]).where(receiver_rows.c.receiver == self._key)
        with self._database.reading() as connection:
            row = connection.execute(state).first()
        not_before: datetime | None = row.not_before if row else None
        return row.problem if row else None, not_before.timestamp() if not_before else 0

    def write_state(self, problem: str | None, not_before: float) -> None:
        row = ReceiverRow(self._key, self._receiver.name, problem, round(not_before * 1000) or None)
        with self._database.writing() as connection:
            bulk.insert(connection, receiver_rows, [row], if_exists="update")


def clear_problem(database: Database, receiver: str) -> None:
    """After a test message was accepted. The starts that it refused are forgotten, so they are told in a summary."""
    is_waiting = exists().where(_message.receiver == receiver) | exists().where(_queued.receiver == receiver)
    was_refused = (_routed.receiver == receiver) & ~_routed.accepted & ~is_waiting
    with database.writing() as connection:
        connection.execute(routed_rows.delete().where(was_refused))
        connection.execute(receiver_rows.delete().where(receiver_rows.c.receiver == receiver))


def forget_other_receivers(database: Database, keys: Sequence[str]) -> None:
    """Their problems are over. Their queues stay for three days, in case they come back."""
    is_other = ~among(receiver_rows.c.receiver, keys)
    with database.reading() as connection:
        if not connection.execute(select(receiver_rows).where(is_other)).first():
            return
    with database.writing() as connection:
        connection.execute(receiver_rows.delete().where(is_other))
