"""Detects what other processes wrote to the store: a group's members, `enroll`, `forget`, a restore.

Every cloud polls the nodes' versions. A group's members also tell each other at once, with NOTIFY.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

import orjson
from sqlalchemy import ARRAY, Connection, Text, func, literal, select

from podcourier.cloud.store.changes import Changes, Commit, Parts
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.cloud.store.schema.assessor_tables import assessed_nodes
from podcourier.cloud.store.schema.tables import listening_rows, node_rows
from podcourier.cloud.store.schema.views import IS_ASSESSOR_OVERDUE, IS_LEASE_EXPIRED
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

_POLL_S = 1.0
_PAUSE_FACTOR = 100  # The pause is this many times a poll's CPU time, which grows with the fleet.
_LISTEN_S = 0.5
_CHANNEL = "podcourier_commits"
_MOST_PAYLOAD_BYTES = 7999  # Postgres's limit.


def _payload(commit: Commit, assessed: bool) -> str:
    payload = orjson.dumps((assessed, *commit), default=list)
    if len(payload) > _MOST_PAYLOAD_BYTES:
        return _payload(commit._replace(parts=None), assessed)
    return payload.decode()


def _announce_payload(changes: Changes, payload: str) -> None:
    assessed, node, before, after, listed = orjson.loads(payload)
    parts = None if listed is None else Parts._make(set(map(tuple, each)) for each in listed)
    changes.announce([Commit(node, before, after, parts)], assessed=assessed)


def notify_group(connection: Connection, commits: Iterable[Commit], *, assessed: bool = False) -> None:
    """Postgres delivers the notifications when the transaction commits."""
    if payloads := [_payload(commit, assessed) for commit in commits]:
        connection.execute(select(func.pg_notify(_CHANNEL, func.unnest(literal(payloads, ARRAY(Text))))))


def _differences(known: Mapping[str, int], read: Mapping[str, int | None]) -> dict[str, int | None]:
    """`known` is from before the read, so a commit that is announced meanwhile is not undone."""
    return {node: version for node, version in read.items() if known.get(node) != version}


def poll(database: Database, changes: Changes) -> float:
    """Announce each node that has changed or gone. Return the seconds to wait before the next poll."""
    started, known, known_assessed = time.thread_time(), changes.known(), changes.known(assessed=True)
    with database.reading() as connection:
        versions = dict(connection.execute(select(node_rows.c.node, node_rows.c.version)).all())
        assessed = dict(connection.execute(select(assessed_nodes.c.node, assessed_nodes.c.version)).all())
        if connection.scalar(select(IS_ASSESSOR_OVERDUE)):
            # No node has this version, so all are announced when the delay begins and when it ends.
            assessed = dict.fromkeys(versions, -1)
        lease = connection.execute(select(listening_rows.c.lapses, IS_LEASE_EXPIRED)).first()
    changes.announce_versions(_differences(known, {**dict.fromkeys(known), **versions}))
    changes.announce_versions(_differences(known_assessed, assessed), assessed=True)
    changes.announce_lease(tuple(lease or (0, False)))
    return max(_POLL_S, (time.thread_time() - started) * _PAUSE_FACTOR)


def _poll_and_listen(
    database: Database, changes: Changes, poll_once: Callable[[], float], stop: threading.Event
) -> None:
    with database.dedicated() as connection:
        driver: Any = connection.connection.driver_connection
        while not stop.is_set():
            # Repeating this shows a connection that has gone mute.
            connection.exec_driver_sql(f"LISTEN {_CHANNEL}")
            connection.commit()
            next_poll = time.monotonic() + poll_once()
            while time.monotonic() < next_poll and not stop.is_set():
                for heard in driver.notifies(timeout=_LISTEN_S):
                    _announce_payload(changes, heard.payload)


def watch_store(
    database: Database,
    changes: Changes,
    in_group: bool,
    problems: MutableMapping[str, str | None],
    stop: threading.Event,
) -> None:
    fault = FaultLog(log)

    def poll_once() -> float:
        pause = poll(database, changes)
        fault.clear("the store's changes are noticed again")
        problems["watch"] = None
        return pause

    while not stop.is_set():
        try:
            if in_group:
                _poll_and_listen(database, changes, poll_once, stop)
            else:
                stop.wait(poll_once())
        except StoreError as error:
            if not problems.get("store"):  # An outage of the store is logged already.
                fault.report(f"Changes that other processes make to the store go unnoticed. {error}")
                problems["watch"] = fault.current
            stop.wait(_POLL_S)
