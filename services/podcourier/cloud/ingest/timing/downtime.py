"""Turns an edge's list of its agent's runs into the stretches in which nothing ran, and an outage's kind.

Between two runs lies a downtime, from the last sign of life of the one to the start of the other:

    the earlier run             same boot     another boot
    was stopped                 agent         shutdown
    ended with no record        agent         power
    was suspended               gap           power

A `gap` is a time of which nothing is known. It also covers runs that one of the two ends has forgotten, as after
a restore from a backup.
"""

from collections.abc import Sequence
from typing import NamedTuple

from podcourier.cloud.ingest.timing.timeline import OLDEST_MS, TOLERANCE_MS, Timeline
from podcourier_schemas.messages import Run

_WORST_FIRST = ("power", "shutdown", "agent")


class Downtime(NamedTuple):
    kind: str
    since: int
    until: int


class Absence(NamedTuple):
    """What a site was doing since it was last heard."""

    outage_kind: str | None
    downtimes: Sequence[Downtime] = ()


def _kind(before: Run, after: Run) -> str:
    if before.boot != after.boot:
        return "shutdown" if before.ended == "stop" else "power"
    return "gap" if before.ended == "suspend" else "agent"


def _origins_by_wall_clock(timeline: Timeline, run: Run) -> list[int]:
    """A clock is mostly corrected once the link is back, so the earlier skew is the likelier one."""
    return [] if run.clock is None else [run.clock - timeline.earlier_skew, run.clock - timeline.skew]


def _place_boots(timeline: Timeline, runs: Sequence[Run], heard_at: int | None, now: int) -> None:
    """Give an origin to each boot that the cloud never heard. It must fit between its neighbours."""
    boots: dict[str, list[Run]] = {}
    for run in runs:
        boots.setdefault(str(run.boot), []).append(run)
    spans = {boot: (its[0].start, its[-1].end or its[-1].start) for boot, its in boots.items()}
    present = str(runs[-1].boot)
    earliest = now - OLDEST_MS if heard_at is None else heard_at
    latest = timeline.origins[present] + spans[present][0]
    latest -= sum(end - start for boot, (start, end) in spans.items() if boot not in timeline.origins)
    for boot, (start, end) in spans.items():
        if boot not in timeline.origins:
            latest += end - start
            by_clock = _origins_by_wall_clock(timeline, boots[boot][-1])
            fitting = [at for at in by_clock if earliest - start <= at + TOLERANCE_MS and at + end <= latest]
            if not fitting:
                timeline.guessed.append(boot)
                fitting = [latest - end if heard_at is None else min(earliest, latest - end)]
            timeline.origins[boot] = max(fitting[0], earliest - start)
        earliest = max(earliest, timeline.origins[boot] + end)


def _began_after(timeline: Timeline, run: Run, moment: int) -> bool:
    origin = timeline.origins.get(str(run.boot))
    origins = _origins_by_wall_clock(timeline, run) if origin is None else [origin]
    return any(each + run.start > moment - TOLERANCE_MS for each in origins)


def _downtime(timeline: Timeline, before: Run, after: Run, alive_at: int, now: int) -> Downtime:
    until = min(max(timeline.origins[str(after.boot)] + after.start, alive_at), now)
    origin = timeline.origins.get(str(before.boot))
    since = alive_at if origin is None or before.end is None else max(origin + before.end, alive_at)
    return Downtime(_kind(before, after), min(since, until), until)


def account_for(timeline: Timeline, runs: Sequence[Run], heard_at: int | None, now: int) -> Absence:
    """Take the runs that an edge lists. The present boot's origin must have been measured."""
    listed = [[run.boot, run.start] for run in runs]
    if listed == timeline.runs:
        return Absence("link")
    known = timeline.runs[-1] if timeline.runs else None
    before, is_continuous = None, True
    if known in listed:
        before, *new = runs[listed.index(known) :]
    else:
        before = None if known is None else Run(boot=known[0], start=known[1])
        is_continuous = bool(runs[0].first)
        new = [run for run in runs if heard_at is None or _began_after(timeline, run, heard_at)]
        if new and is_continuous:
            new = list(runs)
    if before and timeline.said_goodbye:
        before = before.model_copy(update={"ended": "stop"})
    _place_boots(timeline, [*new, runs[-1]], heard_at, now)

    downtimes, alive_at = [], heard_at or 0
    for run in new:
        if before:
            downtimes.append(_downtime(timeline, before, run, alive_at, now))
            alive_at = downtimes[-1].until
        before = run
    kinds = {each.kind for each in downtimes}
    is_same_run = known in listed
    kind = next((each for each in _WORST_FIRST if each in kinds), "link" if is_same_run else None)
    if downtimes and known and not (is_same_run or is_continuous):
        downtimes[0] = downtimes[0]._replace(kind="gap")

    timeline.runs, boots = listed, {str(run.boot) for run in runs}
    timeline.origins = {boot: origin for boot, origin in timeline.origins.items() if boot in boots}
    timeline.guessed = [boot for boot in timeline.guessed if boot in boots]
    return Absence(kind, downtimes)
