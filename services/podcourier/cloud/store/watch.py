"""Detects what other processes wrote to the store: a group's members, `enroll`, `forget`, a restore.

Every cloud polls the nodes' versions. A group's members also tell each other at once, with NOTIFY.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import orjson
from sqlalchemy import ARRAY, Connection, Text, func, literal, select

from podcourier.cloud.store.changes import Changes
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
_CHANNELS = {False: "podcourier_changes", True: "podcourier_assessed"}
_NODES_PER_NOTIFY = 28  # A payload must be under 8,000 bytes, and a node with its version is under 280.


def notify_group(connection: Connection, versions: Mapping[str, int], *, assessed: bool = False) -> None:
    """Postgres delivers the notifications when the transaction commits."""
    pairs, size = list(versions.items()), _NODES_PER_NOTIFY
    if payloads := [orjson.dumps(pairs[at : at + size]).decode() for at in range(0, len(pairs), size)]:
        each_payload = func.unnest(literal(payloads, ARRAY(Text)))
        connection.execute(select(func.pg_notify(_CHANNELS[assessed], each_payload)))


def poll(database: Database, changes: Changes) -> float:
    """Announce each node that has changed or gone. Return the seconds to wait before the next poll."""
    started, known = time.thread_time(), changes.known()
    with database.reading() as connection:
        versions = dict(connection.execute(select(node_rows.c.node, node_rows.c.version)).all())
        assessed = dict(connection.execute(select(assessed_nodes.c.node, assessed_nodes.c.version)).all())
        if connection.scalar(select(IS_ASSESSOR_OVERDUE)):
            # No node has this version, so all are announced when the delay begins and when it ends.
            assessed = dict.fromkeys(versions, -1)
        lease = connection.execute(select(listening_rows.c.lapses, IS_LEASE_EXPIRED)).first()
    changes.announce({**dict.fromkeys(known), **versions})
    changes.announce(assessed, assessed=True)
    changes.announce_lease(tuple(lease or (0, False)))
    return max(_POLL_S, (time.thread_time() - started) * _PAUSE_FACTOR)


def _poll_and_listen(
    database: Database, changes: Changes, poll_once: Callable[[], float], stop: threading.Event
) -> None:
    with database.dedicated() as connection:
        driver: Any = connection.connection.driver_connection
        while not stop.is_set():
            # Repeating this shows a connection that has gone mute.
            connection.exec_driver_sql("; ".join(f"LISTEN {channel}" for channel in _CHANNELS.values()))
            connection.commit()
            next_poll = time.monotonic() + poll_once()
            while time.monotonic() < next_poll and not stop.is_set():
                for heard in driver.notifies(timeout=_LISTEN_S):
                    changes.announce(
                        dict(orjson.loads(heard.payload)), assessed=heard.channel == _CHANNELS[True]
                    )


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
