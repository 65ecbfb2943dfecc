"""Slows the jobs that read the store while ingest is behind, because all of them compete for the GIL."""

import time
from collections.abc import Iterator

from podcourier.cloud.process.stats import Stats

_MAX_FACTOR = 50  # A loop then works for about 2% of the time, unless `_MAX_PAUSE_S` ends its pause.
_MAX_PAUSE_S = 4.0
_POLL_S = 0.05


def pauses_after(worked_s: float, stats: Stats) -> Iterator[float]:
    """Yield short sleeps that total `worked_s` times the waiting reports. Stop early once none is waiting."""
    pause_s = min(worked_s * min(stats.waiting_reports, _MAX_FACTOR), _MAX_PAUSE_S)
    until = time.monotonic() + pause_s
    while stats.waiting_reports and (left := until - time.monotonic()) > 0:
        yield min(left, _POLL_S)
