"""Reads one container from the output of `inspect`: Docker's, Podman's or nerdctl's."""

import dataclasses
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from podcourier.edge.pods.coerce import as_flag, as_integer
from podcourier.edge.pods.runtime.errors import redact_error
from podcourier.edge.pods.runtime.model import RuntimeContainer, State
from podcourier.edge.pods.seen_pod import is_static
from podcourier.edge.sources.source import field
from podcourier_schemas.health import workloads
from podcourier_schemas.health.cause import FAILS_CHECK
from podcourier_schemas.health.exits import MACHINE_STOPPED, OOM_KILLED, STOPPED_ON_REQUEST
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.records import BadRecord, clean_text
from podcourier_schemas.times import parse_time

_POLICIES = {"always": "Always", "unless-stopped": "Always", "on-failure": "OnFailure"}
_STATES = (
    dict.fromkeys(("created", "configured", "initialized"), State.CREATED)
    | dict.fromkeys(("running", "paused", "pausing", "stopping"), State.RUNNING)
    | dict.fromkeys(("restarting", "exited", "stopped", "removing", "dead"), State.EXITED)
)
_WHY_UNREADY = {
    "paused": "is paused",
    "pausing": "is paused",
    "stopping": "is being stopped",
    "starting": "has not passed its health check yet",
}
_WORKLOAD_LABELS = (
    workloads.COMPOSE_PROJECT,
    workloads.COMPOSE_SERVICE,
    workloads.SWARM_STACK,
    workloads.SWARM_SERVICE,
    workloads.SYSTEMD_UNIT,
)
_NERDCTL_POLICY = "containerd.io/restart.policy"
_ANNOTATION = "annotation."  # cri-dockerd stores a pod's annotations as labels with this prefix.
_IMAGE_ID = re.compile("(?:sha256:)?[0-9a-f]{12,64}")
_RECORDING_DELAY = timedelta(seconds=2)  # Podman may date a short run's start after its end.


class PodmanPod(NamedTuple):
    id: str
    name: str
    is_infra: bool


class KubernetesPod(NamedTuple):
    """The pod of a container that a kubelet runs through Docker."""

    uid: str
    namespace: str
    name: str
    is_sandbox: bool
    is_static: bool


class Inspection(NamedTuple):
    """The fields that we keep of one container's `docker inspect`."""

    id: str
    container: RuntimeContainer
    labels: dict[str, str]
    policy: str
    ips: tuple[str, ...]
    kubernetes: KubernetesPod | None = None
    pod: PodmanPod | None = None
    warning: str = ""


def _typed(inspection: Json, path: str, kind: type) -> Any:
    """None if it is absent. A value of another type must not pass for 0 or false."""
    parent, _, key = path.rpartition(".")
    value = (field(inspection, parent, dict) if parent else inspection).get(key)
    value = as_integer(value) if kind is int else as_flag(value) if kind is bool else value
    if value is not None and type(value) is not kind:
        expected = {int: "a whole number", bool: "true or false", str: "text"}[kind]
        raise BadRecord(f"its {path} is not {expected}")
    return value


def _time(inspection: Json, path: str) -> datetime | None:
    instant = parse_time(field(inspection, path, str)[:40])
    return instant if instant and instant.year > 1 else None


def _state_name(inspection: Json) -> str:
    if state_name := _typed(inspection, "State.Status", str):
        return str(state_name).strip().lower()
    for flag in ("Paused", "Restarting", "Running", "Dead"):  # Engines before 1.9 have only these.
        if _typed(inspection, f"State.{flag}", bool):
            return flag.lower()
    return "exited" if _time(inspection, "State.StartedAt") else "created"


def _has_no_recorded_end(inspection: Json, engine: str) -> bool:
    """After a power cut, Podman shows a container that was running as created or exited, with code 0."""
    started_at, finished_at = _time(inspection, "State.StartedAt"), _time(inspection, "State.FinishedAt")
    if started_at and finished_at:
        return engine == "podman" and started_at - finished_at > _RECORDING_DELAY
    return bool(started_at) and field(inspection, "State.FinishedAt", str).startswith("0001-")


def _why_unready(inspection: Json, state_name: str) -> str:
    health = field(inspection, "State.Health.Status", str) or field(
        inspection, "State.Healthcheck.Status", str
    )
    if state_name == "running" and health in ("", "none", "healthy"):
        return ""
    return _WHY_UNREADY.get(state_name) or _WHY_UNREADY.get(health, FAILS_CHECK)


