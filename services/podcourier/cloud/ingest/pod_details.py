"""What `pod_rows` keeps of a record, beyond what history does. Times are Unix milliseconds."""

import hashlib
from datetime import timedelta
from typing import Any, NamedTuple

import orjson

from podcourier.cloud.store.timestamps import sql_milliseconds
from podcourier_schemas.columns import condition
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.times import EPOCH, LAST_MILLISECOND, parse_time

_KINDS = (
    ("init", "initContainers", "initContainerStatuses"),
    ("app", "containers", "containerStatuses"),
    ("ephemeral", "ephemeralContainers", "ephemeralContainerStatuses"),
)
_NONE: Json = {}
_MILLISECOND = timedelta(milliseconds=1)


class Places(NamedTuple):
    """Each has an index, and seldom changes."""

    pod_ip: str | None = None
    host_ip: str | None = None
    kube_node: str | None = None


class Details(NamedTuple):
    digest: int = 0
    ready_transition: int | None = None
    places: Places = Places()
    created_at: int | None = None
    deleting_at: int | None = None
    containers_json: str = "[]"


def _milliseconds(text: str | None) -> int | None:
    instant = parse_time(text) if text else None
    if instant is None or instant.year == 1:  # That is how Go writes a time that is not set.
        return None
    return min((instant - EPOCH) // _MILLISECOND, LAST_MILLISECOND)


def _indexable(text: str | None) -> str | None:
    """Postgres refuses a long value in an index."""
    return text[:NAME_LENGTH] if text else None


def _digest(content: str) -> int:
    return int.from_bytes(hashlib.sha1(content.encode(), usedforsecurity=False).digest()[:8], signed=True)


def _container(name: str | None, kind: str, wanted: Json, seen: Json) -> tuple[Any, ...]:
    states = seen.get("state") or _NONE
    state = next(
        (word for word in ("waiting", "terminated", "running") if states.get(word) is not None), None
    )
    detail = states[state] if state else _NONE
    # A container that waits or runs again still shows how its last run ended.
    ended = detail if state == "terminated" else (seen.get("lastState") or _NONE).get("terminated") or _NONE
    started_at = _milliseconds(detail.get("startedAt"))
    return (
        name,
        "sidecar" if kind == "init" and wanted.get("restartPolicy") == "Always" else kind,
        wanted.get("image") or seen.get("image") or None,
        seen.get("imageID") or None,
        state,
        detail.get("reason") or None,
        ended.get("exitCode"),
        bool(seen.get("ready")),
        seen.get("restartCount") or 0,
        None if started_at is None else sql_milliseconds(started_at),
    )


def _containers_json(status: Json, spec: Json) -> str:
    containers = []
    for kind, spec_key, status_key in _KINDS:
        if spec.get(spec_key) or status.get(status_key):
            wanted = {container.get("name"): container for container in spec.get(spec_key) or ()}
            seen = {container.get("name"): container for container in status.get(status_key) or ()}
            for name in wanted | seen:
                containers.append(_container(name, kind, wanted.get(name, _NONE), seen.get(name, _NONE)))
    return orjson.dumps(containers).decode()


def details(status: Json, pod: Json | None, content: str) -> Details:
    """`content` stands for all that makes a change."""
    pod = pod or _NONE
    metadata, spec = pod.get("metadata") or _NONE, pod.get("spec") or _NONE
    return Details(
        _digest(content),
        _milliseconds((condition(status, "Ready") or _NONE).get("lastTransitionTime")),
        Places(*map(_indexable, (status.get("podIP"), status.get("hostIP"), spec.get("nodeName")))),
        _milliseconds(metadata.get("creationTimestamp")),
        _milliseconds(metadata.get("deletionTimestamp")),
        _containers_json(status, spec),
    )
