"""The times of rows that 0.1.0 stored, on the cloud's clock. No I/O; times are Unix milliseconds.

0.1.0 kept the site's own time of each change, and only the last skew of its clock. It also started an outage
when it noticed the silence. So these are best guesses, each checked against when the cloud heard the site.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from podcourier_schemas.limits import MISSED_HEARTBEATS

_TOLERANCE_MS = 2000  # A smaller skew is only network latency.
_LONGEST_LIVE_DELAY_MS = 15_000
_DRAIN_MS = 120_000  # A change that arrives this soon after an outage may be of its backlog.
_LONGEST_DELAY_MS = 90 * 86_400_000
_OLDEST_POD_MS = 3650 * 86_400_000
_NOTICED_LATE = f"{MISSED_HEARTBEATS} heartbeats missed"


class OldTimes(NamedTuple):
    """The columns of `history_rows`."""

    happened_at: int
    offline: bool
    time_is_guess: bool
    clock_offset: int


def outage_since(since: int, reason: str | None, heartbeat_s: float, heard_at: int) -> int:
    """The start of an `offline` spell, which is also the end of the spell before. Apply it only once.

    `heard_at` is the start of the spell before. The open outage starts at `last_seen` instead.
    """
    if reason != _NOTICED_LATE:
        return since
    return min(max(since - round(MISSED_HEARTBEATS * heartbeat_s * 1000), heard_at), since)


def _candidates(observed_at: int, received_at: int, skew_s: float | None) -> list[int]:
    """First corrected by the clock's last skew, and then as it is, for a clock that went wrong only later."""
    skew = round((skew_s or 0) * 1000)
    times = (observed_at - skew, observed_at) if abs(skew) > _TOLERANCE_MS else (observed_at,)
    return [at for at in times if -_TOLERANCE_MS <= received_at - at <= _LONGEST_DELAY_MS]


def old_times(
    observed_at: int,
    received_at: int,
    last_happened_at: int | None,
    skew_s: float | None,
    outages: Sequence[tuple[int, int]],
) -> OldTimes:
    """`outages` are the node's ended `offline` spells, as (corrected since, until), the oldest first."""
    ended = outages[: bisect_right(outages, received_at, key=lambda outage: outage[1])]
    is_draining = bool(ended) and received_at - ended[-1][1] <= _DRAIN_MS

    def result(at: int, offline: bool, is_guess: bool = False) -> OldTimes:
        offset = at - observed_at if abs(at - observed_at) > _TOLERANCE_MS else 0
        return OldTimes(min(max(at, last_happened_at or 0), received_at), offline, is_guess, offset)

    candidates = _candidates(observed_at, received_at, skew_s)
    for at in candidates:
        index = bisect_right(ended, at, key=lambda outage: outage[1])
        if index < len(ended) and ended[index][0] <= at:
            return result(at, offline=True)
        if received_at - at <= _LONGEST_LIVE_DELAY_MS:
            return result(at, offline=False)
    if candidates and not is_draining:  # No outage was stored while the cloud or the broker was away.
        return result(candidates[0], offline=True)
    return result(received_at, offline=is_draining, is_guess=True)


def old_ready_since(ready_since: int, observed_at: int, received_at: int, skew_s: float | None) -> int:
    """For a row of `pod_rows` as 0.1.0 left it. Apply it only once."""
    seen_at = next(iter(_candidates(observed_at, received_at, skew_s)), received_at)
    earlier_by = observed_at - ready_since
    return seen_at - earlier_by if -_TOLERANCE_MS <= earlier_by <= _OLDEST_POD_MS else seen_at
