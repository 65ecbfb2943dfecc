"""Follows Docker or Podman. An event triggers an inspection, and a periodic list catches the rest.

An inspection shows only a container's latest run, and may be ahead of the queued events. Then the events go
first, and the runs in between are rebuilt from them.
"""

import contextlib
import dataclasses
import os
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from podcourier.edge.sources.calls.lookups import GRACE_S, Lookups
from podcourier.edge.sources.docker.api import EngineApi, ListRow
from podcourier.edge.sources.docker.events import (
    EXITS,
    REMOVALS,
    Event,
    EventStream,
    ExitCauses,
    before_its_first_run,
    missed_exit,
    missed_start,
    unseen_container,
)
from podcourier.edge.sources.formats.docker_inspect import Inspection
from podcourier.edge.sources.formats.docker_pods import EnginePods, Member
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import Amendment, Reading, Source, SourceError
from podcourier_schemas.health.exits import MACHINE_STOPPED, SIGNAL_CODES

if TYPE_CHECKING:
    from podcourier.edge.sources.output.engine import EngineOutput

_INTERVALS_PER_LIST = 5
_LISTS_PER_INSPECTION = 12
_RECHECK_S = 1.0  # The longest wait for the next list while a container is in doubt.
_REMOVAL_S = 10.0  # Podman cannot inspect a container while it removes it, which follows many exits.
_STOP_EVENT_DELAY = 0.2  # Podman logs a `stop` after the exit that it caused.
_LOST_EXIT_CODE = 255  # Docker gives it to the containers that were running when it last stopped.


