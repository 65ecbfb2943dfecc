"""Reads a run's log, and a health check's output, from Docker or Podman.

An engine deletes a log with its container, and with `--rm` it does so within milliseconds of the exit. So the end
of the output is also copied to memory, and that copy serves if the container has gone:

| container                               | is copied                       |
|-----------------------------------------|---------------------------------|
| with `--rm`, or run by a systemd unit   | all the time that it runs       |
| any other of Docker's                   | at the `die` event of a failure |
"""

import functools
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from podcourier.edge.pods.runtime.model import State
from podcourier.edge.sources.docker.api import EngineApi
from podcourier.edge.sources.docker.events import EXITS, Event
from podcourier.edge.sources.formats.docker_inspect import Inspection
from podcourier.edge.sources.http_client import HttpReply, HttpStatusError
from podcourier.edge.sources.output.engine_log import (
    AFTER_EXIT_S,
    LONGEST_START_S,
    EngineLog,
    add_frame,
    frames,
    window_of,
)
from podcourier.edge.sources.output.reader import (
    LINES_READ,
    REMOVED,
    TOO_SLOW,
    Environment,
    NoLog,
    Output,
    OutputReader,
    Run,
    Tail,
    parse_environment,
    time_left,
)
from podcourier.edge.sources.source import SourceError, field
from podcourier_schemas.health.workloads import SYSTEMD_UNIT
from podcourier_schemas.times import parse_time

_AWAIT_START_S, _AWAIT_START_STEP_S = 5.0, 0.05
_CPU_SLICE_S, _CPU_PAUSE_S = 0.01, 0.09  # A copy of a talkative container takes a tenth of a core at most.
_PODMAN_COPIES_S = 3600.0  # How far back a copy starts, since Podman's `tail` is of no use.
_GONE = (404, 409)


class _Config(NamedTuple):
    has_tty: bool
    environment: Environment
    log_driver: str

    @classmethod
    def of(cls, inspection: Any) -> "_Config":
        return cls(
            field(inspection, "Config.Tty", bool),
            parse_environment(field(inspection, "Config.Env", list)),
            field(inspection, "HostConfig.LogConfig.Type", str)[:40],
        )


def _seconds(instant: datetime | None) -> float | None:
    return instant.timestamp() if instant and instant.year > 1 else None


def _started_at(inspection: Any) -> float | None:
    return _seconds(parse_time(field(inspection, "State.StartedAt", str)[:40]))


class _Copy:
    """Follows one run's output on a thread, and keeps its end."""

    def __init__(self, api: EngineApi, container_id: str, has_tty: bool, since: float | None) -> None:
        if api.engine == "podman":
            query: dict[str, Any] = {"since": max(since or 0, time.time() - _PODMAN_COPIES_S)}
        else:
            query = {"since": since, "tail": LINES_READ}
        self._open = functools.partial(api.logs, container_id, api.timeout, follow=1, **query)
        self._has_tty, self._tail = has_tty, Tail()
        self._reply: HttpReply | None = None
        self._is_whole = False
        self.is_wanted, self.done = threading.Event(), threading.Event()
        self.ended_at = 0.0

    def start(self, awaits_start: bool) -> None:
        until = time.monotonic() + (_AWAIT_START_S if awaits_start else 0)
        threading.Thread(target=self._follow, args=(until,), name="output", daemon=True).start()

    def _follow(self, retry_until: float) -> None:
        """An engine does not follow a container that has yet to start, and its `start` event may come too late."""
        try:
            with suppress(SourceError):
                self._copy()
                while not self._tail.data and time.monotonic() < retry_until:
                    if self.is_wanted.wait(_AWAIT_START_STEP_S):
                        retry_until = 0
                    self._copy()
        finally:
            self.ended_at = time.monotonic()
            self.done.set()

    def _copy(self) -> None:
        self._reply = reply = self._open()
        reply.drop_deadline()
        self._is_whole, pause_at = False, time.thread_time() + _CPU_SLICE_S
        for frame in frames(reply, self._has_tty):
            if not add_frame(self._tail, *frame):
                return
            if (
                time.thread_time() > pause_at
            ):  # The engine reads from its file, so the container does not wait.
                self.is_wanted.wait(_CPU_PAUSE_S)
                pause_at = time.thread_time() + _CPU_SLICE_S
        self._is_whole = True

    def result(self, deadline: float) -> bytes:
        self.is_wanted.set()
        if not self.done.wait(time_left(deadline)):
            raise NoLog(TOO_SLOW)
        if not (self._is_whole and self._tail.data):
            raise NoLog(REMOVED)
        return self._tail.data

    def close(self) -> None:
        self.is_wanted.set()
        if self._reply:
            self._reply.close()


@dataclass
class _Known:
    """What is kept of a container, since it may be gone when its log is wanted."""

    config: _Config
    since: float | None = None  # No line of its latest run is earlier.
    is_followed: bool = False
    copy: _Copy | None = None
    listed_at: float = 0.0


