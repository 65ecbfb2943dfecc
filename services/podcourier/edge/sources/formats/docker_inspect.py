"""Converts the output of `docker inspect` or `podman inspect` to pods."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

from podcourier.edge.pods.runtime.containers import non_empty
from podcourier.edge.pods.runtime.errors import redact_error
from podcourier.edge.pods.runtime.model import RuntimeContainer, RuntimePod, State
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.source import field
from podcourier_schemas.health.workloads import COMPOSE_PROJECT, COMPOSE_SERVICE
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.records import BadRecord, clean_text
from podcourier_schemas.times import parse_time

_POLICIES = {"always": "Always", "unless-stopped": "Always", "on-failure": "OnFailure"}
_STATES = (
    dict.fromkeys(("created", "configured", "initialized"), State.CREATED)
    | dict.fromkeys(("running", "paused", "stopping"), State.RUNNING)
    | dict.fromkeys(("restarting", "exited", "stopped", "removing", "dead"), State.EXITED)
)


@dataclass(frozen=True, slots=True)
class Inspection:
    """The fields that we keep of one container's `docker inspect`."""

    id: str
    container: RuntimeContainer
    labels: dict[str, str]
    policy: str
    ips: tuple[str, ...]


def _time(inspection: Json, path: str) -> datetime | None:
    instant = parse_time(field(inspection, path, str)[:40])
    return instant if instant and instant.year > 1 else None


def _state_name(inspection: Json) -> str:
    if state_name := field(inspection, "State.Status", str):
        return str(state_name).lower()
    for flag in ("Paused", "Restarting", "Running", "Dead"):  # Engines before 1.9 have only these.
        if field(inspection, f"State.{flag}", bool):
            return flag.lower()
    return "exited" if _time(inspection, "State.StartedAt") else "created"


def _container(inspection: Json, engine: str) -> RuntimeContainer:
    state_name = _state_name(inspection)
    state = _STATES.get(state_name, State.UNKNOWN)
    exit_code, error = field(inspection, "State.ExitCode", int), field(inspection, "State.Error", str)
    started_at = _time(inspection, "State.StartedAt")
    reason = "OOMKilled" if exit_code and field(inspection, "State.OOMKilled", bool) else ""
    if state is State.CREATED and (exit_code or error):
        state, reason, exit_code = State.EXITED, "StartError", exit_code or 128
    elif state is State.EXITED and started_at is None and not exit_code and state_name != "restarting":
        state = State.CREATED  # It is being removed, and never ran.
    health = field(inspection, "State.Health.Status", str)
    health = health or field(inspection, "State.Healthcheck.Status", str)
    return RuntimeContainer(
        id=f"{engine}://{inspection['Id']}",
        name=clean_text(field(inspection, "Name", str).rpartition("/")[2] or inspection["Id"][:12]),
        state=state,
        attempt=field(inspection, "RestartCount", int),
        image=field(inspection, "Config.Image", str),
        image_id=field(inspection, "Image", str),
        created_at=_time(inspection, "Created"),
        started_at=started_at,
        finished_at=_time(inspection, "State.FinishedAt"),
        exit_code=(exit_code + 2**31) % 2**32 - 2**31,  # Windows' codes are unsigned, and the API's are not.
        reason=reason,
        message=redact_error(error),
        healthy=state_name == "running" and health in ("", "none", "healthy"),
        restarting=state_name == "restarting",
    )


def _addresses(inspection: Json) -> tuple[str, ...]:
    """Returns at most one IPv4 and one IPv6 address, as a pod has."""
    networks = field(inspection, "NetworkSettings.Networks", dict)
    parts = [inspection.get("NetworkSettings"), *(networks[name] for name in sorted(networks))]
    families = ([field(part, key, str) for part in parts] for key in ("IPAddress", "GlobalIPv6Address"))
    return tuple(first for found in families if (first := next(filter(None, found), None)))


def parse_inspection(inspection: Any, engine: str, keep_labels: Sequence[str]) -> Inspection:
    if not field(inspection, "Id", str) or not field(inspection, "State", dict):
        raise BadRecord("it lacks the Id or the State that `docker inspect` prints")
    patterns = (COMPOSE_PROJECT, COMPOSE_SERVICE, *keep_labels)
    labels = {
        name: value
        for name, value in field(inspection, "Config.Labels", dict).items()
        if isinstance(value, str) and any(fnmatchcase(name, pattern) for pattern in patterns)
    }
    policy = _POLICIES.get(field(inspection, "HostConfig.RestartPolicy.Name", str), "Never")
    container = _container(inspection, engine)
    return Inspection(clean_text(inspection["Id"]), container, labels, policy, _addresses(inspection))


def engine_pod(
    uid: str, name: str, members: Sequence[Inspection], infra: Inspection | None = None
) -> SeenPod:
    """Builds a pod from one container, or from a Podman pod's. Its infra container is not listed."""
    members = sorted(members, key=lambda member: member.container.name)
    with_infra = [infra, *members] if infra else members
    labels = {
        label: value
        for member in members
        for label, value in member.labels.items()
        if all(other.labels.get(label, value) == value for other in members)
    }
    created_at = min(filter(None, (each.container.created_at for each in with_infra)), default=None)
    containers = tuple(member.container for member in members)
    spec = non_empty(
        restartPolicy=min(
            (member.policy for member in members), key=["Always", "OnFailure", "Never"].index, default=""
        ),
        containers=[{"name": container.name, "image": container.image} for container in containers],
    )
    pod = {"metadata": non_empty(labels=labels or None, creationTimestamp=created_at), "spec": spec}
    ips = next((each.ips for each in with_infra if each.ips), ())
    namespace = labels.get(COMPOSE_PROJECT) or DEFAULT_NAMESPACE
    return SeenPod(uid, namespace, name, pod, runtime=RuntimePod(containers, created_at, ips))
