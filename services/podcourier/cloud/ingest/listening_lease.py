"""Tells every reader of the store whether the cloud hears its sites and can store what they report.

A cloud whose store is locked cannot write that down. So it renews a lease while all is well, and the views call every
node `overdue` once the lease has expired.

| the cloud | the lease |
|---|---|
| hears the broker, and ingest can store | is renewed |
| has lost the broker | is ended at once, except in a group, where another member may still hear |
| cannot store, hangs or was killed, or its broker hangs | expires |
| is stopped while all is well | is deleted, so that a restart does not make the whole fleet stale |

With no lease, each node's own heartbeats decide.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import Connection, case, select, type_coerce

from podcourier.cloud.process.stats import NOT_CONNECTED_YET, Stats
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.cloud.store.schema.tables import ListeningRow, listening_rows
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier.cloud.store.schema.views import NOW

_LEASE_S = 8.0
_RENEW_EVERY_S = 2.0
_LOOK_EVERY_S = 0.2

_lease = listening_rows.c


def write_lease(connection: Connection, lasts_s: float) -> None:
    """The time is the database's, as in the views. With `lasts_s` below 0 the lease has expired."""
    now = connection.execute(select(type_coerce(NOW, Timestamp))).scalar_one()
    until = now + timedelta(seconds=lasts_s)
    bulk.insert(connection, listening_rows, [ListeningRow(round(until.timestamp() * 1000))], if_exists="skip")
    lapses = _lease.lapses + case((_lease.until < now, 1), else_=0)
    connection.execute(listening_rows.update().values(until=until, lapses=lapses))


def keep_lease(
    database: Database, stats: Stats, working_at: Callable[[], float], in_group: bool, stop: threading.Event
) -> None:
    """`working_at` is the consumer's. The lease counts from that time, however long its write has waited."""
    renewed_from, is_ended = 0.0, False
    while not stop.wait(_LOOK_EVERY_S):
        broker, worked = stats.problems.get("broker"), working_at()
        with suppress(StoreError):  # The store's check reports it.
            if broker and broker != NOT_CONNECTED_YET and not (in_group or is_ended):
                with database.writing() as connection:
                    write_lease(connection, -1)
                renewed_from, is_ended = 0.0, True
            elif not (broker or stats.problems.get("store")) and worked >= renewed_from + _RENEW_EVERY_S:
                with database.writing() as connection:
                    write_lease(connection, worked + _LEASE_S - time.monotonic())
                renewed_from, is_ended = worked, False
    if not (in_group or stats.problems.get("store")):
        with suppress(StoreError), database.writing() as connection:
            connection.execute(listening_rows.delete().where(_lease.until >= NOW))
