"""The feed's incidents: each one's row while it is open, once more at its end, and then an empty message.

Incidents have several writers and need not have a node, so they are not announced. The feed polls their
fingerprint, and reads the rows only when that has changed.

The retained messages cannot show which ends are still to be sent, since the broker may have lost them. So the
store keeps the feed's position, which moves only after the broker has taken the messages. A kill between the two
repeats an end, and loses none.
"""

import time
from collections.abc import Callable

import orjson
from sqlalchemy import select

from podcourier.cloud.feed.contents import Setting, row_payload
from podcourier.cloud.feed.retained import RetainedReader
from podcourier.cloud.queries.incidents.listing import Position, fingerprint, follow, present_position
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.bulk import insert
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema.tables import settings
from podcourier.link.sync_client import SyncClient
from podcourier.link.topics import Topics

Publish = Callable[[SyncClient, str, bytes], None]

_POSITION = "feed's incidents"
_POLL_S = 0.5
# The pause is at least this many times a poll's CPU time, which grows with the open incidents.
_PAUSE_FACTOR = 50


class IncidentTopics:
    def __init__(self, database: Database, topics: Topics, reader: RetainedReader, publish: Publish) -> None:
        self._database, self._topics, self._reader, self._publish = database, topics, reader, publish
        self._position = Position(0)
        self._published: dict[str, bytes] | None = None  # By topic. None until the broker's are read back.
        self._fingerprint: int | None = None
        self.due_at = 0.0

    def load_position(self) -> None:
        """Call this before each connection. A store's first feed starts at the present, and not with every old end."""
        with self._database.reading() as connection:
            stored = connection.scalar(select(settings.c.value).where(settings.c.name == _POSITION))
            first = present_position(connection)
        if stored is None:
            self._save(first)
        else:
            self._position = Position(*orjson.loads(stored))

    def _save(self, position: Position) -> None:
        with self._database.writing() as connection:
            insert(
                connection, settings, [Setting(_POSITION, orjson.dumps(tuple(position)).decode())], "update"
            )
        self._position = position

    def read_back_next(self) -> None:
        self._published, self.due_at = None, 0.0

    def reconcile(self, client: SyncClient) -> None:
        started, self.due_at = time.thread_time(), time.monotonic() + _POLL_S
        with self._database.reading(snapshot=True) as connection:
            before, self._fingerprint = self._fingerprint, fingerprint(connection)
            if self._fingerprint == before and self._published is not None:
                return
            rows, position = follow(connection, self._position, Filter())
        payloads = {self._topics.incident(row["id"]): row_payload(row) for row in rows}
        self.due_at = time.monotonic() + max(_POLL_S, (time.thread_time() - started) * _PAUSE_FACTOR)
        published = self._read_back(client, set(payloads)) if self._published is None else self._published
        for topic, payload in payloads.items():
            if published.get(topic) != payload:
                self._publish(client, topic, payload)
        self._published = {topic: payloads[topic] for topic in map(self._topics.incident, position.open_ids)}
        for topic in sorted({*published, *payloads} - self._published.keys()):
            self._publish(client, topic, b"")
        client.flush()
        if position != self._position:
            client.wait_for(client.send_barrier())
            self._save(position)

    def _read_back(self, client: SyncClient, wanted: set[str]) -> dict[str, bytes]:
        """Empty the leftover topics, and return the payloads of the others. The broker may drop part of a read."""
        emptied: set[str] = set()
        while True:
            found = self._reader.incidents(client, [self._topics.incident("+")])
            if not (leftovers := found.keys() - wanted - emptied):
                break
            for topic in leftovers:
                self._publish(client, topic, b"")
            emptied |= leftovers
        if found:
            found |= self._reader.incidents(client, wanted - found.keys())
        return {topic: payload for topic, payload in found.items() if topic in wanted}
