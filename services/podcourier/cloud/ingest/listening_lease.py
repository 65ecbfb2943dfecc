"""Tells every reader of the store whether the cloud hears its sites and can store what they report.

A cloud whose store is locked cannot write that down. So it renews a lease while all is well, and the views call every
node `overdue` once the lease has expired.

| the cloud | the lease |
|---|---|
| hears the broker, and ingest can store | is renewed |
| has lost the broker | is ended at once, except in a group, where another member may still hear |
| cannot store, hangs or was killed, or its broker hangs | expires |
| is stopped while all is well | is deleted, so that a restart does not make the whole fleet stale |

With no lease, each node's own heartbeats decide. A lapse changes only what readers see, the feed included. The
assessor, the incidents and the forwarder go by each node's heartbeats, so nothing of a lapse is stored or told.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import Connection, select, type_coerce

from podcourier.cloud.process.stats import NOT_CONNECTED_YET, Stats
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.cloud.store.schema.tables import ListeningRow, listening_rows
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier.cloud.store.schema.views import NOW
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

_LEASE_S = 8.0
_RENEW_EVERY_S = 2.0
_LOOK_EVERY_S = 0.2
_COMMIT_TIME = timedelta(seconds=1)  # Readers may see a lease expire while its renewal commits.
_FAILURES_BEFORE_REPORT = 4
_PART = "lease"

_lease = listening_rows.c


def write_lease(connection: Connection, lasts_s: float, *, in_group: bool = False) -> None:
    """The time is the database's, as in the views. With `lasts_s` below 0 the lease has expired."""
    stored = connection.scalar(select(_lease.until).with_for_update())
    now = connection.execute(select(type_coerce(NOW, Timestamp))).scalar_one()
    until = now + timedelta(seconds=lasts_s)
    if stored is None:
        bulk.insert(connection, listening_rows, [ListeningRow(round(until.timestamp() * 1000))], "skip")
    # A slow member must not shorten another's lease. One that is too long dates from before a clock was set back.
    elif not (in_group and until < stored <= now + timedelta(seconds=_LEASE_S)):
        lapses = _lease.lapses + int(stored < now + _COMMIT_TIME)
        connection.execute(listening_rows.update().values(until=until, lapses=lapses))


class ListeningLease:
    def __init__(
        self, database: Database, stats: Stats, working_at: Callable[[], float], in_group: bool
    ) -> None:
        """`working_at` is the consumer's. The lease counts from that time."""
        self._database, self._problems = database, stats.problems
        self._working_at, self._in_group = working_at, in_group
        self._renewed_from, self._is_ended = 0.0, False
        self._fault, self._failures = FaultLog(log), 0

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_RENEW_EVERY_S if self._failures else _LOOK_EVERY_S):
            self.step()
        if not (self._in_group or self._problems.get("store")):
            with suppress(StoreError), self._database.writing() as connection:  # If this fails, it expires.
                connection.execute(listening_rows.delete().where(_lease.until >= NOW))

    def step(self) -> None:
        broker = self._problems.get("broker")
        try:
            if broker and broker != NOT_CONNECTED_YET and not (self._in_group or self._is_ended):
                self._end()
            elif not (broker or self._problems.get("store")) and self._is_due():
                self._renew()
        except StoreError as error:
            self._note_failure(error)

    def _note_failure(self, error: StoreError) -> None:
        """The store's check reports an outage, and has time to do so first. It does not write, so can miss a fault."""
        self._failures = 0 if self._problems.get("store") else self._failures + 1
        if self._failures >= _FAILURES_BEFORE_REPORT:
            self._fault.report(f"The cloud cannot renew its lease, so its nodes read overdue. {error}")
            self._problems[_PART] = self._fault.current

    def _is_due(self) -> bool:
        return self._working_at() >= self._renewed_from + _RENEW_EVERY_S

    def _end(self) -> None:
        with self._database.writing() as connection:
            write_lease(connection, -1)
        self._renewed_from, self._is_ended = 0.0, True

    def _renew(self) -> None:
        with self._database.writing() as connection:
            worked = self._working_at()  # It is read here, because the wait for SQLite's lock may be long.
            write_lease(connection, worked + _LEASE_S - time.monotonic(), in_group=self._in_group)
        self._renewed_from, self._is_ended, self._failures = worked, False, 0
        self._fault.clear("The cloud renews its lease again.")
        self._problems[_PART] = None
