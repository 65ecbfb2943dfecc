"""The values of a record that `pod_rows` stores and history does not. Times are Unix milliseconds."""

import hashlib
from typing import NamedTuple

import orjson

from podcourier.cloud.store.schema.tables import ContainerRow
from podcourier.cloud.store.schema.timestamps import sql_milliseconds
from podcourier_schemas.columns import condition, state_of
from podcourier_schemas.health.exits import OOM_KILLED, exit_in
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.restart_policy import is_sidecar
from podcourier_schemas.times import to_milliseconds

_KINDS = (
    ("init", "initContainers", "initContainerStatuses"),
    ("app", "containers", "containerStatuses"),
    ("ephemeral", "ephemeralContainers", "ephemeralContainerStatuses"),
)
_EMPTY: Json = {}


class Details(NamedTuple):
    digest: int = 0
    ready_transition: int | None = None
    pod_ip: str | None = None
    host_ip: str | None = None
    kube_node: str | None = None
    created_at: int | None = None
    deleting_at: int | None = None
    containers_json: str = "[]"
    began_at: int | None = None  # Orders a workload's pods. The CRI gives no time of creation.
    ready_guess: int | None = None  # From the containers' times, where the Ready condition has none.


def _indexable(text: str | None) -> str | None:
    """Postgres refuses a long value in an index."""
    return text[:NAME_LENGTH] if text else None


def _digest(content: str) -> int:
    return int.from_bytes(hashlib.sha1(content.encode(), usedforsecurity=False).digest()[:8], signed=True)


def _container(name: str | None, kind: str, spec: Json, status: Json) -> ContainerRow:
    states, state, detail = status.get("state") or _EMPTY, None, _EMPTY
    for key in ("waiting", "terminated", "running"):
        if states.get(key) is not None:
            state, detail = key, states[key]
            break
    # A container that waits or runs again still shows how its last run ended.
    ended = detail if state == "terminated" else exit_in(status, "lastState") or _EMPTY
    started_at = to_milliseconds(detail.get("startedAt"))
    return ContainerRow(
        name=name,
        kind="sidecar" if kind == "init" and is_sidecar(spec) else kind,
        image=spec.get("image") or status.get("image") or None,
        image_id=status.get("imageID") or None,
        state=state,
        reason=detail.get("reason") or (OOM_KILLED if ended.get("reason") == OOM_KILLED else None),
        exit_code=ended.get("exitCode"),
        ready=bool(status.get("ready")),
        restarts=status.get("restartCount") or 0,
        started_at=None if started_at is None else sql_milliseconds(started_at),
    )


def _containers_json(status: Json, spec: Json) -> str:
    containers = []
    for kind, spec_key, status_key in _KINDS:
        if spec.get(spec_key) or status.get(status_key):
            specs = {container.get("name"): container for container in spec.get(spec_key) or ()}
            statuses = {container.get("name"): container for container in status.get(status_key) or ()}
            for name in specs | statuses:
                containers.append(_container(name, kind, specs.get(name, _EMPTY), statuses.get(name, _EMPTY)))
    return orjson.dumps(containers, default=tuple).decode()


def _began_at(status: Json, metadata: Json) -> int | None:
    return to_milliseconds(metadata.get("creationTimestamp") or str(status.get("startTime") or ""))


def _ready_guess(status: Json, metadata: Json) -> int | None:
    """When the first failing container ended, else when the last one started, else when the pod did."""
    containers = status.get("containerStatuses") or status.get("initContainerStatuses") or ()
    unready = (each for each in containers if not each.get("ready"))
    ends = ((exit_in(each) or exit_in(each, "lastState") or _EMPTY).get("finishedAt") for each in unready)
    starts = ((state_of(each, "running") or _EMPTY).get("startedAt") for each in containers)
    return (
        min(filter(None, map(to_milliseconds, ends)), default=None)
        or max(filter(None, map(to_milliseconds, starts)), default=None)
        or _began_at(status, metadata)
    )


def details(status: Json, pod: Json | None, content: str) -> Details:
    """`content` is hashed into the digest, so it must differ whenever the record does."""
    pod = pod or _EMPTY
    metadata, spec = pod.get("metadata") or _EMPTY, pod.get("spec") or _EMPTY
    transition = to_milliseconds((condition(status, "Ready") or _EMPTY).get("lastTransitionTime"))
    created_at = to_milliseconds(metadata.get("creationTimestamp"))
    return Details(
        digest=_digest(content),
        ready_transition=transition,
        began_at=created_at or _began_at(status, metadata),
        ready_guess=_ready_guess(status, metadata) if transition is None else None,
        pod_ip=_indexable(status.get("podIP")),
        host_ip=_indexable(status.get("hostIP")),
        kube_node=_indexable(spec.get("nodeName")),
        created_at=created_at,
        deleting_at=to_milliseconds(metadata.get("deletionTimestamp")),
        containers_json=_containers_json(status, spec),
    )


def past_details(status: Json, pod: Json | None) -> Details:
    """For a record that goes to history alone."""
    metadata = (pod or _EMPTY).get("metadata") or _EMPTY
    return Details(began_at=_began_at(status, metadata))
