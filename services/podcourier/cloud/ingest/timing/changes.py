"""When a change happened. The first of these that applies counts:

1. The edge was not watching, and the status has a new time of the runtime's own: that time.
2. The record has an uptime, of a boot whose origin is known: the origin plus the uptime.
3. The record has a wall time that is plausible: that time, less the clock's skew.
4. The time of its arrival.

The result is never before the pod's last row, nor after the arrival.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import orjson

from podcourier.cloud.ingest.decoding import DecodedRecord, Reject
from podcourier.cloud.ingest.timing.timeline import OLDEST_MS, TOLERANCE_MS, Timeline
from podcourier.cloud.store.schema.tables import HistoryRow
from podcourier_schemas.columns import condition, init_and_app_statuses
from podcourier_schemas.times import to_milliseconds

_OLDEST_POD_MS = 2 * OLDEST_MS
_MISSED_AT_START_MS = 60_000  # A change that was missed and is seen this soon after a start came before it.


class Timing(NamedTuple):
    happened_at: int
    offline: bool = False
    clock_offset: int = 0  # Add it to a time in the record, for that time on the cloud's clock.
    is_guess: bool = False
    rebooted_at: int | None = None  # For a pod that runs again after a boot that the edge did not watch.


def _seen_at(timeline: Timeline, record: DecodedRecord, now: int) -> tuple[int, bool]:
    """When the edge saw the change, and whether that is only a guess."""
    if record.uptime and (origin := timeline.origins.get(boot := str(record.uptime[0]))) is not None:
        return origin + record.uptime[1], boot in timeline.guessed
    if record.at is None:
        return now, False
    candidates = (record.at - timeline.skew, record.at - timeline.earlier_skew)
    if timeline.caught_up_at is not None:
        for candidate in candidates:
            if timeline.caught_up_at - TOLERANCE_MS <= candidate <= now + TOLERANCE_MS:
                return candidate, False
    if now - OLDEST_MS <= candidates[0] <= now + TOLERANCE_MS:
        return candidates[0], False
    return now, True


def needs_last_row(timeline: Timeline, record: DecodedRecord, now: int) -> bool:
    """Most changes are newer than all of their site's history, and are dated without reading it."""
    if record.uptime:
        return record.missed
    seen_at, _ = _seen_at(timeline, record, now)
    return seen_at < timeline.newest or timeline.was_unheard(seen_at)


def _milliseconds(texts: list[object]) -> set[int]:
    return {at for text in texts if isinstance(text, str) and (at := to_milliseconds(text)) is not None}


def _runtime_times(status_json: str | None, seen_by_site: int) -> set[int]:
    """When containers started and ended, and when readiness changed, by the site's clock."""
    status = orjson.loads(status_json or "{}")
    of_containers = [
        state.get(key)
        for container in init_and_app_statuses(status)
        for states in (container.get("state"), container.get("lastState"))
        for state in (states or {}).values()
        if isinstance(state, dict)
        for key in ("startedAt", "finishedAt")
    ]
    # Where the runtime has no time for readiness, the edge writes the time at which it looked.
    of_readiness = _milliseconds([(condition(status, "Ready") or {}).get("lastTransitionTime")])
    return _milliseconds(of_containers) | {at for at in of_readiness if at < seen_by_site - TOLERANCE_MS}


def _last_watched(timeline: Timeline, last: HistoryRow | None) -> int | None:
    """The latest time at which the store is known to have had the pod's state."""
    times = (timeline.caught_up_at, last.happened_at if last else None)
    return max((at for at in times if at is not None), default=None)


def _rebooted_at(timeline: Timeline, record: DecodedRecord, watched_at: int) -> int | None:
    """A pod that runs has started since the boot. An earlier time is from a clock that was not yet set."""
    if record.phase != "Running" or not record.uptime:
        return None
    origin = timeline.origins.get(str(record.uptime[0]))
    return origin if origin is not None and origin > watched_at else None


