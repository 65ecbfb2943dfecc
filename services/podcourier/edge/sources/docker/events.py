"""An engine's events. They alone say why a run ended, and how, if its container was restarted or removed."""

import contextlib
import dataclasses
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from podcourier.edge.pods.runtime.model import RuntimeContainer, State
from podcourier.edge.sources.calls.http_client import HttpReply
from podcourier.edge.sources.calls.replies import parse_reply
from podcourier.edge.sources.formats.docker_inspect import Inspection, parse_inspection, sketch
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
# The signals that ask for a reload, or stand for a fault.
_NOT_A_STOP = ("1", "4", "6", "7", "8", "11", "12")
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


def before_its_first_run(one: Inspection) -> Inspection:
    run = one.container
    attempt = run.attempt if one.kubernetes else 0  # A kubelet's container runs only once.
    created = RuntimeContainer(
        run.id, run.name, State.CREATED, attempt, run.image, run.image_id, run.created_at
    )
    return one._replace(container=created)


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
    if run.state is State.EXITED or _started_after(cached, event) or event.exit_code is None:
        return None
    if fresh and not _started_after(fresh, event):
        now = fresh.container
        if now.state is not State.RUNNING or now.started_at == run.started_at:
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
    """Queues the engine's events from a thread, so that none is missed during a list."""

    def __init__(self, reply: HttpReply, note: Callable[[Event], None]) -> None:
        """`note` gets each event at once, on that thread."""
        self.reply, self._note = reply, note
        self._queue: queue.Queue[Event | None] = queue.Queue()
        self._exits: dict[str, list[datetime]] = {}  # The times of the queued exits, by container.
        self._exits_lock = threading.Lock()
        threading.Thread(target=self._read_events, name="events", daemon=True).start()

    def is_empty(self) -> bool:
        return self._queue.empty()

    def take(self, timeout: float) -> Event | None:
        """Returns None at the end of the stream. Raises queue.Empty if no event comes in time."""
        event = self._queue.get(timeout=timeout)
        if event and event.action in EXITS:
            with self._exits_lock:
                if later := self._exits.pop(event.container_id)[1:]:
                    self._exits[event.container_id] = later
        return event

    def has_earlier_exit(self, container_id: str, run: RuntimeContainer) -> bool:
        """Whether the exit of a run before this one is still in the queue."""
        began = run.started_at or EPOCH
        if run.state is State.EXITED:  # Podman may date a short run's start after its end.
            began = min(began, run.finished_at or began)
        with self._exits_lock:
            return any(at + _EVENT_DELAY < began for at in self._exits.get(container_id, ()))

    def _put(self, event: Event) -> None:
        if event.action in EXITS:
            with self._exits_lock:
                self._exits.setdefault(event.container_id, []).append(event.at)
        self._queue.put(event)

    def _read_events(self) -> None:
        try:
            with contextlib.suppress(SourceError):
                for line in self.reply.lines(timeout=None):
                    event = Event.of(parse_reply(line))
                    self._note(event)  # At once: a list may show the exit before its events' turn.
                    if event.action in EXITS + REMOVALS + _CHANGES and self._queue.qsize() < PODS_PER_NODE:
                        self._put(event)
        finally:
            self._queue.put(None)
