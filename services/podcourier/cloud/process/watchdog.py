"""Finds a thread that hangs. Every loop of the cloud asks its stop event whether to go on, which shows progress."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

HUNG_AFTER_S = (
    90.0  # This is longer than the deadline of any one call to the store, the broker or a receiver.
)


class Progress:
    def __init__(self) -> None:
        self.name = threading.current_thread().name
        self.busy_since = time.monotonic()

    def wait(self, event: threading.Event, timeout: float | None) -> bool:
        self.busy_since = math.inf
        try:
            return event.wait(timeout)
        finally:
            self.busy_since = time.monotonic()


class WatchedStop(threading.Event):
    """One thread's view of a stop event."""

    def __init__(self, stop: threading.Event, progress: Progress) -> None:
        super().__init__()
        self._stop, self._progress = stop, progress

    def set(self) -> None:
        self._stop.set()

    def is_set(self) -> bool:
        self._progress.busy_since = time.monotonic()
        return self._stop.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        return self._progress.wait(self._stop, timeout)


class Watchdog:
    def __init__(self) -> None:
        self._threads: set[Progress] = set()

    @contextmanager
    def watching(self) -> Iterator[Progress]:
        """Watches the calling thread."""
        self._threads.add(progress := Progress())
        try:
            yield progress
        finally:
            self._threads.remove(progress)

    def hung(self, now: float) -> list[str]:
        """The threads' names. `now` is monotonic."""
        return [each.name for each in self._threads.copy() if now - each.busy_since > HUNG_AFTER_S]
