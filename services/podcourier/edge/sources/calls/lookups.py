"""Asks a runtime about single containers, so that one that fails or hangs holds up no other.

A first try blocks, for half the time-out. After a failure, each further try runs on a thread of its own, and
a later read collects its result. A failure counts only if a later try fails too, because a container that is being
removed fails for a moment.
"""

import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, TypeVar

from podcourier.edge.sources.source import SourceError

GRACE_S = 2.0
_MAX_THREADS = 16
_TOO_SLOW = "the runtime is too slow to answer for every container"

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


@dataclass
class _Failure:
    problem: str
    counts_from: float
    tried_at: float
    has_lasted: bool = False


class Lookups(Generic[Key, Value]):
    def __init__(self, look_up: Callable[[Key, float], Value | None], timeout: float) -> None:
        """`look_up` takes a time-out. It returns None for what is gone, or raises SourceError."""
        self._look_up, self._timeout = look_up, timeout
        self._failures: dict[Key, _Failure] = {}
        self._retries: dict[Key, Future[Value | None]] = {}

    @property
    def failing(self) -> Collection[Key]:
        return self._failures.keys()

    def problems(self) -> dict[Key, str]:
        """The failures that have lasted."""
        return {key: each.problem for key, each in self._failures.items() if each.has_lasted}

    def forget(self, keys: Iterable[Key]) -> None:
        for key in list(keys):
            self._failures.pop(key, None)
            self._retries.pop(key, None)

    def fetch(self, keys: Iterable[Key], grace: float = GRACE_S) -> dict[Key, Value | None]:
        """The result lacks the keys that fail. This takes little more than one time-out."""
        found, failed_s = {}, 0.0
        for key in keys:
            started = time.monotonic()
            try:
                if key in self._failures:
                    if key not in self._retries or not self._retries[key].done():
                        continue
                    found[key] = self._retries.pop(key).result()
                    del self._failures[key]
                elif failed_s < 0.9 * self._timeout:
                    found[key] = self._look_up(key, self._timeout / 2)
                else:
                    self._failures[key] = _Failure(_TOO_SLOW, started + grace, 0.0, has_lasted=not grace)
            except SourceError as error:
                failed_s += time.monotonic() - started
                failure = self._failures.setdefault(key, _Failure("", started + grace, started))
                failure.problem, failure.has_lasted = str(error), failure.counts_from <= failure.tried_at
        return found

    def retry(self) -> None:
        """Start another try of what fails, beginning with what has waited longest."""
        waiting = [key for key in self._failures if key not in self._retries]
        waiting.sort(key=lambda key: self._failures[key].tried_at)
        for key in waiting[: _MAX_THREADS - len(self._retries)]:
            self._failures[key].tried_at = time.monotonic()
            result = self._retries[key] = Future()
            threading.Thread(target=self._try, args=(key, result), name="lookup", daemon=True).start()

    def _try(self, key: Key, result: Future[Value | None]) -> None:
        try:
            result.set_result(self._look_up(key, self._timeout))
        except Exception as error:  # noqa: BLE001 - `fetch` raises it again, on the source's thread.
            result.set_exception(error)
