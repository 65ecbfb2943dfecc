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
from itertools import pairwise
from typing import NamedTuple

from podcourier.cloud.ingest.timing.timeline import OLDEST_MS, TOLERANCE_MS, Timeline
from podcourier_schemas.messages import Run

_WORST_FIRST = ("power", "shutdown", "agent")
_OVERLAP_MS = 30_000  # Two runs can seem to overlap by this much, as a report may be stored late.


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


def _since_last_heard(
    timeline: Timeline, runs: Sequence[Run], heard_at: int | None
) -> tuple[list[Run], bool]:
    """The last run that the cloud knew, if any, and those after it; and whether that list is complete."""
    if heard_at is None:
        return list(runs), True
    known = [Run(boot=boot, start=start) for boot, start in timeline.runs[-1:]]
    if (
        known
        and known[0].boot != runs[-1].boot
        and not _began_after(timeline, runs[-1], heard_at - _OVERLAP_MS)
    ):
        return [], True  # Both ran at once, so this is a second machine under one name.
    for index, run in enumerate(runs):
        if [[run.boot, run.start]] == timeline.runs[-1:]:
            return list(runs[index:]), True
    new = [run for run in runs if _began_after(timeline, run, heard_at)]
    if not known and runs[0] not in new:  # A 0.1.0 cloud heard that run.
        for origin in _origins_by_wall_clock(timeline, runs[0]):
            timeline.origins.setdefault(str(runs[0].boot), origin)
        return [runs[0], *new], True
    return known + new if new else [], not known or bool(new and new[0].first)


def account_for(timeline: Timeline, runs: Sequence[Run], heard_at: int | None, now: int) -> Absence:
    """Take the runs that an edge lists. The present boot's origin must have been measured."""
    listed = [[run.boot, run.start] for run in runs]
    if listed == timeline.runs:
        return Absence("link")
    recent, is_complete = _since_last_heard(timeline, runs, heard_at)
    if recent and timeline.said_goodbye and timeline.runs:
        recent[0] = recent[0].model_copy(update={"ended": "stop"})
    _place_boots(timeline, [*recent, runs[-1]], heard_at, now)

    downtimes: list[Downtime] = []
    for before, after in pairwise(recent):
        alive_at = downtimes[-1].until if downtimes else heard_at or 0
        downtimes.append(_downtime(timeline, before, after, alive_at, now))
    kinds = {each.kind for each in downtimes}
    was_running = bool(recent) and (
        bool(timeline.runs) or not _began_after(timeline, recent[0], heard_at or 0)
    )
    kind = next((each for each in _WORST_FIRST if each in kinds), "link" if was_running else None)
    if downtimes and not is_complete:
        downtimes[0] = downtimes[0]._replace(kind="gap")

    timeline.runs, boots = listed, {str(run.boot) for run in runs}
    timeline.origins = {boot: origin for boot, origin in timeline.origins.items() if boot in boots}
    timeline.guessed = [boot for boot in timeline.guessed if boot in boots]
    return Absence(kind, list(dict.fromkeys(downtimes)))  # Runs that fit nowhere collapse into one instant.
