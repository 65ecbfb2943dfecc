"""Finds the crashes in a pod's successive statuses, each once.

A status shows at most two exits of a container, again and again, and a count of restarts. So the caller keeps
a small memory for each pod: which runs it has seen end, and how many. An exit that is not in it is judged by
the first row that fits, and restarts that no exit explains are crashes that were not seen singly.

| the run                                                                   | is         |
|---------------------------------------------------------------------------|------------|
| was killed for memory                                                     | a crash    |
| was stopped on request, or lost with the machine                          | no crash   |
| ended as its pod was deleted, evicted, replaced or completed              | no crash   |
| was the success of an init container that is no sidecar                   | no crash   |
| may be a requested stop, until a restart or its kubelet shows otherwise   | undecided  |
| ended with a code other than 0, or though it is meant to keep running     | a crash    |
| ended otherwise                                                           | no crash   |
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from podcourier_schemas.columns import state_of
from podcourier_schemas.health.exits import (
    OOM_KILLED,
    SIGKILL_CODE,
    SIGNAL_CODES,
    STOPPED_ON_REQUEST,
    exit_code,
    exit_in,
    is_unrecorded,
    looks_stopped,
)
from podcourier_schemas.health.traits import Traits, is_from_cri
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import parse_time

_EXITS_REMEMBERED = 4
_ONE_LOOP = timedelta(minutes=1)  # Docker's longest back-off.
_ENGINES = ("docker://", "podman://")
_EMPTY: Json = {}

Memory = Mapping[str, Sequence[Any]]
"""By container. It can be stored as JSON, and is empty for a pod that was never seen."""


class Crash(NamedTuple):
    container: str
    image: str | None
    exit_code: int | None  # None, like `reason`, if only the restart count shows the crash.
    reason: str | None
    at: datetime | None  # On the site's clock.
    times: int = 1
    may_be_stop: bool = False
    """It ended as if asked to, and has not run since. It was no crash if its pod is about to be removed."""
    run: str = ""
    """Names it among its container's crashes, alike at the edge and in the cloud. A crash's log carries it."""
    ended: Json | None = None  # Its exit, unless only the restart count shows the crash.


class _Runs(NamedTuple):
    """The memory of one container."""

    restarts: int = 0
    ended: int = 0  # How many of the runs that `restarts` covers are accounted for.
    running: str = ""  # The key of the run in progress.
    exits: Sequence[str] = ()  # The keys of the last runs that ended.
    undecided: str = ""  # The key of an exit that is not judged yet.


def _time(text: str | None) -> datetime | None:
    instant = parse_time(text) if text else None
    return instant if instant and instant.year > 1970 else None


class _Container:
    """One container's status, in its pod."""

    def __init__(self, container: Json, status: Json, traits: Traits, is_init: bool) -> None:
        self._status, self._traits, self._is_init = status, traits, is_init
        self._apps: Sequence[Json] = status.get("containerStatuses") or ()
        self.name, self.image = container.get("name") or "", container.get("image") or None
        self.instance = str(container.get("containerID") or "")
        self.restarts = max(container.get("restartCount") or 0, 0)
        state = container.get("state") or _EMPTY
        self.running: Json | None = state.get("running")
        self.current, self.previous = exit_in(container), exit_in(container, "lastState")
        self.backs_off = False
        if self.current is None and self.running is None and self.previous is not None:
            # While the next instance is being created, the restart count already includes it.
            was = self.previous.get("containerID")
            reason = (state.get("waiting") or _EMPTY).get("reason")
            if reason == "CrashLoopBackOff" or not (was and self.instance) or was == self.instance:
                self.current, self.previous, self.backs_off = self.previous, None, True

    def key(self, run: Json, is_current: bool) -> str:
        """Names a run in the same way while it runs and after. Docker and Podman keep one id for all runs."""
        instance = str(run.get("containerID") or (self.instance if run is self.running else ""))[-12:]
        instant = _time(run.get("startedAt")) or _time(run.get("finishedAt"))
        return f"{instance}@{instant.timestamp():.0f}" if instant else f"#{self.restarts - (not is_current)}"

    def counts_current_exit(self) -> bool:
        """A restart is counted when the next run starts. Docker counts it at once, as does a kubelet a lost run."""
        return (self.backs_off and self.instance.startswith("docker://")) or is_unrecorded(
            self.current or _EMPTY
        )

    def _pod_ends_it(self, ended: Json) -> bool:
        if Traits.EVICTED in self._traits:
            return True
        # A sidecar is stopped once the app containers have ended.
        apps_ended = (
            self._is_init and bool(self._apps) and all(exit_in(app) is not None for app in self._apps)
        )
        return (apps_ended or Traits.DELETING in self._traits) and looks_stopped(ended)

    def _is_sidecar(self, success: Json, before: _Runs | None) -> bool:
        """Of the init containers, only a sidecar backs off after a success, or runs beside an app."""
        is_current, end = success is self.current, _time(success.get("finishedAt"))
        # Another init container's success is judged at once, so only a sidecar's can have been undecided.
        if self.backs_off or (before and before.undecided == self.key(success, is_current)):
            return True

        def started_earlier(run: Json | None) -> bool:
            start = _time((run or _EMPTY).get("startedAt"))
            return bool(start and end and start < end)

        if not is_current and started_earlier(self.running or self.current):
            return False  # The clock was set back, so the times show nothing.
        return any(started_earlier(state_of(app, "running")) for app in self._apps)

    def _may_be_stopped(self, ended: Json) -> bool:
        if self.instance.startswith(_ENGINES) and Traits.RESTARTS_ALWAYS in self._traits:
            # Docker shows a container that it will restart as waiting. Podman shows it as exited.
            is_docker = self.instance.startswith("docker://")
            return not self.backs_off and (not ended.get("message") if is_docker else looks_stopped(ended))
        # In a CRI runtime, a deletion looks like an exit.
        may_restart = self.backs_off or Traits.RESTARTS_NEVER not in self._traits
        return may_restart and is_from_cri(self._status) and looks_stopped(ended)

    def is_crash(self, ended: Json, before: _Runs | None) -> bool | None:
        """None if it is undecided."""
        code, is_current = exit_code(ended), ended is self.current
        if ended.get("reason") == OOM_KILLED:
            return True
        if is_unrecorded(ended) or ended.get("message") == STOPPED_ON_REQUEST:
            return False
        if is_current and self._pod_ends_it(ended):
            return False
        if Traits.SWARM_TASK in self._traits and (code in SIGNAL_CODES or (code == 0 and before is None)):
            return False
        if self._is_init and code == 0 and not self._is_sidecar(ended, before):
            return False
        if is_current and self._may_be_stopped(ended):
            return None
        restarted = self.backs_off if is_current else self.restarts > (before.restarts if before else 0)
        if not restarted and self.instance.startswith(_ENGINES) and self._may_be_stopped(ended):
            return False  # Somebody started it again, and not its restart policy.
        if code != 0 or self._is_init:  # An init container with 0 is a sidecar here, and must keep running.
            return True
        has_run = bool(ended.get("reason") or ended.get("startedAt"))  # A failed creation has neither.
        return Traits.KEEPS_RUNNING in self._traits or (restarted and has_run)

    def crash(self, ended: Json, times: int = 1) -> Crash:
        at = _time(ended.get("finishedAt"))
        # A unit's container is removed after any end, and a stop seldom needs SIGKILL.
        is_killed_unit = Traits.SYSTEMD_UNIT in self._traits and exit_code(ended) == SIGKILL_CODE
        stays_ended = ended is self.current and not self.backs_off
        may_be_stop = stays_ended and looks_stopped(ended) and not is_killed_unit
        reason = ended.get("reason") or None
        return Crash(self.name, self.image, exit_code(ended), reason, at, times, may_be_stop)

    def unseen_crashes(self, times: int, before: _Runs) -> Crash:
        """They ended before the newest run started. In a crash loop, they are taken to end as its last exit."""
        if self.current and self.backs_off and self.is_crash(self.current, before) is not False:
            return self.crash(self.current, times)
        at = _time((self.running or self.current or _EMPTY).get("startedAt"))
        if self.previous and self.is_crash(self.previous, before):
            last = self.crash(self.previous, times)
            if at and last.at and at - last.at <= _ONE_LOOP:
                return last._replace(at=at)
        return Crash(self.name, self.image, None, None, at, times)


