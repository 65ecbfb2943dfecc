"""Notices what other processes wrote to the store: the group's consumers, `enroll`, `forget`, a restore."""

import threading
import time

from sqlalchemy import select

from podcourier.cloud.store import listen_notify
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.cloud.store.tables import node_rows

_POLL_S = 1.0
_REST_FOR_EACH_POLL = 100  # Times as long as the poll took, so that a big fleet does not make it costly.
_LISTEN_S = 0.5


def poll(database: Database, changes: Changes) -> None:
    known = changes.known()
    with database.reading() as connection:
        versions = dict(connection.execute(select(node_rows.c.node, node_rows.c.version)).all())
    changes.announce({**dict.fromkeys(known), **versions})


def watch_store(database: Database, changes: Changes, shared: bool, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            if not shared:
                stop.wait(_timed_poll(database, changes))
                continue
            with database.dedicated() as connection:
                listen_notify.listen(connection)
                while not stop.is_set():
                    next_poll = time.monotonic() + _timed_poll(database, changes)
                    while time.monotonic() < next_poll and not stop.is_set():
                        for versions in listen_notify.received(connection, _LISTEN_S):
                            changes.announce(versions)
        except StoreError:  # The consumer says so.
            stop.wait(_POLL_S)


def _timed_poll(database: Database, changes: Changes) -> float:
    """Return how long to rest."""
    started = time.thread_time()
    poll(database, changes)
    return max(_POLL_S, (time.thread_time() - started) * _REST_FOR_EACH_POLL)
