"""A record as a row of `pod_rows`. Times are Unix milliseconds."""

import hashlib
from typing import Any

import orjson

from podcourier.cloud.arrival import Entry
from podcourier.cloud.store.timestamps import sql_milliseconds
from podcourier_schemas.columns import condition
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.times import parse_time

_KINDS = (
    ("init", "initContainers", "initContainerStatuses"),
    ("app", "containers", "containerStatuses"),
    ("ephemeral", "ephemeralContainers", "ephemeralContainerStatuses"),
)
_NONE: Json = {}


def _milliseconds(text: str | None) -> int | None:
    instant = parse_time(text) if text else None
    # Go writes a time that is not set as the year 1.
    return (
        int(instant.timestamp()) * 1000 + instant.microsecond // 1000
        if instant and instant.year > 1
        else None
    )


def _indexable(text: str | None) -> str | None:
    """Postgres refuses a long value in an index."""
    return text[:NAME_LENGTH] if text else None


def digest(entry: Entry) -> int:
    content = f"{entry.pod_digest}{entry.status_json}".encode()
    return int.from_bytes(hashlib.sha1(content, usedforsecurity=False).digest()[:8], signed=True)


def ready_since(entry: Entry, observed_at: int, was_ready: bool | None, before: int | None) -> int:
    """The Ready condition knows best; where it has no newer time, it is when we saw the flip."""
    transition = _milliseconds(
        (condition(entry.record["Status"], "Ready") or _NONE).get("lastTransitionTime")
    )
    if transition is not None and (before is None or transition > before):
        return transition
    return before if before is not None and was_ready == entry.columns.ready else observed_at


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


def described_columns(entry: Entry, since: int, observed_at: int, received_at: int) -> tuple[Any, ...]:
    """The columns from `workload` on."""
    status, pod = entry.record["Status"], entry.record.get("Pod") or _NONE
    metadata, spec = pod.get("metadata") or _NONE, pod.get("spec") or _NONE
    columns = entry.columns
    return (
        entry.workload,
        status.get("phase") or None,
        columns.status,
        columns.ready,
        since,
        columns.ready_containers,
        columns.total_containers,
        columns.restarts,
        _indexable(status.get("podIP")),
        _indexable(status.get("hostIP")),
        _indexable(spec.get("nodeName")),
        _milliseconds(metadata.get("creationTimestamp")),
        _milliseconds(metadata.get("deletionTimestamp")),
        observed_at,
        received_at,
        entry.pod_json,
        _containers_json(status, spec),
        entry.status_json,
    )
