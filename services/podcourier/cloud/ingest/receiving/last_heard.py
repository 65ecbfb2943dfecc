"""When the consumer last heard the broker, for the listening lease."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LONGEST_BATCH_S = 30.0  # A consumer that takes longer hangs.


class LastHeard:
    """The consumer does not read while it stores a batch, so that time does not count as the broker's silence.

    Times are monotonic. Only `at` may be called from another thread.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # When it was heard, and when the present batch began. They are replaced together, so need no lock.
        self._times: tuple[float, float | None] = 0.0, None

    def at(self) -> float:
        heard_at, storing_since = self._times
        if storing_since is None:
            return heard_at
        return heard_at + min(self._clock() - storing_since, _LONGEST_BATCH_S)

    def note(self) -> None:
        self._times = self._clock(), None

    @contextmanager
    def storing(self) -> Iterator[None]:
        self._times = self.at(), self._clock()
        try:
            yield
        finally:
            self._times = self.at(), None
