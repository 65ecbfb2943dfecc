"""Whether the store can be written, for the log, /readyz and the metrics.

A standby answers reads, and a full disk or a locked table may still take a heartbeat. So neither ends a
failure. It stands until records are stored, or until a check that began after it has written.
"""

import logging
import math
import threading

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.errors import StoreError, StoreFull
from podcourier.logs import FaultLog

_FULL_FOR_S = 12.0  # A disk that refuses batches may have room for the check, so wait for sites to retry.
_PREFER_INGESTS_ERROR_S = 30.0


class StoreHealth:
    """Ingest's thread and the check's thread both call it. Times are monotonic."""

    def __init__(self, stats: Stats) -> None:
        self._stats, self._problems, self._lock = stats, stats.problems, threading.Lock()
        self._log = FaultLog(logging.getLogger(__name__))
        self._ingest_failed_at = self._stands_until = -math.inf
        self._problems["store"] = None
        self.checking_since: float | None = None  # While a check is under way.

    @property
    def is_failing(self) -> bool:
        return self._problems["store"] is not None

    def ingest_failed(self, error: StoreError, now: float) -> None:
        with self._lock:
            self._ingest_failed_at = now
            self._stands_until = now + (_FULL_FOR_S if isinstance(error, StoreFull) else 0)
            self._fail(error, now)

    def ingest_stored(self, records: int) -> None:
        if records and self.is_failing:
            with self._lock:
                self._show(None)

    def check_failed(self, error: StoreError, now: float) -> None:
        with self._lock:
            # Ingest and the check describe one fault in different words, which would alternate in the log.
            if not self.is_failing or now > self._ingest_failed_at + _PREFER_INGESTS_ERROR_S:
                self._fail(error, now)

    def wants_a_write(self, now: float) -> bool:
        """Whether a write that began now would end a failure. Any other would only use up the disk."""
        return self.is_failing and now > self._stands_until

    def check_wrote(self, began_at: float) -> None:
        with self._lock:
            if self.wants_a_write(began_at):
                self._show(None)

    def _fail(self, error: StoreError, now: float) -> None:
        if not self.is_failing:  # A store that is locked or hangs has failed since the check began to wait.
            self._stats.store_failing_since = self.checking_since or now
        self._show(str(error))

    def _show(self, problem: str | None) -> None:
        self._problems["store"] = problem
        if problem is None:
            self._log.clear("the database is back")
        else:
            self._log.report(problem)
