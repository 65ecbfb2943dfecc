"""When a change happened by the cloud's clock, and whether its site was offline then.

A site's clock may be wrong by years and may jump, so its word is only a claim. It is tried against
what the cloud saw for itself: when the change arrived, and when the site's link was down.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

_NOISE = timedelta(seconds=2)  # A smaller skew is the report's time on the way.
_PROMPT = timedelta(seconds=15)
_DRAINING = timedelta(minutes=2)  # What comes this soon after an outage may be its backlog.
_LONGEST_WAIT = timedelta(days=90)
_LONGEST_LIFE = timedelta(days=3650)


class Outage(NamedTuple):
    id: int
    since: datetime
    until: datetime


class Timing(NamedTuple):
    at: datetime
    delivery: Literal["live", "offline", "late", "unknown"]
    outage: Outage | None = None
    at_is_known: bool = True  # Else `at` is when the change arrived.


def _claims(observed: datetime, received: datetime, skew_s: float | None) -> Iterator[timedelta]:
    """How long the change may have waited: with the site's present skew, or else with a right clock."""
    wait, skew = received - observed, timedelta(seconds=skew_s or 0)
    for claim in (wait + skew, wait) if abs(skew) > _NOISE else (wait,):
        if -_NOISE <= claim <= _LONGEST_WAIT:
            yield max(claim, timedelta())


def on_cloud_clock(
    instant: datetime, observed: datetime, received: datetime, skew_s: float | None
) -> datetime:
    """A site's `instant`, from no later than a change that it `observed` and the cloud `received`."""
    seen = received - next(_claims(observed, received, skew_s), timedelta())
    earlier_by = observed - instant
    return seen - earlier_by if timedelta() <= earlier_by <= _LONGEST_LIFE else seen


def _judge(
    received: datetime, claims: list[datetime], ended: Sequence[Outage], unnoticed: timedelta
) -> Timing:
    for at in claims:
        index = bisect_right(ended, at, key=lambda outage: outage.until)
        if index < len(ended) and ended[index].since - unnoticed <= at:
            return Timing(at, "offline", ended[index])
        if received - at <= _PROMPT:
            return Timing(at, "live")
    if ended and received - ended[-1].until <= _DRAINING:
        return Timing(received, "offline", ended[-1], at_is_known=False)
    # The cloud marks no node offline while it, or the broker, is down itself.
    return Timing(claims[0], "late") if claims else Timing(received, "unknown", at_is_known=False)


def timings(
    changes: Iterable[tuple[datetime, datetime]],
    outages: Sequence[Outage],
    skew_s: float | None,
    unnoticed: timedelta,
) -> Iterator[Timing]:
    """For one node's (observed_at, received_at) and ended outages, both oldest first.

    `unnoticed` is how long a link may have been down before the cloud marked it so.
    """
    last_live: datetime | None = None
    for observed, received in changes:
        claims = [received - wait for wait in _claims(observed, received, skew_s)]
        claims = [at for at in claims if last_live is None or at >= last_live - _NOISE]
        ended = outages[: bisect_right(outages, received, key=lambda outage: outage.until)]
        timing = _judge(received, claims, ended, unnoticed)
        if timing.delivery == "live":
            last_live = timing.at
        yield timing
