"""Validates records, and derives the values that their rows need.

Each step runs over all the records before the next begins. That keeps its code in the CPU's cache, and is a
fifth faster than taking one record through every step.
"""

import zlib
from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

import orjson

from podcourier.cloud.ingest.decoding.details import Details, details, past_details
from podcourier.cloud.ingest.decoding.rejects import Reject, reject
from podcourier_schemas.columns import Columns, kubectl_columns
from podcourier_schemas.health import PodHealth, pod_health
from podcourier_schemas.health.workloads import workload_of
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.records import BadRecord, checked

_REMOVED = Columns("Removed", False, 0, 0, 0)
_NO_DETAILS = Details()
_NO_HEALTH = PodHealth()


class _Valid(NamedTuple):
    record: Json
    namespace: str
    status: Json
    pod: Json
    removed: bool
    past: bool


class _Content(NamedTuple):
    status_json: str | None
    pod_json: str | None
    labels_json: str | None
    pod_digest: int


class DecodedRecord(NamedTuple):
    """A valid record as flat values, so that its parsed JSON is freed early. The defaults are a removal's."""

    uid: str
    namespace: str
    name: str
    workload: str
    removed: bool = True
    restated: bool = False  # It may only repeat what the store has.
    past: bool = False  # A later record outdates it, so it goes to history alone.
    at: int | None = None
    uptime: list[int] | None = None  # The boot, and the milliseconds since.
    missed: bool = False
    replaced_at: int | None = None  # For a missed removal: when another pod of its workload started.
    phase: str | None = None
    columns: Columns = _REMOVED
    status_json: str | None = None
    pod_json: str | None = None
    labels_json: str | None = None
    pod_digest: int = 0
    details: Details = _NO_DETAILS  # Only `began_at`, in a record that does not go to `pods`.
    health: PodHealth = _NO_HEALTH
    images_json: str | None = None


def decode_records(node: str, raws: Iterable[Any], may_be_past: bool) -> list[DecodedRecord | Reject]:
    found = [_checked(raw, may_be_past) for raw in raws]
    valid = [each for each in found if isinstance(each, _Valid)]
    contents = [_content(each) for each in valid]
    columns = [_REMOVED if each.removed else kubectl_columns(each.status, each.pod) for each in valid]
    healths = [
        _NO_HEALTH if each.removed else pod_health(each.status, each.pod, its.ready)
        for each, its in zip(valid, columns, strict=True)
    ]
    all_details = [
        past_details(each.status, each.pod)
        if each.removed or each.past
        else details(each.status, each.pod, f"{its.pod_digest}{its.status_json}")
        for each, its in zip(valid, contents, strict=True)
    ]
    decoded = map(_decoded, repeat(node), valid, contents, columns, healths, all_details)
    return [each if isinstance(each, Reject) else next(decoded) for each in found]


def _checked(raw: Any, may_be_past: bool) -> _Valid | Reject:
    try:
        record = checked(raw)
    except BadRecord as error:
        return reject(f"bad record: {error}", raw)
    namespace, status = record.get("Namespace") or DEFAULT_NAMESPACE, record.get("Status") or {}
    removed, past = bool(record.get("Removed")), may_be_past and bool(record.get("Past"))
    return _Valid(record, namespace, status, record.get("Pod") or {}, removed, past)


def _content(valid: _Valid) -> _Content:
    record, pod = valid.record, valid.pod
    status_json = None if record.get("Status") is None else orjson.dumps(valid.status).decode()
    pod_json = orjson.dumps(pod, option=orjson.OPT_SORT_KEYS) if pod else b""
    pod_digest = zlib.crc32(pod_json, zlib.crc32(f"{valid.namespace}/{record['Name']}".encode()))
    labels = (pod.get("metadata") or {}).get("labels") or {}
    labels_json = None if valid.removed else orjson.dumps(labels).decode()
    return _Content(status_json, pod_json.decode() or None, labels_json, pod_digest)


def _decoded(
    node: str, valid: _Valid, content: _Content, columns: Columns, health: PodHealth, its_details: Details
) -> DecodedRecord:
    record = valid.record
    workload = workload_of(node, record["UID"], valid.namespace, record["Name"], valid.pod)
    return DecodedRecord(
        uid=record["UID"],
        namespace=workload.namespace,
        name=record["Name"],
        workload=workload.name,
        removed=valid.removed,
        restated=bool(record.get("Restated")),
        past=valid.past,
        at=None if (at := record.get("At")) is None else int(at),
        uptime=record.get("Uptime"),
        missed=bool(record.get("Missed")),
        phase=valid.status.get("phase") or None,
        columns=columns,
        status_json=content.status_json,
        pod_json=content.pod_json,
        labels_json=content.labels_json,
        pod_digest=content.pod_digest,
        details=its_details,
        health=health,
        images_json=None if valid.removed else orjson.dumps(health.images).decode(),
    )