def _container(inspection: Json, engine: str) -> RuntimeContainer:
    state_name = _state_name(inspection)
    state = _STATES.get(state_name, State.UNKNOWN)
    exit_code, error = _typed(inspection, "State.ExitCode", int), field(inspection, "State.Error", str)
    if exit_code is None and state is State.EXITED:
        raise BadRecord("it has ended, and lacks the State.ExitCode that says how")
    started_at = _time(inspection, "State.StartedAt")
    reason = OOM_KILLED if exit_code and _typed(inspection, "State.OOMKilled", bool) else ""
    message = redact_error(error)
    if state is State.CREATED and (exit_code or error):
        state, reason, exit_code = State.EXITED, "StartError", exit_code or 128
    elif state is State.EXITED and started_at is None and not exit_code and state_name != "restarting":
        state = State.CREATED  # It is being removed, and never ran.
    elif (
        state_name in ("created", "configured", "exited")
        and not exit_code
        and _has_no_recorded_end(inspection, engine)
    ):
        message = MACHINE_STOPPED
    elif state is State.EXITED and not reason and field(inspection, "State.StoppedByUser", bool):
        message = STOPPED_ON_REQUEST
    image, image_id = field(inspection, "Config.Image", str), field(inspection, "Image", str)
    if not image and not _IMAGE_ID.fullmatch(image_id):  # nerdctl has the name where others have the id.
        image, image_id = image_id, ""
    return RuntimeContainer(
        id=f"{engine}://{inspection['Id']}",
        name=clean_text(field(inspection, "Name", str).rpartition("/")[2] or inspection["Id"][:12]),
        state=state,
        attempt=_typed(inspection, "RestartCount", int) or 0,
        image=image,
        image_id=image_id,
        created_at=_time(inspection, "Created"),
        started_at=started_at,
        finished_at=_time(inspection, "State.FinishedAt"),
        # Windows' codes are unsigned, and the API's are signed.
        exit_code=((exit_code or 0) + 2**31) % 2**32 - 2**31,
        reason=reason,
        message=message,
        why_unready=_why_unready(inspection, state_name) if state is State.RUNNING else "",
        restarting=state_name == "restarting",
    )


def _addresses(inspection: Json) -> tuple[str, ...]:
    """Returns at most one IPv4 and one IPv6 address, as a pod has."""
    networks = field(inspection, "NetworkSettings.Networks", dict)
    parts = [inspection.get("NetworkSettings"), *(networks[name] for name in sorted(networks))]
    families = ([field(part, key, str) for part in parts] for key in ("IPAddress", "GlobalIPv6Address"))
    return tuple(first for found in families if (first := next(filter(None, found), None)))


def _kubernetes_pod(labels: dict[str, str]) -> KubernetesPod | None:
    uid, namespace, name = (labels.get(f"io.kubernetes.pod.{key}") for key in ("uid", "namespace", "name"))
    if not (uid and name and (container := labels.get("io.kubernetes.container.name"))):
        return None
    annotations = {key.removeprefix(_ANNOTATION): value for key, value in labels.items()}
    uid, namespace, name = map(clean_text, (uid, namespace or DEFAULT_NAMESPACE, name))
    return KubernetesPod(uid, namespace, name, container == "POD", is_static(annotations))


def _kept_labels(labels: dict[str, str], in_kubernetes: bool, keep_labels: Sequence[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in labels.items()
        if name in (workloads.CONTROLLER_LABELS if in_kubernetes else _WORKLOAD_LABELS)
        or (name == workloads.COMPOSE_ONE_OFF and value.lower() == "true")
        or (
            any(fnmatchcase(name, pattern) for pattern in keep_labels)
            and not (in_kubernetes and name.startswith(_ANNOTATION))
        )
    }


def sketch(container_id: str, name: str, image: str, labels: Json) -> Json:
    """An inspection with no state, for a container that is known only from a list or an event."""
    config = {"Image": image, "Labels": labels}
    return {
        "Id": container_id,
        "Name": name,
        "Config": config,
        "State": {"Status": "unknown"},
        "RestartCount": 0,
    }


def parse_inspection(inspection: Any, engine: str, keep_labels: Sequence[str]) -> Inspection:
    if not field(inspection, "Id", str) or not field(inspection, "State", dict):
        raise BadRecord("it lacks the Id or the State that `docker inspect` prints")
    labels = {
        name: value
        for name, value in field(inspection, "Config.Labels", dict).items()
        if isinstance(value, str)
    }
    policy = field(inspection, "HostConfig.RestartPolicy.Name", str) or labels.get(_NERDCTL_POLICY, "")
    container = _container(inspection, engine)
    if kubernetes := _kubernetes_pod(labels):  # Each restart is a new container, with its count in its name.
        attempt = as_integer(container.name.rpartition("_")[2])
        container = dataclasses.replace(
            container,
            name=clean_text(labels["io.kubernetes.container.name"]),
            attempt=attempt if isinstance(attempt, int) else 0,
            restarting=None,
        )
    has_count = inspection.get("RestartCount") is not None
    return Inspection(
        id=clean_text(inspection["Id"]),
        container=container,
        labels=_kept_labels(labels, bool(kubernetes), keep_labels),
        policy=_POLICIES.get(policy.partition(":")[0], "Never"),
        ips=_addresses(inspection),
        kubernetes=kubernetes,
        warning=""
        if has_count
        else f"container {container.name} has no RestartCount, so it shows 0 restarts",
    )
