"""When a change happened by the cloud's clock, and whether its site was offline then.

A site's clock may be wrong by years and may jump, so its timestamps only give candidate times. Each is
checked against what the cloud observed: when the change arrived, and when the site's link was down.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

_TOLERANCE = timedelta(seconds=2)  # A smaller skew is only network latency.
_MAX_LIVE_DELAY = timedelta(seconds=15)
_DRAIN_TIME = timedelta(minutes=2)  # A change that arrives this soon after an outage may be its backlog.
_MAX_DELAY = timedelta(days=90)
_MAX_POD_AGE = timedelta(days=3650)


class Outage(NamedTuple):
    id: int
    since: datetime
    until: datetime


class Timing(NamedTuple):
    at: datetime
    delivery: Literal["live", "offline", "late", "unknown"]
    outage: Outage | None = None
    at_is_known: bool = True  # If false, `at` is when the change arrived.


def _candidate_times(observed: datetime, received: datetime, skew_s: float | None) -> Iterator[datetime]:
    """When the change may have happened: first corrected for the site's clock skew, then uncorrected."""
    apparent, skew = received - observed, timedelta(seconds=skew_s or 0)
    for delay in (apparent + skew, apparent) if abs(skew) > _TOLERANCE else (apparent,):
        if -_TOLERANCE <= delay <= _MAX_DELAY:
            yield received - max(delay, timedelta())


def on_cloud_clock(at: datetime, observed: datetime, received: datetime, skew_s: float | None) -> datetime:
    """Convert `at` from the site's clock. `observed` and `received` time one later change on both clocks."""
    seen = next(_candidate_times(observed, received, skew_s), received)
    earlier_by = observed - at
    return seen - earlier_by if timedelta() <= earlier_by <= _MAX_POD_AGE else seen


def _classify(
    received: datetime, candidates: list[datetime], ended: Sequence[Outage], detection_delay: timedelta
) -> Timing:
    for at in candidates:
        index = bisect_right(ended, at, key=lambda outage: outage.until)
        if index < len(ended) and ended[index].since - detection_delay <= at:
            return Timing(at, "offline", ended[index])
        if received - at <= _MAX_LIVE_DELAY:
            return Timing(at, "live")
    if ended and received - ended[-1].until <= _DRAIN_TIME:
        return Timing(received, "offline", ended[-1], at_is_known=False)
    # No outage is recorded while the cloud or the broker is down, so a change can be late without one.
    return Timing(candidates[0], "late") if candidates else Timing(received, "unknown", at_is_known=False)


def timings(
    changes: Iterable[tuple[datetime, datetime]],
    outages: Sequence[Outage],
    skew_s: float | None,
    detection_delay: timedelta,
) -> Iterator[Timing]:
    """Classify one node's changes, given as (observed_at, received_at). They and `outages` are oldest first.

    `detection_delay` is how long a link may have been down before the cloud marked it offline.
    """
    last_live: datetime | None = None
    for observed, received in changes:
        times = _candidate_times(observed, received, skew_s)
        candidates = [at for at in times if last_live is None or at >= last_live - _TOLERANCE]
        ended = outages[: bisect_right(outages, received, key=lambda outage: outage.until)]
        timing = _classify(received, candidates, ended, detection_delay)
        if timing.delivery == "live":
            last_live = timing.at
        yield timing
