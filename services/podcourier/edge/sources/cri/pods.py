"""Converts the CRI's sandboxes and containers to pods."""

import socket
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from cri_api.v1 import api_pb2 as api

from podcourier.edge.pods.runtime.containers import non_empty
from podcourier.edge.pods.runtime.errors import redact_error
from podcourier.edge.pods.runtime.model import RuntimeContainer, RuntimePod, State
from podcourier.edge.pods.seen_pod import SeenPod, is_static
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.times import EPOCH

_STATES = {
    api.CONTAINER_CREATED: State.CREATED,
    api.CONTAINER_RUNNING: State.RUNNING,
    api.CONTAINER_EXITED: State.EXITED,
}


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
