"""Finds the runs whose logs are wanted, in each pod's successive records. No I/O."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from podcourier.edge.pods.runtime.model import RuntimeContainer, State
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.output.reader import REMOVED, Run
from podcourier_schemas.columns import init_and_app_statuses, kubectl_columns, state_of
from podcourier_schemas.health import pod_health
from podcourier_schemas.health.crashes import Crash, Memory, new_crashes
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import format_time, parse_time


class CrashedRun(NamedTuple):
    name: str  # Its `Crash.run`.
    run: Run
    why_missing: str | None = None


def _crashes(memory: Memory, record: Json) -> tuple[list[Crash], Memory]:
    status, pod = record["Status"], record.get("Pod")
    return new_crashes(memory, status, pod_health(status, pod, kubectl_columns(status, pod).ready).traits)


def _exact(text: str | None, exact: datetime | None) -> datetime | None:
    """A status has whole seconds, in which Docker can run a container three times."""
    return exact if exact and format_time(exact) == text else parse_time(text or "")


def _container_status(record: Json, name: str) -> Json:
    statuses = init_and_app_statuses(record.get("Status") or {})
    return next((each for each in statuses if each.get("name") == name), {})


def _crashed_run(crash: Crash, record: Json, before: Json, now: list[RuntimeContainer]) -> CrashedRun:
    ended = crash.ended or {}
    instance = ended.get("containerID") or _container_status(record, crash.container).get("containerID") or ""
    run = Run(record.get("Namespace") or "", record["Name"], crash.container, str(instance))
    latest = next((each for each in now if each.id == instance), None)
    if ended.get("reason") == "StartError":
        return CrashedRun(crash.run, run, "it never started")
    if not instance:
        return CrashedRun(crash.run, run, "its source gave no container id")
    if ended:
        started_at = _exact(ended.get("startedAt"), latest.started_at if latest else None)
        if latest and latest.state is State.RUNNING:  # Its start is the next run's.
            started_at = parse_time(ended.get("startedAt") or "")
        finished_at = _exact(ended.get("finishedAt"), latest.finished_at if latest else None)
        return CrashedRun(crash.run, run._replace(started_at=started_at, finished_at=finished_at))
    # Only the restart count shows it. An engine still tells when the last run ended, and its log has that run.
    if not latest or not latest.finished_at or (latest.state is State.EXITED and crash.exit_code is None):
        return CrashedRun(crash.run, run, "that run was replaced before it was seen")
    last_seen = state_of(_container_status(before, crash.container), "running") or {}
    started_at = (
        latest.started_at if latest.state is State.EXITED else parse_time(last_seen.get("startedAt") or "")
    )
    return CrashedRun(crash.run, run._replace(started_at=started_at, finished_at=latest.finished_at))


class CrashedRuns:
    def __init__(self, known: Mapping[str, Json], logged: Collection[tuple[str, str, str]]) -> None:
        """`known` are the previous run's records, and `logged` the crashes whose logs it recorded."""
        self._known, self._logged = dict(known), logged
        self._followed: dict[str, tuple[Json, Memory]] = {}

    def is_new(self, record: Json) -> bool:
        followed = self._followed.get(record["UID"])
        return followed is None or followed[0] is not record

    def follow(self, record: Json, views: list[SeenPod]) -> list[CrashedRun]:
        """Returns the crashes that this record adds. `views` are the pod as its sources show it."""
        uid = record["UID"]
        crashes: list[Crash] = []
        before, memory = self._followed.get(uid, ({}, {}))
        if known := self._known.pop(uid, None):  # The agent may have stopped between a status and its log.
            before, (crashes, memory) = known, _crashes({}, known)
        added, memory = _crashes(memory, record)
        self._followed[uid] = record, memory
        instances = [each for view in views if view.runtime for each in view.runtime.containers]
        return [
            _crashed_run(crash, record, before, instances)
            for crash in crashes + added
            if (uid, crash.container, crash.run) not in self._logged
        ]

    def forget(self, uid: str) -> list[CrashedRun]:
        """For a pod that is gone. Returns the crashes in it that the previous run left unread."""
        unread = self.follow(self._known[uid], []) if uid in self._known else []
        self._followed.pop(uid, None)
        return [each._replace(why_missing=REMOVED) for each in unread]
