"""How the feed and the forwarder leave the interpreter to ingest. Changes merge while they rest."""

import time
from collections.abc import Iterator

from podcourier.cloud.process.stats import Stats

_MOST_TIMES_AS_LONG = 24
_LONGEST_REST_S = 4.0
_NAP_S = 0.05


def pauses_after(worked_s: float, stats: Stats) -> Iterator[float]:
    """Seconds to sleep: as long as the work took for each report that waits, or until none does."""
    rest_s = min(worked_s * min(stats.waiting_reports, _MOST_TIMES_AS_LONG), _LONGEST_REST_S)
    until = time.monotonic() + rest_s
    while stats.waiting_reports and (left := until - time.monotonic()) > 0:
        yield min(left, _NAP_S)
