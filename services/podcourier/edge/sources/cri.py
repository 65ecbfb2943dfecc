"""The `cri` source: containerd or CRI-O. Each poll lists all, and fetches the statuses that changed."""

import contextlib
import dataclasses
import os
import socket
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

# grpc reads these as it loads. It would write its own errors to stderr, and its fork handlers
# would pause our calls whenever a kubeconfig's credential plugin is started.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc  # type: ignore[import-untyped]
from cri_api.v1 import api_pb2 as api
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from podcourier.edge.pods.runtime.containers import non_empty
from podcourier.edge.pods.runtime.errors import redact_error
from podcourier.edge.pods.runtime.model import RuntimeContainer, RuntimePod, State
from podcourier.edge.pods.seen_pod import SeenPod, is_static
from podcourier.edge.sources.http_client import connection_error, unix_connection
from podcourier.edge.sources.lookups import GRACE_S, Lookups
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import (
    SOURCE_BYTES,
    TOO_LARGE,
    TOO_MANY_PODS,
    Reading,
    Source,
    SourceError,
)
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.times import EPOCH

if TYPE_CHECKING:
    from podcourier.edge.sources.output.reader import OutputReader

_STATES = {
    api.CONTAINER_CREATED: State.CREATED,
    api.CONTAINER_RUNNING: State.RUNNING,
    api.CONTAINER_EXITED: State.EXITED,
}
_VERSIONS = ("v1", "v1alpha2")  # Their messages are the same. containerd before 1.6 has only v1alpha2.
_NO_CRI = "it does not serve the CRI. If this is Docker's containerd, use --source docker"
_NOT_GRPC = "it does not answer as a CRI runtime. Check the socket, and the runtime's log"
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", SOURCE_BYTES),
    ("grpc.default_authority", "localhost"),  # Some servers refuse a socket's path as the :authority.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A new channel must not inherit an old one's reconnect backoff.
)


class Sandbox(NamedTuple):
    attempt: int
    created_at: datetime | None
    ready: bool
    ips: tuple[str, ...]
    uid: str
    namespace: str
    name: str
    labels: dict[str, str]
    is_static: bool


def _time(nanoseconds: int) -> datetime | None:
    return EPOCH + timedelta(microseconds=nanoseconds // 1000) if nanoseconds > 0 else None


def sandbox_of(status: Any) -> Sandbox:
    """Converts the CRI's PodSandboxStatus, or a PodSandbox of its list, which has no addresses."""
    network: Any = getattr(status, "network", None) or api.PodSandboxNetworkStatus()
    ips = (network.ip, *(extra.ip for extra in network.additional_ips))
    return Sandbox(
        attempt=status.metadata.attempt,
        created_at=_time(status.created_at),
        ready=status.state == api.SANDBOX_READY,
        ips=tuple(filter(None, ips)),
        uid=status.metadata.uid or status.id,
        namespace=status.metadata.namespace or DEFAULT_NAMESPACE,
        name=status.metadata.name,
        labels={
            name: value for name, value in status.labels.items() if not name.startswith("io.kubernetes.")
        },
        is_static=is_static(status.annotations),
    )


def container_of(status: Any, runtime: str) -> RuntimeContainer:
    """Converts the CRI's ContainerStatus."""
    return RuntimeContainer(
        id=f"{runtime}://{status.id}",
        name=status.metadata.name,
        state=_STATES.get(status.state, State.UNKNOWN),
        attempt=status.metadata.attempt,
        image=status.image.image,
        image_id=status.image_ref,
        created_at=_time(status.created_at),
        started_at=_time(status.started_at) or EPOCH,  # The kubelet dates a failed start to the epoch.
        finished_at=_time(status.finished_at),
        exit_code=status.exit_code,
        reason=status.reason,
        message=redact_error(status.message),
    )


def cri_pod(sandboxes: Sequence[Sandbox], containers: Sequence[RuntimeContainer]) -> SeenPod:
    """Builds one pod. If its sandbox was recreated it has several, and the last attempt is the current one."""
    current = max(sandboxes, key=lambda sandbox: (sandbox.attempt, sandbox.created_at or EPOCH))
    created_at = min(filter(None, (sandbox.created_at for sandbox in sandboxes)), default=None)
    in_order = tuple(sorted(containers, key=lambda container: container.id))
    return SeenPod(
        current.uid,
        current.namespace,
        current.name,
        pod=non_empty(metadata={"labels": current.labels} if current.labels else None),
        runtime=RuntimePod(in_order, created_at, current.ips, current.ready),
        is_static=current.is_static,
        host=socket.gethostname().lower(),
    )


class _ErrorStatus(SourceError):
    def __init__(self, code: grpc.StatusCode) -> None:
        super().__init__(f"it answers with the gRPC status {code.name}. See its own log")
        self.code = code


class _CriClient:
    """Is closed after a failed read and opens a new channel, because grpc's reconnect backoff grows to two minutes."""

    def __init__(self, socket_path: str, timeout: float) -> None:
        self._socket_path, self._timeout = socket_path, timeout
        self._channel: grpc.Channel | None = None
        self._version = _VERSIONS[0]

    def call(self, method: str, timeout: float | None = None, **fields: object) -> Any:
        request = getattr(api, f"{method}Request")(**fields).SerializeToString()
        if (channel := self._channel) is None:
            target = f"unix:{quote(os.fsencode(os.path.abspath(self._socket_path)))}"
            channel = self._channel = grpc.insecure_channel(target, _CHANNEL_OPTIONS)
        # The generated stub is of no use here: it knows one API version, and logs a reply it cannot parse.
        send = channel.unary_unary(f"/runtime.{self._version}.RuntimeService/{method}")
        try:
            return getattr(api, f"{method}Response").FromString(
                send(request, timeout=timeout or self._timeout)
            )
        except DecodeError:
            raise SourceError(_NOT_GRPC) from None
        except grpc.RpcError as error:
            raise self._source_error(error.code(), error.details() or "") from None

    def _source_error(self, code: grpc.StatusCode, details: str) -> SourceError:
        """`details` is never shown, because it can quote a container's command."""
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return connection_error(TimeoutError())
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and str(SOURCE_BYTES) in details:
            return SourceError(TOO_LARGE)
        try:  # grpc gives no errno, so connect once ourselves to learn whether the socket is at fault.
            unix_connection(self._socket_path, self._timeout).close()
        except OSError as error:
            return connection_error(error)
        return SourceError(_NOT_GRPC) if code is grpc.StatusCode.UNAVAILABLE else _ErrorStatus(code)

    def runtime_name(self) -> str:
        """Asks for the name, and so finds out which API version the runtime serves."""
        for version in _VERSIONS:
            self._version = version
            try:
                return str(self.call("Version").runtime_name)
            except _ErrorStatus as failure:
                if failure.code is not grpc.StatusCode.UNIMPLEMENTED:
                    raise
        raise SourceError(_NO_CRI)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None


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
        self._client = _CriClient(socket_path, settings.timeout)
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

    def follow(self, stop: threading.Event) -> Iterable[Reading]:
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
            if isinstance(error, _ErrorStatus) and error.code is grpc.StatusCode.NOT_FOUND:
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
        with contextlib.closing(_CriClient(self._socket_path, timeout)) as client:
            client.runtime_name()
            try:
                return client.call("ContainerStatus", container_id=container_id, verbose=True)
            except _ErrorStatus as failure:
                if failure.code is grpc.StatusCode.NOT_FOUND:
                    return None
                raise

    def close(self) -> None:
        self._client.close()
        self._is_connected = False
