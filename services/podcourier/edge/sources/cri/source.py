"""Polls a CRI runtime. Each poll lists all, and fetches the statuses that changed."""

import contextlib
import dataclasses
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import grpc  # type: ignore[import-untyped]

from podcourier.edge.pods.runtime.model import RuntimeContainer
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.calls.lookups import GRACE_S, Lookups
from podcourier.edge.sources.cri.client import CriClient, ErrorStatus
from podcourier.edge.sources.cri.pods import Sandbox, container_of, cri_pod, sandbox_of
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import TOO_MANY_PODS, Amendment, Reading, Source, SourceError
from podcourier_schemas.limits import PODS_PER_NODE

if TYPE_CHECKING:
    from podcourier.edge.sources.output.reader import OutputReader


class _Listed(NamedTuple):
    """A sandbox or a container in one state. Its status does not change until the state does."""

    id: str
    state: int
    name: str
    is_sandbox: bool


class CriSource(Source):
    sees_static_pods = True

    def __init__(self, socket_path: str, settings: SourceSettings) -> None:
        super().__init__(f"cri:{socket_path}", settings)
        self._socket_path = socket_path
        self._client = CriClient(socket_path, settings.timeout)
        self._runtime_name = ""
        self._is_connected = False
        self._statuses: dict[_Listed, Sandbox | RuntimeContainer] = {}
        self._lookups = Lookups(self._status, settings.timeout)
        self._last: Reading | None = None

    def read(self) -> Reading:
        try:
            if not self._is_connected:
                self._runtime_name, self._is_connected = self._client.runtime_name(), True
            return self._read()
        except SourceError:
            self.close()
            raise

    def follow(self, stop: threading.Event) -> Iterable[Amendment]:
        self._lookups.retry()
        return super().follow(stop)

    def _read(self) -> Reading:
        sandboxes = {row.id: row for row in self._client.call("ListPodSandbox").items}
        containers = self._client.call("ListContainers").containers
        uids = {row.id: row.metadata.uid or row.id for row in sandboxes.values()}
        listed = {
            _Listed(row.id, row.state, row.metadata.name, True): uids[row.id] for row in sandboxes.values()
        }
        for row in containers:
            if uid := uids.get(row.pod_sandbox_id):
                listed[_Listed(row.id, row.state, row.metadata.name, False)] = uid
        if self._last and not self._lookups.failing and listed.keys() == self._statuses.keys():
            return self._last
        if len(set(uids.values())) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)

        self._lookups.forget(key for key in self._lookups.failing if key not in listed)
        # At the first read there is nothing to show in the meantime, so a failure counts at once.
        fetched = self._lookups.fetch(
            (key for key in listed if key not in self._statuses), GRACE_S if self._last else 0
        )
        self._statuses = {
            key: status for key, status in (self._statuses | fetched).items() if status and key in listed
        }
        pods, problems = self._readable_pods(listed), self._lookups.problems()
        for key, problem in problems.items():
            rows = [sandbox_of(row) for row in sandboxes.values() if uids[row.id] == listed[key]]
            pods[listed[key]] = dataclasses.replace(cri_pod(rows, ()), runtime=None, unreadable=problem)
        self._last = Reading(pods, warnings=tuple(sorted(problems.values())))
        return self._last

    def _readable_pods(self, listed: dict[_Listed, str]) -> dict[str, SeenPod]:
        """A pod that lacks a status stays as it was, since it would seem to have lost a container."""
        sandboxes_of: dict[str, list[Sandbox]] = defaultdict(list)
        containers_of: dict[str, list[RuntimeContainer]] = defaultdict(list)
        for key, status in self._statuses.items():
            if isinstance(status, Sandbox):
                sandboxes_of[listed[key]].append(status)
            else:
                containers_of[listed[key]].append(status)
        incomplete, before = (
            {listed[key] for key in self._lookups.failing},
            self._last.pods if self._last else {},
        )
        pods = {
            uid: cri_pod(each, containers_of[uid])
            for uid, each in sandboxes_of.items()
            if uid not in incomplete
        }
        return pods | {uid: before[uid] for uid in incomplete if uid in before}

    def _status(self, key: _Listed, timeout: float) -> Sandbox | RuntimeContainer | None:
        try:
            if key.is_sandbox:
                return sandbox_of(
                    self._client.call("PodSandboxStatus", timeout, pod_sandbox_id=key.id).status
                )
            status = self._client.call("ContainerStatus", timeout, container_id=key.id).status
        except SourceError as error:
            if isinstance(error, ErrorStatus) and error.code is grpc.StatusCode.NOT_FOUND:
                return None
            raise SourceError(
                f"the runtime gives no status for {key.name} ({key.id[:12]}). See its log"
            ) from None
        return container_of(status, self._runtime_name)

    def output_reader(self) -> "OutputReader":
        from podcourier.edge.sources.output.cri_files import CriFiles

        return CriFiles(self._verbose_status)

    def _verbose_status(self, container_id: str, timeout: float) -> Any:
        """It has a client of its own, since the source's thread may close the other at any time."""
        with contextlib.closing(CriClient(self._socket_path, timeout)) as client:
            client.runtime_name()
            try:
                return client.call("ContainerStatus", container_id=container_id, verbose=True)
            except ErrorStatus as failure:
                if failure.code is grpc.StatusCode.NOT_FOUND:
                    return None
                raise

    def close(self) -> None:
        self._client.close()
        self._is_connected = False