class DockerSource(Source):
    def __init__(self, engine: str, socket_path: str, settings: SourceSettings) -> None:
        super().__init__(f"{engine}:{socket_path}", settings)
        self._socket_path = socket_path
        self._api = EngineApi(engine, socket_path, settings.timeout, settings.keep_labels)
        self._lookups = Lookups(self._inspect, settings.timeout)
        self._causes = ExitCauses()
        self._events: EventStream | None = None
        self._listing: dict[str, ListRow] = {}
        self._containers: dict[str, Inspection] = {}
        self._unlisted_since: dict[str, float] = {}
        self._not_found: set[str] = set()  # Those that an earlier list had, and no inspection found.
        self._exited_at: dict[str, float] = {}
        self._inspect_all = True
        self._lists = 0
        self._pods = EnginePods()
        self._problems: dict[str, str] = {}  # Why containers cannot be inspected, at the last `_amend`.
        self._has_read = False
        self._last: Reading | None = None  # Cached until a pod changes.
        self._output: EngineOutput | None = None

    def output_reader(self) -> "EngineOutput":
        from podcourier.edge.sources.output.engine import EngineOutput

        self._output = EngineOutput(self._api)
        self._api.on_inspection = self._output.note_inspection
        return self._output

    def _note_event(self, event: Event) -> None:
        self._causes.note(event)
        if self._output:
            self._output.note_event(event)

    def _was_lost(self, one: Inspection) -> bool:
        """Whether the run began before the engine made its socket, and so was ended by the engine's start."""
        run = one.container
        if run.exit_code != _LOST_EXIT_CODE or run.message or not (run.started_at and run.finished_at):
            return False
        try:
            engine_started_at = datetime.fromtimestamp(os.stat(self._socket_path).st_mtime, UTC)
        except OSError:
            return False
        return run.started_at < engine_started_at <= run.finished_at

    def _inspect(self, container_id: str, timeout: float) -> Inspection | None:
        one = self._api.inspect(container_id, timeout)
        if one is None and container_id in self._not_found:
            raise SourceError(f"container {container_id[:12]} is listed, but its engine cannot find it")
        return one

    def _store(self, container_id: str, one: Inspection) -> None:
        if self._events and self._events.has_earlier_exit(container_id, one.container):
            if container_id in self._containers:
                return  # That exit's event inspects it again.
            one = before_its_first_run(one)
        if self._was_lost(one):
            run = dataclasses.replace(one.container, message=MACHINE_STOPPED)
        else:
            run = self._causes.explain(container_id, one.container)
        known = row if (row := self._listing.get(container_id)) else self._containers.get(container_id)
        self._containers[container_id] = one._replace(container=run, pod=known.pod if known else None)

    def _member(self, container_id: str) -> Member | None:
        one, problem = self._containers.get(container_id), self._problems.get(container_id)
        if one is None and problem and container_id in self._listing:
            one = self._api.sketch_of(self._listing[container_id])
        return Member(one, problem) if one else None

    def _amend(self, container_ids: Iterable[str]) -> Amendment:
        """Bring the pods of these containers up to date, and those that are or were unreadable."""
        recently, before = time.monotonic() - _REMOVAL_S, self._problems
        self._exited_at = {key: at for key, at in self._exited_at.items() if at > recently}
        problems = self._lookups.problems()
        self._problems = {key: why for key, why in problems.items() if key not in self._exited_at}
        pods = self._pods.update({key: self._member(key) for key in (*container_ids, *before, *problems)})
        if pods:
            self._last = None
        return Amendment(pods)

    def _reading(self) -> Reading:
        self._amend([*self._containers, *self._pods.pod_uids])
        if self._last is None:
            warnings = {*self._problems.values(), *(one.warning for one in self._containers.values())} - {""}
            self._last = Reading(dict(self._pods.pods), warnings=tuple(sorted(warnings)))
        return self._last

    def _drop_unlisted(self) -> None:
        """A container stays for a moment while events flow, since the one with its exit may be on its way."""
        now, unlisted = time.monotonic(), self._containers.keys() - self._listing.keys()
        self._unlisted_since = {key: self._unlisted_since.get(key, now) for key in unlisted}
        for container_id, since in self._unlisted_since.items():
            if self._events is None or (now - since > _RECHECK_S and self._events.is_empty()):
                del self._containers[container_id]
        self._not_found.intersection_update(self._listing)
        self._lookups.forget(key for key in self._lookups.failing if key not in self._listing)
        if self._events is None or self._events.is_empty():
            self._causes.keep_only([*self._listing, *self._containers])

    def read(self) -> Reading:
        before, self._listing = self._listing, self._api.containers()
        self._lists += 1
        if self._output:
            self._output.keep_only(set(self._listing))
        self._drop_unlisted()
        for container_id, row in self._listing.items():
            if row.state == "stopping":  # Podman may log no event for a stop.
                self._causes.note(Event("stop", container_id, datetime.now(UTC), {}))
        if self._events is None and self._api.engine == "docker":
            self._recall_kills()
        due = [
            container_id
            for position, container_id in enumerate(sorted(self._listing), self._lists)
            if self._inspect_all
            or container_id not in self._containers
            or container_id in self._lookups.failing
            or container_id in self._not_found
            or position % _LISTS_PER_INSPECTION == 0
            or self._listing[container_id] != before.get(container_id)
        ]
        self._inspect_all = False
        # At the first read there is nothing to show in the meantime, so a failure counts at once.
        self._inspect_listed(due, GRACE_S if self._has_read else 0)
        for container_id in [key for key in self._lookups.failing if self._listing[key].state == "removing"]:
            del self._listing[container_id]
        self._drop_unlisted()
        self._has_read = True
        return self._reading()

    def _inspect_listed(self, container_ids: Iterable[str], grace: float) -> None:
        for container_id, one in self._lookups.fetch(container_ids, grace).items():
            if one:
                self._not_found.discard(container_id)
                self._store(container_id, one)
            else:  # If it has just gone, the next list will say so.
                self._not_found.add(container_id)

    def _read_podman_pod(self, container_id: str) -> list[str]:
        """Only a list says which pod a new container belongs to. Return the ids of that pod's new containers."""
        rows = self._api.containers(id=container_id)
        if (row := rows.get(container_id)) and row.pod:
            rows |= self._api.containers(pod=row.pod.id)
        # A known container keeps its old row, so that the next list still shows that it has changed.
        new = {key: row for key, row in rows.items() if key not in self._containers}
        self._listing |= new
        self._inspect_listed(new, GRACE_S)
        return list(new)

    def _recall_kills(self) -> None:
        """Learn which containers were stopped on request while nobody followed the events."""
        if any(row.state == "exited" for row in self._listing.values()):
            with contextlib.suppress(SourceError):
                for event in self._api.past_kills():
                    self._causes.note(Event.of(event))

    def follow(self, stop: threading.Event) -> Iterator[Amendment]:
        self._lookups.retry()
        if (events := self._events) is None:
            self._events = EventStream(self._api.events(), self._note_event)
            self._inspect_all = True
            return  # The next read catches the changes from before the stream opened.
        list_at = time.monotonic() + self.settings.interval * _INTERVALS_PER_LIST
        while not stop.is_set():
            if self._lookups.failing or self._unlisted_since:
                list_at = min(list_at, time.monotonic() + _RECHECK_S)
            # Events that wait go first, within reason: a list would skip the runs that they describe.
            if (left := list_at - time.monotonic()) <= -self.settings.timeout:
                return
            try:
                event = events.take(max(left, 0))
            except queue.Empty:
                return
            if event is None:
                self._events = None
                raise SourceError("its stream of events ended")
            may_be_stop = event.action in EXITS and event.exit_code in (0, *SIGNAL_CODES)
            if may_be_stop and self._api.engine == "podman":
                age = (datetime.now(UTC) - event.at).total_seconds()
                stop.wait(min(max(_STOP_EVENT_DELAY - age, 0), _STOP_EVENT_DELAY))
            yield from self._handle_event(event)

    def _handle_event(self, event: Event) -> Iterator[Amendment]:
        container_id, fresh, siblings = event.container_id, None, []
        cached = self._containers.get(container_id)
        if event.action in REMOVALS:
            self._containers.pop(container_id, None)
            self._unlisted_since.pop(container_id, None)
            self._lookups.forget([container_id])
        elif cached is None and self._api.engine == "podman":
            siblings = self._read_podman_pod(container_id)
            fresh = self._containers.get(container_id)
        else:
            fresh = self._lookups.fetch([container_id]).get(container_id)
        if event.action == "start" and cached:
            fresh = missed_start(cached, fresh, event) or fresh
        if event.action in EXITS:
            if container_id not in self._lookups.problems():
                self._exited_at[container_id] = time.monotonic()
            if not cached and not fresh:
                cached = unseen_container(event, self._api.engine, self.settings.keep_labels)
            if cached and (ended := missed_exit(cached, fresh, event)):
                self._store(container_id, ended)
                yield self._amend([container_id, *siblings])
                if fresh and (fresh.container.started_at or event.at) > event.at:
                    return  # The events of the runs in between are still to come, and so is that run's.
        if fresh:
            self._store(container_id, fresh)
        yield self._amend([container_id, *siblings])

    def close(self) -> None:
        if self._events:
            self._events.reply.close()
        self._events = None
