"""Detects what other processes wrote to the store: a group's consumers, `enroll`, `forget`, a restore.

Every cloud polls the nodes' versions. A group's consumers also tell each other at once, with NOTIFY.
"""

import threading
import time
from collections.abc import Mapping
from typing import Any

import orjson
from sqlalchemy import ARRAY, Connection, Text, func, literal, select

from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.cloud.store.tables import node_rows

_POLL_S = 1.0
_PAUSE_FACTOR = 100  # The pause is this many times a poll's CPU time, which grows with the fleet.
_LISTEN_S = 0.5
_CHANNEL = "podcourier_changes"
_NODES_PER_NOTIFY = 28  # A payload must be under 8,000 bytes, and a node with its version is under 280.


def notify_group(connection: Connection, versions: Mapping[str, int]) -> None:
    """Postgres delivers the notifications when the transaction commits."""
    pairs, size = list(versions.items()), _NODES_PER_NOTIFY
    if payloads := [orjson.dumps(pairs[at : at + size]).decode() for at in range(0, len(pairs), size)]:
        connection.execute(select(func.pg_notify(_CHANNEL, func.unnest(literal(payloads, ARRAY(Text))))))


def poll(database: Database, changes: Changes) -> float:
    """Announce each node that has changed or gone. Return the seconds to wait before the next poll."""
    started, known = time.thread_time(), changes.known()
    with database.reading() as connection:
        versions = dict(connection.execute(select(node_rows.c.node, node_rows.c.version)).all())
    changes.announce({**dict.fromkeys(known), **versions})
    return max(_POLL_S, (time.thread_time() - started) * _PAUSE_FACTOR)


def _poll_and_listen(database: Database, changes: Changes, stop: threading.Event) -> None:
    with database.dedicated() as connection:
        connection.exec_driver_sql(f"LISTEN {_CHANNEL}")
        connection.commit()
        driver: Any = connection.connection.driver_connection
        while not stop.is_set():
            next_poll = time.monotonic() + poll(database, changes)
            while time.monotonic() < next_poll and not stop.is_set():
                for notification in driver.notifies(timeout=_LISTEN_S):
                    changes.announce(dict(orjson.loads(notification.payload)))


def watch_store(database: Database, changes: Changes, in_group: bool, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            if in_group:
                _poll_and_listen(database, changes, stop)
            else:
                stop.wait(poll(database, changes))
        except StoreError:  # The consumer reads the same table, and logs the error.
            stop.wait(_POLL_S)
