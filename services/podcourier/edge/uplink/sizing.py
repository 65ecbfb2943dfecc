"""How large the next report may be. It is the smaller of two bounds, which are learnt apart.

The *pace* is what the link carries in a few seconds. A heartbeat or a new status then never waits long behind a
report, and a reset of the connection wastes little.

The *limit* is what the broker seems to let through. A broker drops a larger message or disconnects, and says
nothing, so one loss looks the same as a reset or a restart of the cloud. A loss therefore lowers the limit only
if no report as large has ever arrived, or if it repeats. The limit doubles again after some deliveries, and
after more of them each time that this has failed.
"""

import math

from podcourier_schemas.limits import KIB

_FIRST_PACE = 16 * KIB
_SLOWEST_PACE = 2 * KIB
_PACE_GROWTH = 8  # From the first pace to the default limit in one step, since a fuller report packs better.
_REPORT_TIME_S = (1.0, 4.0)  # One heartbeat, within these bounds.
_MOST_DELIVERIES_BEFORE_GROWING = 64


class ReportSize:
    def __init__(self, most: int, heartbeat: float) -> None:
        self._limit = self._most = most
        self._pace = _FIRST_PACE
        self._report_time = min(max(heartbeat, _REPORT_TIME_S[0]), _REPORT_TIME_S[1])
        self._largest_delivered = 0
        self._last_lost: float = math.inf
        self._losses = self._deliveries = 0  # In a row.
        self._deliveries_before_growing = 1

    @property
    def bytes(self) -> int:
        return min(self._limit, self._pace)

    def note_timing(self, size: int, took: float, latency: float) -> None:
        """A report was answered after `took` seconds, of which a heartbeat needs `latency` too."""
        # The link is idle while an ack travels, so a long latency needs long reports.
        allowed = max(self._report_time, 3 * latency)
        fitting = int(size * min(allowed / max(took - latency, 1e-6), _PACE_GROWTH))
        if fitting >= size:
            self._pace = max(self._pace, fitting)
        elif size > _SLOWEST_PACE:  # A smaller report's time says more of the cloud than of the link.
            self._pace = max(fitting, _SLOWEST_PACE)

    def note_delivered(self, size: int) -> None:
        self._largest_delivered = max(self._largest_delivered, size)
        self._losses, self._deliveries = 0, self._deliveries + 1
        if size >= self._last_lost:
            self._deliveries_before_growing = 1
        if self._deliveries % self._deliveries_before_growing == 0:
            self._limit = min(2 * max(self._limit, size), self._most)

    def note_lost(self, size: int, could_be_smaller: bool) -> None:
        self._losses, self._deliveries = self._losses + 1, 0
        if not could_be_smaller:
            self._last_lost = 0  # If this record arrives after all, its fault has ended.
            return
        if size <= self._largest_delivered:
            if self._losses == 1:
                return
            self._largest_delivered = 0
        if self._losses <= 2:
            patience = 4 * self._deliveries_before_growing
            self._deliveries_before_growing = min(patience, _MOST_DELIVERIES_BEFORE_GROWING)
        smaller = size // (2 if self._losses <= 2 else 4)
        self._limit, self._last_lost = min(max(smaller, self._largest_delivered), self._limit, size - 1), size
