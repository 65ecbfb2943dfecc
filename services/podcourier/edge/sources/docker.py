"""The `docker` and `podman` sources. An event triggers an inspection, and a periodic list catches the rest."""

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
from podcourier.edge.sources.formats.docker_inspect import Inspection, engine_pod, parse_inspection
from podcourier.edge.sources.http_client import HttpClient, HttpReply, HttpStatusError
from podcourier.edge.sources.replies import parse_reply
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import TOO_MANY_PODS, Reading, Source, SourceError, field
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.records import BadRecord
from podcourier_schemas.times import EPOCH

PODMAN_HEADER = "Libpod-Api-Version"
# The paths have no API version, so each engine uses its own and none refuses ours as too old or too new.
_LIST = "/containers/json?all=1"
_LIBPOD_LIST = "/v4.0.0/libpod/containers/json?all=1"
_EVENTS = "/events?" + urlencode({"filters": '{"type":["container"]}'})
_EXITS = ("die", "died")
_REMOVALS = ("destroy", "remove")
_CHANGES = ("create", "start", "restart", "stop", "pause", "unpause", "rename", "update", "health_status")
_INTERVALS_PER_LIST = 5
_LISTS_PER_INSPECTION = 12
_NOT_AN_ENGINE = "its answer is not a list of containers. Check that this is Docker's or Podman's socket"


class ListRow(NamedTuple):
    summary: tuple[str, ...]
    """A change here triggers an inspection. Otherwise there is one every _LISTS_PER_INSPECTION lists."""
    pod_id: str = ""
    pod_name: str = ""
    is_infra: bool = False


def parse_list_row(row: Any) -> ListRow:
    summary = (field(row, "State", str), field(row, "Status", str), str(field(row, "StartedAt", int)))
    return ListRow(summary, field(row, "Pod", str), field(row, "PodName", str), field(row, "IsInfra", bool))


def group_into_pods(containers: dict[str, Inspection], listing: dict[str, ListRow]) -> dict[str, SeenPod]:
    """The containers of a Podman pod make one pod. Any other container is a pod of its own."""
    members: dict[tuple[str, str], list[Inspection]] = defaultdict(list)
    infras = {}
    for container_id, one in containers.items():
        row = listing.get(container_id) or ListRow(())
        key = (row.pod_id, row.pod_name or row.pod_id[:12]) if row.pod_id else (one.id, one.container.name)
        if row.is_infra:
            infras[key] = one
        members[key] += [] if row.is_infra else [one]
    return {key[0]: engine_pod(*key, group, infras.get(key)) for key, group in members.items()}


def missed_exit(cached: Inspection, fresh: Inspection | None, event: Any) -> Inspection | None:
    """Rebuilds an exit from its `die` event, if the container was restarted or removed before we saw it."""
    run = cached.container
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
    return dataclasses.replace(cached, container=ended)


class _EventStream:
    """Queues the engine's events from a thread, so that none is missed during a list. None marks the end."""

    def __init__(self, reply: HttpReply) -> None:
        self.reply = reply
        self.queued: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=self._read_events, name="events", daemon=True).start()

    def _read_events(self) -> None:
        with contextlib.suppress(SourceError):
            for line in self.reply.lines(timeout=None):
                event = parse_reply(line)
                if _action(event) in _EXITS + _REMOVALS + _CHANGES and self.queued.qsize() < PODS_PER_NODE:
                    self.queued.put(event)
        self.queued.put(None)


def _action(event: Any) -> str:
    return str(field(event, "Action", str) or field(event, "status", str)).partition(":")[0]


