"""A pod's stretches, from its changes and its site's downtimes. There is no I/O here.

As in `history --at`, a change does not hold while the machine is off, or while nothing is known of the site.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import zip_longest
from typing import NamedTuple

from podcourier.cloud.queries.pods.history import OFF_CAUSES, UNKNOWN_CAUSE
from podcourier.cloud.queries.timeline.lanes import Stretch


class Change(NamedTuple):
    at: datetime
    removed: bool
    health: str | None
    cause: str | None
    has_ended: bool


class Downtime(NamedTuple):
    kind: str
    since: datetime
    until: datetime


def _overrides(change: Change, until: datetime | None, downtimes: Sequence[Downtime]) -> Iterator[Stretch]:
    for each in downtimes:
        if each.until <= change.at or (until and each.since >= until):
            continue
        since, end = max(each.since, change.at), min(each.until, until or each.until)
        if each.kind not in OFF_CAUSES:
            yield Stretch("unknown", since, end, UNKNOWN_CAUSE)
        elif each.since >= change.at:  # A downtime lasts until the agent is back, and a pod may start sooner.
            yield Stretch("down", since, end, OFF_CAUSES[each.kind])


def _parts(change: Change, until: datetime | None, downtimes: Sequence[Downtime]) -> Iterator[Stretch]:
    own = Stretch(change.health or "unknown", change.at, until, change.cause)
    for override in () if change.has_ended else _overrides(change, until, downtimes):
        if override.until and override.until > own.since:
            yield own._replace(until=override.since)
            yield override._replace(since=max(override.since, own.since))
            own = own._replace(since=override.until)
    yield own


def _goes_on(last: Stretch, part: Stretch) -> bool:
    """A time in which the machine was off stands apart from one in which only the pod was down."""
    was_off, is_off = (each.cause in OFF_CAUSES.values() for each in (last, part))
    return (last.until, last.state, was_off) == (part.since, part.state, is_off)


def pod_stretches(changes: Sequence[Change], downtimes: Sequence[Downtime]) -> list[Stretch]:
    """Both are given oldest first. Neighbours of one health are joined, and keep the first cause."""
    stretches: list[Stretch] = []
    for change, until in zip_longest(changes, (change.at for change in changes[1:])):
        for part in () if change.removed else _parts(change, until, downtimes):
            if part.until is not None and part.until <= part.since:
                continue
            if stretches and _goes_on(last := stretches[-1], part):
                stretches[-1] = last._replace(until=part.until, cause=last.cause or part.cause)
            else:
                stretches.append(part)
    return stretches
