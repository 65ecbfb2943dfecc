"""Runs the cloud's threads, and the jobs that only one process of a group may run."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.watchdog import Watchdog, WatchedStop
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError, StoreUnavailable
from podcourier.cloud.store.leadership import LeaderLock, leader_lock
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

Work = Callable[[threading.Event], None]
_SHUTDOWN_S = 5.0
_PROBATION_POLLS = 3
_SOON_S = 90.0  # A job that fails this soon after its start may well do so each time.


class Supervisor:
    """When one of its threads ends, it stops the others. Leaving the block raises the first error."""

    def __init__(self, stop: threading.Event, watchdog: Watchdog | None = None) -> None:
        self._stop, self._watchdog = stop, watchdog or Watchdog()
        self._threads: list[threading.Thread] = []
        self._failures: list[BaseException] = []

    def __enter__(self) -> Self:
        return self

    def start(self, name: str, work: Work) -> None:
        def run() -> None:
            try:
                with self._watchdog.watching() as progress:
                    work(WatchedStop(self._stop, progress))
            except BaseException as error:  # noqa: BLE001 - __exit__ raises it again.
                self._failures.append(error)
            finally:
                self._stop.set()

        self._threads.append(threading.Thread(target=run, name=name, daemon=True))
        self._threads[-1].start()

    def __exit__(self, *_: object) -> None:
        """A thread that is stuck on a dead peer is abandoned: all of its work is safe to interrupt."""
        self._stop.set()
        deadline = time.monotonic() + _SHUTDOWN_S
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if self._failures:
            raise self._failures[0]


class _Leader:
    """A job that fails is restarted, and shows as failing until it has run for longer than it did before."""

    def __init__(
        self, database: Database, job: str, work: Work, stats: Stats, restart_s: float, poll_s: float
    ) -> None:
        self._database, self._job, self._work = database, job, work
        self._stats, self._restart_s, self._poll_s = stats, restart_s, poll_s
        self._outage = FaultLog(log)
        self._problem: str | None = None
        self._last_run_s = 0.0  # How long the job ran before it failed.
        self._failed_with_store = False

    def run(self, stop: threading.Event) -> None:
        job, restart_s = self._job, self._restart_s
        self._stats.leading[job] = False
        while not stop.is_set():
            try:
                with leader_lock(self._database, job) as lock:
                    while not lock.try_acquire():
                        self._recovered()
                        self._stats.problems.pop(job, None)  # Only the leader reports the job's state.
                        if stop.wait(self._poll_s):
                            return
                    self._lead(lock, stop)
            except StoreUnavailable as error:
                if self._stats.problems.get("store"):  # That is logged already, and is no fault of the job.
                    self._last_run_s, self._failed_with_store = 0.0, True
                else:
                    self._outage.report(f"The {job} job is paused, and retries. {error}")
                self._failed(str(error), self._poll_s, stop)
            except StoreError as error:
                log.error("The %s job failed, and starts again in %d s. %s", job, restart_s, error)
                self._failed(str(error), restart_s, stop)
            except Exception:
                # A bug in a job must not stop ingest. The job loses nothing: it reads its work from the store.
                log.exception("The %s job met a bug, and restarts in %d s. Please report it.", job, restart_s)
                self._failed("it met a bug: see the log", restart_s, stop)

    def _lead(self, lock: LeaderLock, stop: threading.Event) -> None:
        log.debug("this process now runs the %s", self._job)
        self._stats.leading[self._job] = True
        self._stats.problems.setdefault(self._job, None)
        self._recover_with_store()
        started = time.monotonic()
        try:
            with Supervisor(job_ended := threading.Event(), self._stats.watchdog) as supervisor:
                supervisor.start(self._job, self._work)
                while not (stop.wait(self._poll_s) or job_ended.is_set()):
                    lock.renew()
                    self._recover_with_store()
                    if time.monotonic() - started > self._last_run_s + _PROBATION_POLLS * self._poll_s:
                        self._recovered()
                if job_ended.is_set() and (ran_s := time.monotonic() - started) < _SOON_S:
                    self._last_run_s = ran_s
        finally:
            self._stats.leading[self._job] = False

    def _failed(self, problem: str, pause_s: float, stop: threading.Event) -> None:
        self._problem = self._stats.problems[self._job] = problem
        stop.wait(pause_s)

    def _recover_with_store(self) -> None:
        """Else the job would seem to fail by itself once the store is back, and be an incident of its own."""
        if self._failed_with_store and not self._stats.problems.get("store"):
            self._recovered()

    def _recovered(self) -> None:
        if self._problem and self._stats.problems.get(self._job) == self._problem:  # Else the job has set it.
            self._stats.problems[self._job] = None
        self._problem, self._last_run_s, self._failed_with_store = None, 0.0, False
        self._outage.clear(f"The {self._job} job works again.")


def while_leading(
    database: Database, job: str, work: Work, stats: Stats, restart_s: float = 10, poll_s: float = 1
) -> Work:
    """Wrap `work` so that only the leader runs it: the one process on this store that holds the job's lock."""
    return _Leader(database, job, work, stats, restart_s, poll_s).run