def _containers(status: Json, traits: Traits) -> list[_Container]:
    return [
        _Container(container, status, traits, is_init)
        for key, is_init in (("initContainerStatuses", True), ("containerStatuses", False))
        for container in status.get(key) or ()
    ]


def _is_outdated(container: _Container, before: _Runs, running: str, previous: str) -> bool:
    """Whether the status is older than one already seen, as that of a kubelet that lags behind its runtime."""
    if running and running != previous and running in before.exits:
        return container.restarts <= before.restarts
    shows_old_exit = container.current is not None and container.key(container.current, True) in before.exits
    return shows_old_exit and container.restarts < before.restarts


def _follow(container: _Container, before: _Runs | None, rebooted: bool) -> tuple[list[Crash], _Runs]:
    runs = before or _Runs()
    running = "" if container.running is None else container.key(container.running, True)
    previous = "" if container.previous is None else container.key(container.previous, False)
    if rebooted and runs.running and runs.running != running:
        runs = runs._replace(ended=runs.restarts + 1, running="", exits=[*runs.exits, runs.running])
    if _is_outdated(container, runs, running, previous):
        return [], runs

    crashes, exits, ended, undecided = [], list(runs.exits), runs.ended, ""
    has_new_current = False
    for run in (container.previous, container.current):
        if run is None:
            continue
        key, is_current = container.key(run, run is container.current), run is container.current
        # Times are in seconds, so two runs can have one key. The second is new if it was seen running.
        if key in exits and not (is_current and key == runs.running):
            continue
        verdict = container.is_crash(run, before)
        if verdict is None:
            undecided = key
            continue
        if verdict:
            name = f"{key}+{twins}" if (twins := exits.count(key)) else key
            crashes.append(container.crash(run)._replace(run=name, ended=run))
        exits.append(key)
        ended, has_new_current = ended + 1, is_current

    unseen = container.restarts + (has_new_current and not container.counts_current_exit()) - ended
    if unseen > 0 and crashes:
        crashes[0] = crashes[0]._replace(times=1 + unseen, may_be_stop=False)
    elif unseen > 0 and before:
        # The count alone could recur: Docker resets it when somebody restarts the container.
        newest = running or container.key(container.current or _EMPTY, True)
        name = f"{newest}#{container.restarts}"
        crashes.append(container.unseen_crashes(unseen, before)._replace(run=name))
    at_most = container.restarts + (not running and not undecided)
    ended = min(ended + max(unseen, 0), at_most)
    return crashes, _Runs(container.restarts, ended, running, exits[-_EXITS_REMEMBERED:], undecided)


def new_crashes(
    memory: Memory, status: Json, traits: int, rebooted: bool = False
) -> tuple[list[Crash], Memory]:
    """Return the crashes that `status` adds, and the pod's next memory.

    Pass each status of one UID in order. A removal adds no crash. `rebooted` says that the machine has been
    off since the last status.
    """
    flags = Traits(traits)
    containers = [] if Traits.ONE_OFF in flags else _containers(status, flags)
    if len(containers) == len(memory) == 1 and containers[0].instance.startswith(_ENGINES):
        memory = dict.fromkeys([containers[0].name], *memory.values())  # The container may have been renamed.
    crashes, after = [], {}
    for container in containers:
        before = memory.get(container.name)
        found, runs = _follow(container, _Runs(*before) if before else None, rebooted)
        crashes += found
        after[container.name] = list(runs)
    return crashes, after or memory


def ended_in_a_crash(status: Json, traits: Traits) -> bool:
    return Traits.ONE_OFF not in traits and any(
        each.current is not None
        and each.is_crash(each.current, _Runs())
        and not each.crash(each.current).may_be_stop
        for each in _containers(status, traits)
    )
