"""An engine's events. They alone say why a run ended, and how, if its container was restarted or removed."""

import contextlib
import dataclasses
import queue
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from podcourier.edge.pods.runtime.model import RuntimeContainer, State
from podcourier.edge.sources.formats.docker_inspect import Inspection, parse_inspection, sketch
from podcourier.edge.sources.http_client import HttpReply
from podcourier.edge.sources.replies import parse_reply
from podcourier.edge.sources.source import SourceError, field
from podcourier_schemas.health.exits import OOM_KILLED, STOPPED_ON_REQUEST
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.times import EPOCH

EXITS = ("die", "died")
REMOVALS = ("destroy", "remove")
_CHANGES = ("create", "start", "restart", "stop", "pause", "unpause", "rename", "update", "health_status")
# How long after a run's end each of its causes may be dated. Podman's restart policy also logs a `restart`.
_CAUSES = {"kill": 1.0, "stop": 5.0, "restart": 0.0, "oom": 1.0}
_LONGEST_STOP_S = 120.0
_EVENT_DELAY = timedelta(seconds=0.25)  # A very short run may end before its start is logged.
_CAUSES_KEPT = 6
_NOT_A_STOP = (
    "1",
    "4",
    "6",
    "7",
    "8",
    "11",
    "12",
)  # The signals that ask for a reload, or stand for a fault.
_NOT_LABELS = ("name", "image", "exitCode", "containerExitCode", "podId", "execDuration")


class Event(NamedTuple):
    action: str
    container_id: str
    at: datetime
    attributes: dict[str, Any]

    @classmethod
    def of(cls, event: Any) -> Self:
        return cls(
            str(field(event, "Action", str) or field(event, "status", str)).partition(":")[0],
            field(event, "Actor.ID", str) or field(event, "id", str),
            EPOCH + timedelta(microseconds=min(abs(field(event, "timeNano", int)), 2**63) // 1000),
            field(event, "Actor.Attributes", dict),
        )

    @property
    def exit_code(self) -> int | None:
        code = field(self.attributes, "exitCode", str) or field(self.attributes, "containerExitCode", str)
        return int(code) if code.isdecimal() and len(code) <= 3 else None


class ExitCauses:
    """The requests to stop each container, and its kills for memory. The events' thread adds to it."""

    def __init__(self) -> None:
        self._events: dict[str, tuple[tuple[str, datetime], ...]] = {}

    def note(self, event: Event) -> None:
        is_request = event.action != "restart" or "podId" in event.attributes  # Docker logs it afterwards.
        if event.action in _CAUSES and is_request and event.attributes.get("signal") not in _NOT_A_STOP:
            earlier = self._events.get(event.container_id, ())
            self._events[event.container_id] = (*earlier[-_CAUSES_KEPT:], (event.action, event.at))

    def keep_only(self, container_ids: Iterable[str]) -> None:
        for gone in self._events.copy().keys() - container_ids:
            del self._events[gone]

    def explain(self, container_id: str, run: RuntimeContainer) -> RuntimeContainer:
        if run.state is not State.EXITED or run.finished_at is None or run.reason or run.message:
            return run
        causes = {
            action
            for action, at in self._events.get(container_id, ())
            if at >= (run.started_at or EPOCH)
            and -_LONGEST_STOP_S <= (at - run.finished_at).total_seconds() <= _CAUSES[action]
        }
        if causes - {"oom"} and not run.restarting:
            return dataclasses.replace(run, message=STOPPED_ON_REQUEST)
        return dataclasses.replace(run, reason=OOM_KILLED) if "oom" in causes and run.exit_code else run


def _started_after(one: Inspection | None, event: Event) -> bool:
    return one is not None and (one.container.started_at or EPOCH) > event.at


def missed_start(cached: Inspection, fresh: Inspection | None, event: Event) -> Inspection | None:
    """Rebuilds a run from its `start` event, if a later one has begun. A restart count stands for the rest."""
    run = cached.container
    if not fresh or not _started_after(fresh, event):
        return None
    had_ended = run.state is State.EXITED and (run.finished_at or event.at) <= event.at - _EVENT_DELAY
    if run.state is not State.CREATED and not (had_ended and fresh.container.attempt == run.attempt):
        return None
    return cached._replace(
        container=dataclasses.replace(run, state=State.RUNNING, started_at=event.at, reason="")
    )


def missed_exit(cached: Inspection, fresh: Inspection | None, event: Event) -> Inspection | None:
    """Rebuilds an exit from its `die` event, if the container was restarted or removed before we saw it."""
    run = cached.container
    runs_again = (
        fresh and fresh.container.state is State.RUNNING and fresh.container.started_at != run.started_at
    )
    runs_again = runs_again or _started_after(fresh, event)
    if run.state is State.EXITED or (run.started_at or EPOCH) > event.at or (fresh and not runs_again):
        return None
    if event.exit_code is None:
        return None
    restarting = None if cached.kubernetes else fresh is not None and fresh.container.attempt > run.attempt
    ended = dataclasses.replace(
        run,
        state=State.EXITED,
        exit_code=event.exit_code,
        finished_at=event.at,
        message="",
        restarting=restarting,
    )
    return cached._replace(container=ended)


def unseen_container(event: Event, engine: str, keep_labels: Sequence[str]) -> Inspection | None:
    """A container that failed and was removed before it could be inspected, as its `die` event describes it."""
    name, image = (field(event.attributes, key, str) for key in ("name", "image"))
    if not name or not event.exit_code or event.attributes.get("podId"):
        return None
    labels = {key: value for key, value in event.attributes.items() if key not in _NOT_LABELS}
    container = parse_inspection(sketch(event.container_id, name, image, labels), engine, keep_labels)
    return None if container.kubernetes else container


class EventStream:
    """Queues the engine's events from a thread, so that none is missed during a list. None marks the end."""

    def __init__(self, reply: HttpReply, causes: ExitCauses) -> None:
        self.reply, self._causes = reply, causes
        self.queued: queue.Queue[Event | None] = queue.Queue()
        threading.Thread(target=self._read_events, name="events", daemon=True).start()

    def _read_events(self) -> None:
        try:
            with contextlib.suppress(SourceError):
                for line in self.reply.lines(timeout=None):
                    event = Event.of(parse_reply(line))
                    self._causes.note(event)  # At once: a list may show the exit before its events' turn.
                    if event.action in EXITS + REMOVALS + _CHANGES and self.queued.qsize() < PODS_PER_NODE:
                        self.queued.put(event)
        finally:
            self.queued.put(None)