def _by_the_runtime(
    timeline: Timeline, record: DecodedRecord, last: HistoryRow | None, earliest: int, seen_at: int
) -> tuple[int, int] | None:
    """The time and the clock's offset, if the runtime dates the change between `earliest` and `seen_at`."""
    if record.at is None or (last and last.status_json == record.status_json):
        return None
    earlier = _runtime_times(last.status_json, record.at) if last else set()
    new = _runtime_times(record.status_json, record.at) - earlier
    fitting = [
        (at + offset, offset)
        for offset in (seen_at - record.at, -timeline.earlier_skew)
        for at in sorted(new, reverse=True)
        if earliest - TOLERANCE_MS <= at + offset <= seen_at + TOLERANCE_MS
    ]
    return (min(max(fitting[0][0], earliest), seen_at), fitting[0][1]) if fitting else None


def _before_the_start(timeline: Timeline, record: DecodedRecord, seen_at: int) -> int:
    """The latest time at which a missed change can have happened."""
    if record.uptime and (start := timeline.run_start_before(*record.uptime)) is not None:
        running_for = record.uptime[1] - start
        if running_for < _MISSED_AT_START_MS:
            return min(max(seen_at - running_for, timeline.caught_up_at or 0), seen_at)
    return seen_at


def timing(
    timeline: Timeline, record: DecodedRecord, last: HistoryRow | None, floor: int, from_edge: bool, now: int
) -> Timing:
    """`last` is the pod's last row, if that was read. The result is never before `floor`."""
    at, is_guess = _seen_at(timeline, record, now)
    offset = 0 if record.at is None else at - record.at
    # A 0.1.0 edge does not say what it missed, so any change from an outage may be one.
    may_be_missed = from_edge and not record.uptime and last is not None and timeline.was_unheard(at)
    rebooted_at = own = None
    if record.missed or may_be_missed:
        if (watched_at := _last_watched(timeline, last)) is not None:
            rebooted_at = _rebooted_at(timeline, record, watched_at)
            own = _by_the_runtime(timeline, record, last, rebooted_at or watched_at, at)
        at, offset = own or (_before_the_start(timeline, record, at), offset)
        at = min(at, record.replaced_at or at)
    at = min(max(at, floor), now)
    offline = bool(timeline.gaps) and ((is_guess and from_edge) or timeline.was_unheard(at))
    if record.restated and timeline.caught_up_at is None:  # An emptied store does not know how it arrived.
        offline = False
    return Timing(at, offline, offset if abs(offset) > TOLERANCE_MS else 0, is_guess, rebooted_at)


def ready_since(stored: int | None, new_transition: int | None, has_changed: bool, when: Timing) -> int:
    """The Ready condition's own time is best. Where it has no newer one, use the time of the change."""
    if new_transition is not None:
        at = new_transition + when.clock_offset
        if when.rebooted_at is not None and at < when.rebooted_at - TOLERANCE_MS:
            return when.happened_at
        if (stored or when.happened_at - _OLDEST_POD_MS) < at <= when.happened_at + TOLERANCE_MS:
            return at
    return when.happened_at if has_changed or stored is None else stored


def _reading_after_a_pause(record: DecodedRecord | Reject) -> list[int] | None:
    return record.uptime if isinstance(record, DecodedRecord) and record.missed else None


def in_order_of_time(
    records: Sequence[DecodedRecord | Reject],
    happened_at: Callable[[DecodedRecord], int],
    last_row: Callable[[DecodedRecord], HistoryRow | None],
) -> Iterator[DecodedRecord | Reject]:
    """The changes of one reading have no order at the edge. Sort the missed ones by when they happened.

    No runtime dates a removal, but a pod that was replaced was gone when its replacement started.
    """
    for is_missed, group in groupby(records, _reading_after_a_pause):
        if not is_missed:
            yield from group
            continue
        reading = [record for record in group if isinstance(record, DecodedRecord)]
        started = {
            (each.namespace, each.workload): happened_at(each)
            for each in reading
            if not (each.removed or last_row(each))
        }
        for index, record in enumerate(reading):
            if record.removed and (last := last_row(record)):
                reading[index] = record._replace(replaced_at=started.get((last.namespace, last.workload)))
        has_repeats = len({record.uid for record in reading}) < len(reading)
        yield from reading if has_repeats else sorted(reading, key=happened_at)