class EngineOutput(OutputReader):
    def __init__(self, api: EngineApi) -> None:
        self._api = api
        self._known: dict[str, _Known] = {}

    def note_inspection(self, inspection: Any, one: Inspection) -> None:
        is_new = one.id not in self._known
        known = self._known.setdefault(one.id, _Known(_Config.of(inspection)))
        known.listed_at = time.monotonic()
        if started_at := _started_at(inspection):
            known.since = max(known.since or 0, started_at - LONGEST_START_S)
        known.is_followed = field(inspection, "HostConfig.AutoRemove", bool) or SYSTEMD_UNIT in one.labels
        is_due = one.container.state is State.RUNNING or is_new
        if known.is_followed and is_due and (known.copy is None or known.copy.done.is_set()):
            self._start_copy(one.id, known, awaits_start=one.container.state is State.CREATED)

    def note_event(self, event: Event) -> None:
        """The events' thread calls this, ahead of the event's turn."""
        if event.action not in EXITS or (known := self._known.get(event.container_id)) is None:
            return
        if known.is_followed and known.copy:
            known.copy.is_wanted.set()
        elif event.exit_code and self._api.engine == "docker":
            self._start_copy(event.container_id, known, awaits_start=False)
        known.since = event.at.timestamp() + AFTER_EXIT_S

    def _start_copy(self, container_id: str, known: _Known, awaits_start: bool) -> None:
        known.copy = _Copy(self._api, container_id, known.config.has_tty, known.since)
        known.copy.start(awaits_start)

    def keep_only(self, listed: set[str]) -> None:
        """Forget what no read can still want."""
        now = time.monotonic()
        long_ago = now - 3 * self._api.timeout
        for container_id, known in self._known.copy().items():
            if container_id in listed:
                known.listed_at = now
            if (copy := known.copy) and copy.done.is_set() and copy.ended_at < long_ago:
                known.copy = None
            if known.listed_at < long_ago:
                del self._known[container_id]

    def last_lines(self, run: Run, deadline: float) -> Output:
        try:
            return self._from_log(run, deadline)
        except HttpStatusError as error:
            known = self._known.get(run.container_id)
            # Podman answers 500 both for a container that is being removed and for a driver with no log.
            if known and known.copy and known.config.log_driver != "none" and error.status in (*_GONE, 500):
                return Output(known.copy.result(deadline), known.config.environment)
            if known and (error.status == 501 or known.config.log_driver in ("none", "passthrough")):
                raise NoLog(f"its log driver, {known.config.log_driver}, cannot be read") from None
            if error.status in _GONE:
                raise NoLog(REMOVED) from None
            raise HttpStatusError(error.status, "Check that it allows reading a container's logs") from None

    def _from_log(self, run: Run, deadline: float) -> Output:
        api, container_id, finished_at = self._api, run.container_id, _seconds(run.finished_at)
        if finished_at is None:
            raise NoLog("the engine does not say when that run ended")

        def next_start(inspection: Any) -> float | None:
            started_at = _started_at(inspection)
            is_later = started_at and started_at > finished_at and started_at != _seconds(run.started_at)
            return started_at if is_later else None

        def inspect() -> Any:
            return api.raw_inspection(container_id, time_left(deadline))

        inspection, exits = inspect(), []
        with suppress(SourceError):
            events = map(Event.of, api.past_exits(container_id, min(time_left(deadline), api.timeout / 4)))
            exits = [each.at.timestamp() for each in events if each.action in EXITS]
        config = _Config.of(inspection)
        window = window_of(_seconds(run.started_at), finished_at, exits, next_start(inspection))
        log = EngineLog(
            lambda **query: api.logs(container_id, time_left(deadline), **query), config.has_tty, window
        )
        if api.engine == "podman":
            data = log.from_podman(finished_at)
        else:
            data = log.from_docker(has_run_again=lambda: next_start(inspect()) is not None)
        if not data:
            inspect()  # A log also reads as empty while its container is being removed.
        return Output(data, config.environment)

    def check_output(self, run: Run, deadline: float) -> Output | None:
        inspection = self._api.raw_inspection(run.container_id, time_left(deadline))
        probes = field(inspection, "State.Health.Log", list) or field(
            inspection, "State.Healthcheck.Log", list
        )
        failed = next((each for each in reversed(probes) if field(each, "ExitCode", int)), None)
        text = field(failed, "Output", str).removesuffix("...")  # Docker marks its own cut.
        return Output(text.encode(errors="replace"), _Config.of(inspection).environment)

    def environment(self, run: Run, deadline: float) -> Environment:
        known = self._known.get(run.container_id)
        return known.config.environment if known else []

    def close(self) -> None:
        for known in self._known.copy().values():
            if known.copy:
                known.copy.close()
