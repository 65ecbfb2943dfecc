"""Learns how large a message the broker takes.

MQTT 3.1.1 does not tell: the broker closes the connection, and one site's large pod would do so on each attempt.
So a message that is larger than any before it on the connection is a trial, and the feed waits for its outcome.
Two trials that end the connection set a limit, since one may be chance. The limit is forgotten after an hour.
"""

import math

_ALWAYS_FITS = 1024
_FORGET_S = 3600


class SizeLimit:
    def __init__(self) -> None:
        self._largest_passed = _ALWAYS_FITS
        self._suspect: int | None = None  # The size of an earlier trial that failed.
        self._refused, self._refused_until = 0, -math.inf

    def connected(self) -> None:
        self._largest_passed = _ALWAYS_FITS

    def refuses(self, size: int, now: float) -> bool:
        return size >= self._refused and now < self._refused_until

    def is_trial(self, size: int) -> bool:
        return size > self._largest_passed

    def passed(self, size: int) -> None:
        self._largest_passed = size
        if self._suspect is not None and size >= self._suspect:
            self._suspect = None

    def failed(self, size: int, now: float) -> bool:
        """Return whether a message of this size is refused from here on."""
        if self._suspect is not None:
            self._refused, self._refused_until = max(size, self._suspect), now + _FORGET_S
        self._suspect = min(size, self._suspect or size)
        return self.refuses(size, now)
