"""The `docker` and `podman` sources. Events say what to inspect, and a periodic list stands behind them."""

import contextlib
import dataclasses
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from podcourier.edge.pods.runtime.model import State
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.formats.docker_inspect import Inspected, engine_pod, inspected
from podcourier.edge.sources.http_client import Endpoint, Refused, Reply
from podcourier.edge.sources.replies import parse_reply
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import TOO_MANY_PODS, Reading, Source, SourceError, field
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.records import BadRecord
from podcourier_schemas.times import EPOCH

PODMAN_HEADER = "Libpod-Api-Version"
# With no version in its path, an engine answers in its own, and none is then too old or too new.
_LIST = "/containers/json?all=1"
_LIBPOD_LIST = "/v4.0.0/libpod/containers/json?all=1"
_EVENTS = "/events?" + urlencode({"filters": '{"type":["container"]}'})
_DEATHS = ("die", "died")
_REMOVALS = ("destroy", "remove")
_CHANGES = ("create", "start", "restart", "stop", "pause", "unpause", "rename", "update", "health_status")
_INTERVALS_PER_LIST = 5
_LISTS_PER_INSPECTION = 12
_NOT_AN_ENGINE = "its answer is not a list of containers. Check that this is Docker's or Podman's socket"


class Listed(NamedTuple):
    summary: tuple[str, ...]
    """While this stays the same, the container is inspected only now and then."""
    pod_id: str = ""
    pod_name: str = ""
    is_infra: bool = False


def listed(row: Any) -> Listed:
    summary = (field(row, "State", str), field(row, "Status", str), str(field(row, "StartedAt", int)))
    return Listed(summary, field(row, "Pod", str), field(row, "PodName", str), field(row, "IsInfra", bool))


def grouped(containers: dict[str, Inspected], listing: dict[str, Listed]) -> dict[str, SeenPod]:
    """A Podman pod is one pod, and so is each container outside one."""
    members: dict[tuple[str, str], list[Inspected]] = defaultdict(list)
    infras = {}
    for container_id, one in containers.items():
        place = listing.get(container_id) or Listed(())
        key = (
            (place.pod_id, place.pod_name or place.pod_id[:12])
            if place.pod_id
            else (one.id, one.container.name)
        )
        if place.is_infra:
            infras[key] = one
        members[key] += [] if place.is_infra else [one]
    return {key[0]: engine_pod(*key, group, infras.get(key)) for key, group in members.items()}


