"""Reads a run's log, and a health check's output, from Docker or Podman.

An engine deletes a log with its container, and with `--rm` it does so within milliseconds of the exit. So the end
of the output is also copied to memory, and that copy serves if the container has gone:

| container                               | is copied                       |
|-----------------------------------------|---------------------------------|
| with `--rm`, or run by a systemd unit   | all the time that it runs       |
| any of Docker's                         | at the `die` event of a failure |
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from podcourier.edge.pods.runtime.model import State
from podcourier.edge.sources.calls.http_client import HttpStatusError
from podcourier.edge.sources.docker.api import EngineApi
from podcourier.edge.sources.docker.events import EXITS, Event
from podcourier.edge.sources.formats.docker_inspect import Inspection
from podcourier.edge.sources.output.engine_copy import CpuBudget, OutputCopy
from podcourier.edge.sources.output.engine_log import (
    AFTER_EXIT_S,
    LONGEST_START_S,
    EngineLog,
    Window,
    window_of,
)
from podcourier.edge.sources.output.reader import (
    REMOVED,
    Environment,
    NoLog,
    Output,
    OutputReader,
    Run,
    parse_environment,
    time_left,
)
from podcourier.edge.sources.source import SourceError, field
from podcourier_schemas.health.workloads import SYSTEMD_UNIT
from podcourier_schemas.times import parse_time

_NO_LOG_DRIVERS = ("none", "passthrough")


class _Config(NamedTuple):
    is_raw: bool
    environment: Environment
    log_driver: str

    @classmethod
    def of(cls, inspection: Any, engine: str) -> "_Config":
        return cls(
            field(inspection, "Config.Tty", bool) and engine == "docker",
            parse_environment(field(inspection, "Config.Env", list)),
            field(inspection, "HostConfig.LogConfig.Type", str)[:40],
        )


def _seconds(instant: datetime | None) -> float | None:
    return instant.timestamp() if instant and instant.year > 1 else None


def _started_at(inspection: Any) -> float | None:
    return _seconds(parse_time(field(inspection, "State.StartedAt", str)[:40]))


@dataclass
class _Known:
    """What is kept of a container, since it may be gone when its log is wanted."""

    config: _Config
    unlisted_at: float | None = None
    since: float | None = None  # No line of its latest run is earlier.
    while_running: OutputCopy | None = None
    at_exit: OutputCopy | None = None

    @property
    def copies(self) -> list[OutputCopy]:
        return [each for each in (self.at_exit, self.while_running) if each]


class EngineOutput(OutputReader):
    def __init__(self, api: EngineApi) -> None:
        self._api, self._budget = api, CpuBudget()
        self._known: dict[str, _Known] = {}

    def note_inspection(self, inspection: Any, one: Inspection) -> None:
        is_new = one.id not in self._known
        known = self._known.setdefault(one.id, _Known(_Config.of(inspection, self._api.engine)))
        if started_at := _started_at(inspection):
            known.since = max(known.since or 0, started_at - LONGEST_START_S)
        vanishes = field(inspection, "HostConfig.AutoRemove", bool) or SYSTEMD_UNIT in one.labels
        is_followed = known.while_running is not None and known.while_running.ended_at is None
        if vanishes and not is_followed and (is_new or one.container.state is State.RUNNING):
            known.while_running = OutputCopy(
                self._api, self._budget, one.id, known.config.is_raw, Window(known.since, None)
            )
            known.while_running.start(awaits_start=one.container.state is State.CREATED)

    def note_event(self, event: Event) -> None:
        """The events' thread calls this, ahead of the event's turn."""
        if event.action not in EXITS or (known := self._known.get(event.container_id)) is None:
            return
        if known.while_running:
            known.while_running.hurry()
        window = Window(known.since, event.at.timestamp() + AFTER_EXIT_S)
        known.since, known.at_exit = window.until, None
        if event.exit_code and self._api.engine == "docker":
            known.at_exit = OutputCopy(
                self._api, self._budget, event.container_id, known.config.is_raw, window
            )
            known.at_exit.start(awaits_start=False)

    def keep_only(self, listed: set[str]) -> None:
        """Forget what no read can still want."""
        now = time.monotonic()
        long_ago = now - 3 * self._api.timeout
        for container_id, known in self._known.copy().items():
            known.unlisted_at = None if container_id in listed else known.unlisted_at or now
            if (known.unlisted_at or now) < long_ago:
                del self._known[container_id]
            if known.copies and all((each.ended_at or now) < long_ago for each in known.copies):
                known.while_running = known.at_exit = None

    def last_lines(self, run: Run, deadline: float) -> Output:
        known = self._known.get(run.container_id)
        finished_at = _seconds(run.finished_at) or 0
        # They are taken first, since a later run replaces them.
        copies = [each for each in (known.copies if known else ()) if each.may_be_of_run(finished_at)]
        try:
            return self._from_log(run, deadline)
        except HttpStatusError as error:
            status = error.status
        if known and (status == 501 or known.config.log_driver in _NO_LOG_DRIVERS):
            raise NoLog(f"its log driver, {known.config.log_driver}, cannot be read")
        is_gone = status in (404, 409) or (status == 500 and self._api.engine == "podman")
        if not is_gone:
            raise HttpStatusError(status, "Check that it lets the agent read containers' logs")
        if known and (data := next(filter(None, (each.result(deadline) for each in copies)), None)):
            return Output(data, known.config.environment)
        raise NoLog(REMOVED)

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
        config = _Config.of(inspection, self._api.engine)
        window = window_of(_seconds(run.started_at), finished_at, exits, next_start(inspection))
        log = EngineLog(
            lambda **query: api.logs(container_id, time_left(deadline), **query), config.is_raw, window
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
        return Output(text.encode(errors="replace"), _Config.of(inspection, self._api.engine).environment)

    def environment(self, run: Run, deadline: float) -> Environment:
        known = self._known.get(run.container_id)
        return known.config.environment if known else []

    def close(self) -> None:
        for known in self._known.copy().values():
            for copy in known.copies:
                copy.close()
