"""Finds a workload's crash loops: three crashes in ten minutes, of one container or its replacements."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from itertools import islice

from podcourier.cloud.assess.incidents.decide.facts import Crash
from podcourier.cloud.assess.incidents.decide.trouble import CRASH_LOOP, Span

LOOP_MS = 600_000
_CRASHES = 3
_PREDECESSORS_TRIED = 50

_Series = dict[str, deque[Crash]]  # One container's recent crashes, by its newest pod. The latest is last.


def _cause(crash: Crash) -> str:
    container = f"container {crash.container}" if crash.container else "a container"
    if crash.exit_code is None:
        return f"{container} keeps restarting"
    return f"{container} exited with code {crash.exit_code}" + (f" ({crash.reason})" if crash.reason else "")


def _recent_crashes(series: _Series, crash: Crash, first_seen: int) -> deque[Crash]:
    """Add a crash to its series. A pod replaces one that crashed before it was there: any other is a replica."""
    earlier = (uid for uid in islice(reversed(series), _PREDECESSORS_TRIED))
    replaced = next((uid for uid in earlier if series[uid][-1].happened_at <= first_seen), crash.uid)
    recent = series.pop(crash.uid if crash.uid in series else replaced, deque())
    recent.append(crash)
    while recent[0].happened_at < crash.happened_at - LOOP_MS:
        recent.popleft()
    series[crash.uid] = recent
    return recent


def crash_loops(
    crashes: Iterable[Crash], first_seen: Mapping[str, int], looping_since: int | None = None
) -> list[Span]:
    """Each lasts from its third crash until ten minutes after its last. `looping_since` is of one that is open."""
    loops: list[Span] = []
    by_container: dict[str | None, _Series] = defaultdict(dict)
    for crash in crashes:
        at, until = crash.happened_at, crash.happened_at + LOOP_MS
        if loops and at < loops[-1].until:
            cause = loops[-1].cause if crash.exit_code is None else _cause(crash)
            loops[-1] = loops[-1]._replace(until=until, cause=cause)
        elif not loops and looping_since is not None and at >= looping_since:
            loops.append(Span(at, until, CRASH_LOOP, _cause(crash), looping_since))
        else:
            # An engine's container is named as its pod, and so its replacement may have another name.
            series = by_container[None if crash.container == crash.pod else crash.container]
            recent = _recent_crashes(series, crash, first_seen.get(crash.uid, at))
            if sum(each.times for each in recent) >= _CRASHES:
                loops.append(Span(at, until, CRASH_LOOP, _cause(crash), recent[0].happened_at))
    return loops
