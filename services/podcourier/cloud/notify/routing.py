"""Moves incidents' starts and ends to the queue of each receiver that should hear of them.

A start goes where the routes say at that moment. An end goes where its start went, whatever the routes and the
labels say by then, and also to a receiver that is not configured at present.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, Table, exists, select

from podcourier.cloud.notify.contents import (
    message_from_json,
    read_incidents,
    to_json,
    to_repeat,
    with_crash_ids,
)
from podcourier.cloud.notify.destinations import Destination
from podcourier.cloud.notify.message import Incident
from podcourier.cloud.notify.timing.retries import GIVE_UP_AFTER_S
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreUnavailable
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema.incident_tables import incident_event_rows, incident_rows
from podcourier.cloud.store.schema.notify_tables import (
    AnnouncedRow,
    QueuedRow,
    RoutedRow,
    announced_rows,
    message_rows,
    queued_rows,
    routed_rows,
)
from podcourier_schemas.times import from_milliseconds

_EVENTS_IN_A_STEP = 500
_announced, _routed, _queued = announced_rows.c, routed_rows.c, queued_rows.c


def take_rows(connection: Connection, table: Table, ids: Sequence[int]) -> None:
    """Delete rows that were read before the transaction. It fails if another leader has taken one since."""
    if connection.execute(table.delete().where(among(table.c.id, ids))).rowcount != len(ids):
        raise StoreUnavailable("Another process of the group has taken over the notifications.")


class _Writes:
    def __init__(self, now: float) -> None:
        self._now_ms = round(now * 1000)
        self._routed: list[RoutedRow] = []
        self.queued: list[QueuedRow] = []

    def queue(self, receiver: str, incident: Incident, event: str, occasion: str | None) -> None:
        row = QueuedRow(
            receiver, incident["id"], incident["kind"], event, occasion, to_json(incident), self._now_ms
        )
        self.queued.append(row)

    def queue_start(self, receiver: str, incident: Incident, occasion: str | None) -> None:
        self.queue(receiver, incident | {"ended_at": None}, "opened", occasion)
        self.route(receiver, incident | {"ended_at": None})

    def route(self, receiver: str, incident: Incident, accepted: bool = False) -> None:
        self._routed.append(RoutedRow(receiver, incident["id"], to_repeat(incident), accepted))

    def store(self, connection: Connection) -> None:
        bulk.insert(connection, routed_rows, self._routed, if_exists="skip")
        bulk.insert(connection, queued_rows, self.queued)


def route_events(
    database: Database, destinations: Sequence[Destination], dashboard_url: str | None, now: float
) -> bool:
    """Return whether there were any."""
    with database.reading() as connection:
        oldest = select(incident_event_rows).order_by(incident_event_rows.c.id).limit(_EVENTS_IN_A_STEP)
        if not (events := connection.execute(oldest).all()):
            return False
        ids = {event.incident_id for event in events}
        incidents = read_incidents(connection, ids, dashboard_url)
        announced = set(connection.scalars(select(announced_rows).where(among(_announced.incident_id, ids))))
        routed_to = defaultdict(set)
        routed = select(_routed.incident_id, _routed.receiver).where(among(_routed.incident_id, ids))
        for incident_id, receiver in connection.execute(routed):
            routed_to[incident_id].add(receiver)
    writes = _Writes(now)
    # Two starts of one incident would say the same, since both are made from its present row.
    for event in {(each.incident_id, each.event): each for each in events}.values():
        if not (incident := incidents.get(event.incident_id)):
            continue
        if event.crashes_json:
            incident = with_crash_ids(incident, event.crashes_json)
        wanted_by = {each.key for each in destinations if each.wants(incident)}
        receivers = routed_to[event.incident_id]
        if event.event == "opened":
            announced.add(event.incident_id)
            receivers |= wanted_by
            for receiver in wanted_by:
                writes.queue_start(receiver, incident, event.occasion)
            continue
        if incident["offline"] and event.incident_id not in announced:  # It began and ended unseen.
            receivers |= wanted_by
            for receiver in wanted_by:
                writes.route(receiver, incident, accepted=True)
        announced.discard(event.incident_id)
        for receiver in receivers:
            writes.queue(receiver, incident, "ended", event.occasion)
    with database.writing() as connection:
        take_rows(connection, incident_event_rows, [event.id for event in events])
        connection.execute(announced_rows.delete().where(among(_announced.incident_id, ids - announced)))
        bulk.insert(connection, announced_rows, list(map(AnnouncedRow, announced)), if_exists="skip")
        writes.store(connection)
    return True


def catch_up(
    database: Database, destinations: Sequence[Destination], dashboard_url: str | None, now: float
) -> None:
    """Queue a summary of what is open for each receiver that has not heard of it."""
    incident, writes = incident_rows.c, _Writes(now)
    is_routed = exists().where(_routed.incident_id == incident.id)
    still_open = (
        select(incident.id)
        .join(announced_rows, _announced.incident_id == incident.id)
        .where(incident.ended_at.is_(None), incident.muted_by.is_(None))
        .where(
            ~exists().where(incident_event_rows.c.incident_id == incident.id)
        )  # `route_events` tells those.
    )
    with database.reading(snapshot=True) as connection:
        for each in destinations:
            unheard = connection.scalars(
                still_open.where(~is_routed.where(_routed.receiver == each.key))
            ).all()
            for _, found in sorted(read_incidents(connection, unheard, dashboard_url).items()):
                if each.wants(found):
                    writes.queue_start(each.key, found, "summary")
    if writes.queued:
        with database.writing() as connection:
            writes.store(connection)


def prune(database: Database, now: float) -> Counter[str]:
    """Drop what has waited for three days, and what is left of deleted incidents. Count the former by receiver."""
    cutoff = from_milliseconds(round((now - GIVE_UP_AFTER_S) * 1000))
    is_queued = exists().where(
        _queued.receiver == _routed.receiver, _queued.incident_id == _routed.incident_id
    )
    orphans = {
        announced_rows: ~exists().where(incident_rows.c.id == _announced.incident_id),
        routed_rows: ~exists().where(incident_rows.c.id == _routed.incident_id) & ~is_queued,
    }
    expired: dict[str, list[tuple[int, bool]]] = defaultdict(list)  # An incident, and whether it is its end.
    with database.reading() as connection:
        for row in connection.execute(select(message_rows).where(message_rows.c.queued_at < cutoff)):
            incidents = message_from_json(row.message_json).incidents
            expired[row.receiver] += [(each["id"], bool(each["ended_at"])) for each in incidents]
        old = select(_queued.receiver, _queued.incident_id, _queued.event).where(_queued.queued_at < cutoff)
        for receiver, incident_id, event in connection.execute(old):
            expired[receiver].append((incident_id, event == "ended"))
        has_orphans = any(
            connection.execute(select(table).where(is_orphan).limit(1)).first()
            for table, is_orphan in orphans.items()
        )
    if expired or has_orphans:
        with database.writing() as connection:
            for table in (message_rows, queued_rows):
                connection.execute(table.delete().where(table.c.queued_at < cutoff))
            for receiver, dropped in expired.items():
                # A start that never arrived is forgotten, so `catch_up` tells it again if it is still open.
                unheard = among(_routed.incident_id, [each for each, _ in dropped]) & ~_routed.accepted
                over = among(_routed.incident_id, [each for each, is_end in dropped if is_end])
                connection.execute(routed_rows.delete().where(_routed.receiver == receiver, unheard | over))
            for table, is_orphan in orphans.items():
                connection.execute(table.delete().where(is_orphan))
    return Counter({receiver: len(dropped) for receiver, dropped in expired.items()})
