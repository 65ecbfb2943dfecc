"""Runs the cloud's threads, and the jobs that only one process of a group may run."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError, StoreUnavailable
from podcourier.cloud.store.leadership import leader_lock

log = logging.getLogger(__name__)

Work = Callable[[threading.Event], None]
_LOCK_POLL_S = 1.0
_SHUTDOWN_S = 5.0


class Supervisor:
    """When one of its threads ends, it stops the others. Leaving the block raises the first error."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._threads: list[threading.Thread] = []
        self._failures: list[BaseException] = []

    def __enter__(self) -> Self:
        return self

    def start(self, name: str, work: Work) -> None:
        def run() -> None:
            try:
                work(self._stop)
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


def while_leading(database: Database, job: str, work: Work, stats: Stats, restart_s: float = 10) -> Work:
    """Wrap `work` so that only the leader runs it: the one process on this store that holds the job's lock."""

    def lead(stop: threading.Event) -> None:
        def pause(problem: str | None, seconds: float) -> None:
            stats.leading[job] = False
            if problem:
                stats.problems[job] = problem
            stop.wait(seconds)

        stats.leading[job] = False
        while not stop.is_set():
            try:
                with leader_lock(database, job) as lock:
                    while not lock.try_acquire():
                        if stop.wait(_LOCK_POLL_S):
                            return
                    log.debug("this process now runs the %s", job)
                    stats.leading[job] = True
                    with Supervisor(job_ended := threading.Event()) as supervisor:
                        supervisor.start(job, work)
                        while not (stop.wait(_LOCK_POLL_S) or job_ended.is_set()):
                            lock.renew()
            except StoreUnavailable as error:
                # The consumer reports an outage. It may not share this fault, such as an unwritable lock file.
                pause(None if stats.problems.get("store") else str(error), _LOCK_POLL_S)
            except StoreError as error:
                log.error("The %s failed, and starts again in %d s. %s", job, restart_s, error)
                pause(str(error), restart_s)
            except Exception:
                # A bug in a job must not stop ingest. The job loses nothing: it reads its work from the store.
                log.exception("The %s met a bug, and starts again in %d s. Please report it.", job, restart_s)
                pause("it met a bug: see the log", restart_s)
            finally:
                stats.leading[job] = False
                stats.problems.pop(job, None)

    return lead