class DockerSource(Source):
    def __init__(self, engine: str, socket_path: str, settings: SourceSettings) -> None:
        super().__init__(f"{engine}:{socket_path}", settings)
        self._client = HttpClient(socket_path, settings.timeout)
        self._engine = engine
        self._events: _EventStream | None = None
        self._listing: dict[str, ListRow] = {}
        self._containers: dict[str, Inspection] = {}
        self._unreadable: dict[str, str] = {}
        self._lists = 0
        self._last: tuple[object, Reading] | None = None

    def _list(self) -> dict[str, ListRow]:
        reply = self._client.open(_LIBPOD_LIST if self._engine == "podman" else _LIST)
        if self._engine != "podman" and PODMAN_HEADER in reply.headers:  # Podman is serving Docker's socket.
            reply.close()
            self._engine = "podman"
            return self._list()
        rows = parse_reply(reply.body())
        if not isinstance(rows, list) or not all(field(row, "Id", str) for row in rows):
            raise SourceError(_NOT_AN_ENGINE)
        if len(rows) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)
        return {row["Id"]: parse_list_row(row) for row in rows}

    def _inspect(self, container_id: str) -> Inspection | None:
        """Returns None if the container is gone, or cannot be inspected."""
        self._unreadable.pop(container_id, None)
        try:
            body = self._client.get(f"/containers/{quote(container_id, safe='', errors='replace')}/json")
            return parse_inspection(parse_reply(body), self._engine, self.settings.keep_labels)
        except (SourceError, BadRecord) as error:
            if not isinstance(error, HttpStatusError) or error.status != 404:
                self._unreadable[container_id] = f"container {container_id[:12]} cannot be inspected: {error}"
        return None

    def _reading(self) -> Reading:
        membership = {container_id: row[1:] for container_id, row in self._listing.items()}
        state = dict(self._containers), dict(self._unreadable), membership
        if self._last is None or self._last[0] != state:
            problems = tuple(sorted({*self._unreadable.values()}))
            pods = group_into_pods(self._containers, self._listing)
            for unread in (self._unreadable.keys() - self._containers.keys()) & self._listing.keys():
                pods.pop(self._listing[unread].pod_id, None)  # Its pod would seem to have lost a container.
            self._last = state, Reading(pods, problems)
        return self._last[1]

    def read(self) -> Reading:
        listing = self._list()
        self._lists += 1
        self._unreadable = {key: problem for key, problem in self._unreadable.items() if key in listing}
        self._containers = {key: one for key, one in self._containers.items() if key in listing}
        due = [
            container_id
            for position, container_id in enumerate(sorted(listing), self._lists)
            if container_id not in self._containers
            or position % _LISTS_PER_INSPECTION == 0
            or listing[container_id] != self._listing.get(container_id)
        ]
        self._inspect_all([*(each for each in due if each not in self._unreadable), *self._unreadable])
        self._listing, self._containers = listing, dict(sorted(self._containers.items()))
        return self._reading()

    def _inspect_all(self, container_ids: list[str]) -> None:
        """Stops after two time-outs, to keep the read short. The rest wait for the next list."""
        failed_s = 0.0
        for container_id in container_ids:
            started = time.monotonic()
            if failed_s > 1.5 * self.settings.timeout:
                self._unreadable.setdefault(container_id, "the engine is too slow to inspect every container")
            elif one := self._inspect(container_id):  # If it has just gone, the next list will say so.
                self._containers[container_id] = one
            else:
                failed_s += time.monotonic() - started

    def follow(self, stop: threading.Event) -> Iterator[Reading]:
        if self._events is None:
            self._events = _EventStream(self._client.open(_EVENTS))
            self._listing = {}
            return  # The next read inspects everything, to catch changes from before the stream opened.
        list_at = time.monotonic() + self.settings.interval * _INTERVALS_PER_LIST
        while not stop.is_set() and (left := list_at - time.monotonic()) > 0:
            try:
                event = self._events.queued.get(timeout=left)
            except queue.Empty:
                return
            if event is None:
                self._events = None
                raise SourceError("its stream of events ended")
            yield from self._handle_event(event)

    def _handle_event(self, event: Any) -> Iterator[Reading]:
        container_id = field(event, "Actor.ID", str) or field(event, "id", str)
        cached = self._containers.get(container_id)
        if _action(event) in _REMOVALS:
            self._containers.pop(container_id, None)
            self._unreadable.pop(container_id, None)
        elif cached is None and self._engine == "podman":
            self.read()  # Only the list says which pod it belongs to.
        else:
            fresh = self._inspect(container_id)
            if cached and _action(event) in _EXITS and (ended := missed_exit(cached, fresh, event)):
                self._containers[container_id] = ended
                yield self._reading()
            if fresh:
                self._containers[container_id] = fresh
        yield self._reading()

    def close(self) -> None:
        if self._events:
            self._events.reply.close()
        self._events = None
