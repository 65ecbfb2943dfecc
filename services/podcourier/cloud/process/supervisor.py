"""The cloud's threads. If ingest fails, all stop, and its error is raised."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreUnavailable
from podcourier.cloud.store.leadership import claim

log = logging.getLogger(__name__)

Work = Callable[[threading.Event], None]
_CLAIM_EVERY_S = 1.0
_WIND_DOWN_S = 5.0


class Supervisor:
    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._threads: list[threading.Thread] = []
        self._failures: list[BaseException] = []

    def __enter__(self) -> Self:
        return self

    def start(self, name: str, work: Work) -> None:
        def guarded() -> None:
            try:
                work(self._stop)
            except BaseException as error:  # noqa: BLE001 - raised again on leaving the supervisor.
                self._failures.append(error)
            finally:
                self._stop.set()

        self._threads.append(threading.Thread(target=guarded, name=name, daemon=True))
        self._threads[-1].start()

    def __exit__(self, *_: object) -> None:
        """A thread that is stuck on a dead peer is left behind: all that it does is safe to cut short."""
        self._stop.set()
        deadline = time.monotonic() + _WIND_DOWN_S
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if self._failures:
            raise self._failures[0]


def while_leading(database: Database, duty: str, work: Work, stats: Stats, rest: float = 10) -> Work:
    """Of all the processes on one store, one at a time does `work`. After a bug it rests for some seconds."""

    def lead(stop: threading.Event) -> None:
        stats.leading[duty] = False
        while not stop.is_set():
            try:
                with claim(database, duty) as held:
                    while not held.take():
                        if stop.wait(_CLAIM_EVERY_S):
                            return
                    log.debug("this process now runs the %s", duty)
                    stats.leading[duty] = True
                    with Supervisor(deposed := threading.Event()) as supervisor:
                        supervisor.start(duty, work)
                        while not (stop.wait(_CLAIM_EVERY_S) or deposed.is_set()):
                            held.renew()
            except StoreUnavailable:  # The consumer says so.
                stop.wait(_CLAIM_EVERY_S)
            except Exception:
                # A follower's bug must not stop ingest. It loses nothing: it works from the store.
                log.exception("The %s met a bug, and starts again in %d s. Please report it.", duty, rest)
                stats.leading[duty], stats.problems[duty] = False, "it met a bug: see the log"
                stop.wait(rest)
            finally:
                stats.leading[duty] = False
                stats.problems.pop(duty, None)

    return lead
