"""Notices that heartbeats reach the cloud and records do not, and spaces out the further attempts.

Reports shrink while they are lost. The site is stuck once a report of one record has been lost three times.
"""

import math
import random

from podcourier.backoff import backoff
from podcourier.edge.uplink.packing import FilledReport

_STUCK_AFTER_LOSSES = 3
_FIRST_RETRY_S = 12.0
_LONGEST_RETRY_S = 30.0  # Or two heartbeats, if that is longer.


class StuckDetector:
    def __init__(self, heartbeat: float, rng: random.Random) -> None:
        self._longest_retry, self._rng = max(_LONGEST_RETRY_S, 2 * heartbeat), rng
        self.clear()

    def clear(self) -> None:
        self._losses = 0
        self.lost_bytes: int | None = None  # Set with `error`.
        self.error: str | None = None
        self.retry_at = -math.inf

    def note_lost(self, report: FilledReport, was_disconnected: bool, now: float) -> None:
        """The cloud has answered a later heartbeat, and does not have this report."""
        self._losses += report.is_smallest
        if self._losses >= _STUCK_AFTER_LOSSES:
            retries = self._losses - _STUCK_AFTER_LOSSES + 1
            self.retry_at = now + backoff(retries, _FIRST_RETRY_S, self._longest_retry, self._rng)
            if self.error is None:
                self.error, self.lost_bytes = _explain(report, was_disconnected), len(report.payload)

    def retry_at_once(self) -> None:
        self.retry_at = -math.inf


def _explain(report: FilledReport, was_disconnected: bool) -> str:
    fate = "ends the connection" if was_disconnected else "gets no answer"
    other_cause = (
        "that the link stays up long enough to carry it" if was_disconnected else "the cloud's `rejects`"
    )
    return (
        "The site is stuck: its heartbeats reach the cloud, and its changes do not. "
        f"A report of {len(report.payload):,} bytes, with only the next change, {fate}. "
        f"Check the broker's limit on a message's size, and {other_cause}. Changes wait in the outbox."
    )
