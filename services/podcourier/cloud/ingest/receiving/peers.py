"""Keeps a frozen member of a group from holding up the fleet.

A process that is stopped, swapped out or cut off closes no connection. The broker goes on giving it its
share of the reports until its keep-alive ends, and Postgres keeps the rows that it had locked.

So each member runs one query twice a second, on a connection of its own. Postgres shows when each
session last ran a query, on its own clock: the query is both this member's heartbeat and its view of the
others'. While another member is silent:

- this one takes every report, and not only its share. It is safe for two members to store one report.
- it ends any session of ours that blocks another while it waits for its client. The server's time-out
  would end it too, but only after ten seconds.

A member that cannot reach Postgres has no session there for the others to watch. It leaves the shared
subscription itself.
"""

import logging
import math
import threading
import time
from collections.abc import Sequence

from sqlalchemy import text

from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

BEAT_S = 0.5
SILENT_S = 1.5
_DISCONNECTED_S = 60  # By then the broker has closed a silent member's connection.
_AWAY_S = 5.0

_MARK = "/* podcourier: member of a group */"
_SILENCES = text(
    f"""{_MARK} SELECT extract(epoch FROM now() - state_change) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND strpos(query, :mark) = 1"""
).bindparams(mark=_MARK)
_END_BLOCKERS = text(
    f"""{_MARK} SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user
      AND application_name = current_setting('application_name')
      AND backend_xid IS NOT NULL AND wait_event_type = 'Client'
      AND state_change < now() - interval '{SILENT_S} s'
      AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock')"""
)


class PeerWatch:
    """What this member concludes from the others' silences. No I/O; `now` is monotonic."""

    def __init__(self) -> None:
        self.one_is_silent = False
        self.is_cut_off = False  # From Postgres.
        self._lock = threading.RLock()  # The consumer's thread asks while the watching thread beats.
        self._away_at = math.inf  # If we send no heartbeat by then, the others have been taking our share.
        self._was_away = False

    def beat(self, silences: Sequence[float], now: float) -> None:
        """`silences` has the seconds since each other member's last heartbeat."""
        with self._lock:
            self._was_away = self.took_our_share(now)
            self._away_at = now + _AWAY_S if silences else math.inf
        self.one_is_silent = any(SILENT_S < silence < _DISCONNECTED_S for silence in silences)

    def took_our_share(self, now: float) -> bool:
        """True once after this member was silent while the group had other members."""
        with self._lock:
            was_away = self._was_away or now > self._away_at
            if was_away:
                self._was_away, self._away_at = False, math.inf
        return was_away


def watch_peers(database: Database, watch: PeerWatch, stop: threading.Event) -> None:
    fault = FaultLog(log)
    while not stop.is_set():
        try:
            with database.dedicated() as connection:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                while not stop.is_set():
                    watch.beat(connection.scalars(_SILENCES).all(), time.monotonic())
                    watch.is_cut_off = False
                    if watch.one_is_silent and any(connection.scalars(_END_BLOCKERS).all()):
                        log.warning("ended the transaction of a silent member, since it blocked the group")
                    fault.clear("watching the group's other members again")
                    stop.wait(BEAT_S)
        except StoreError as error:
            fault.report(f"Cannot watch the group's other members. {error}")
            watch.beat([], time.monotonic())
            watch.is_cut_off = True
            stop.wait(BEAT_S)