def missed_exit(held: Inspected, fresh: Inspected | None, event: Any) -> Inspected | None:
    """The container as it was at a `die` event, if it was restarted or removed before it could be inspected."""
    run = held.container
    died_at = EPOCH + timedelta(microseconds=min(abs(field(event, "timeNano", int)), 2**63) // 1000)
    attributes = field(event, "Actor.Attributes", dict)
    code = field(attributes, "exitCode", str) or field(attributes, "containerExitCode", str)
    runs_again = (
        fresh and fresh.container.state is State.RUNNING and fresh.container.started_at != run.started_at
    )
    if run.state is State.EXITED or (run.started_at or EPOCH) > died_at or (fresh and not runs_again):
        return None
    if not code.isdecimal() or len(code) > 3:
        return None
    restarting = fresh is not None and fresh.container.attempt > run.attempt
    ended = dataclasses.replace(
        run, state=State.EXITED, exit_code=int(code), finished_at=died_at, restarting=restarting
    )
    return dataclasses.replace(held, container=ended)


class _Events:
    """The engine's event stream, which stays open across lists. None marks its end."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.waiting: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=self._pump, name="events", daemon=True).start()

    def _pump(self) -> None:
        with contextlib.suppress(SourceError):
            for line in self.reply.lines(lasting=None):
                event = parse_reply(line)
                if _action(event) in _DEATHS + _REMOVALS + _CHANGES and self.waiting.qsize() < PODS_PER_NODE:
                    self.waiting.put(event)
        self.waiting.put(None)


def _action(event: Any) -> str:
    return str(field(event, "Action", str) or field(event, "status", str)).partition(":")[0]


class EngineSource(Source):
    def __init__(self, engine: str, socket_path: str, settings: SourceSettings) -> None:
        super().__init__(f"{engine}:{socket_path}", settings)
        self._endpoint = Endpoint(socket_path, settings.timeout)
        self._engine = engine
        self._events: _Events | None = None
        self._listing: dict[str, Listed] = {}
        self._containers: dict[str, Inspected] = {}
        self._unreadable: dict[str, str] = {}
        self._lists = 0
        self._last: tuple[object, Reading] | None = None

    def _list(self) -> dict[str, Listed]:
        reply = self._endpoint.open(_LIBPOD_LIST if self._engine == "podman" else _LIST)
        if self._engine != "podman" and PODMAN_HEADER in reply.headers:  # Podman, on Docker's socket.
            reply.close()
            self._engine = "podman"
            return self._list()
        rows = parse_reply(reply.body())
        if not isinstance(rows, list) or not all(field(row, "Id", str) for row in rows):
            raise SourceError(_NOT_AN_ENGINE)
        if len(rows) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)
        return {row["Id"]: listed(row) for row in rows}

    def _inspect(self, container_id: str) -> Inspected | None:
        """None if it is gone, or cannot be inspected."""
        self._unreadable.pop(container_id, None)
        try:
            body = self._endpoint.get(f"/containers/{quote(container_id, safe='', errors='replace')}/json")
            return inspected(parse_reply(body), self._engine, self.settings.keep_labels)
        except (SourceError, BadRecord) as error:
            if not isinstance(error, Refused) or error.status != 404:
                self._unreadable[container_id] = f"container {container_id[:12]} cannot be inspected: {error}"
        return None

    def _reading(self) -> Reading:
        places = {container_id: place[1:] for container_id, place in self._listing.items()}
        state = dict(self._containers), dict(self._unreadable), places
        if self._last is None or self._last[0] != state:
            problems = tuple(sorted({*self._unreadable.values()}))
            pods = grouped(self._containers, self._listing)
            for unseen in (self._unreadable.keys() - self._containers.keys()) & self._listing.keys():
                pods.pop(self._listing[unseen].pod_id, None)  # Without that member it would seem smaller.
            self._last = state, Reading(pods, problems)
        return self._last[1]

    def read(self) -> Reading:
        listing = self._list()
        self._lists += 1
        self._unreadable = {key: problem for key, problem in self._unreadable.items() if key in listing}
        self._containers = {key: one for key, one in self._containers.items() if key in listing}
        due = [
            container_id
            for turn, container_id in enumerate(sorted(listing), self._lists)
            if container_id not in self._containers
            or turn % _LISTS_PER_INSPECTION == 0
            or listing[container_id] != self._listing.get(container_id)
        ]
        self._inspect_all([*(each for each in due if each not in self._unreadable), *self._unreadable])
        self._listing, self._containers = listing, dict(sorted(self._containers.items()))
        return self._reading()

    def _inspect_all(self, container_ids: list[str]) -> None:
        """Each one that hangs costs a time-out, so after two the rest wait for the next list."""
        wasted = 0.0
        for container_id in container_ids:
            started = time.monotonic()
            if wasted > 1.5 * self.settings.timeout:
                self._unreadable.setdefault(container_id, "the engine is too slow to inspect every container")
            elif one := self._inspect(container_id):  # If it has just gone, the next list will say so.
                self._containers[container_id] = one
            else:
                wasted += time.monotonic() - started

    def follow(self, stop: threading.Event) -> Iterator[Reading]:
        if self._events is None:
            self._events = _Events(self._endpoint.open(_EVENTS))
            self._listing = {}
            return  # Inspect all again, for what happened before the stream was open.
        list_at = time.monotonic() + self.settings.interval * _INTERVALS_PER_LIST
        while not stop.is_set() and (left := list_at - time.monotonic()) > 0:
            try:
                event = self._events.waiting.get(timeout=left)
            except queue.Empty:
                return
            if event is None:
                self._events = None
                raise SourceError("its stream of events ended")
            yield from self._after(event)

    def _after(self, event: Any) -> Iterator[Reading]:
        container_id = field(event, "Actor.ID", str) or field(event, "id", str)
        held = self._containers.get(container_id)
        if _action(event) in _REMOVALS:
            self._containers.pop(container_id, None)
            self._unreadable.pop(container_id, None)
        elif held is None and self._engine == "podman":
            self.read()  # Only the list says which pod it belongs to.
        else:
            fresh = self._inspect(container_id)
            if held and _action(event) in _DEATHS and (ended := missed_exit(held, fresh, event)):
                self._containers[container_id] = ended
                yield self._reading()
            if fresh:
                self._containers[container_id] = fresh
        yield self._reading()

    def close(self) -> None:
        if self._events:
            self._events.reply.close()
        self._events = None
