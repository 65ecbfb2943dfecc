"""Validates one record, and derives the values that its rows need."""

import zlib
from typing import Any, NamedTuple

import orjson

from podcourier.cloud.ingest.decoding.details import Details, details, past_details
from podcourier.cloud.ingest.decoding.rejects import Reject, reject
from podcourier_schemas.columns import Columns, kubectl_columns
from podcourier_schemas.health import PodHealth, pod_health
from podcourier_schemas.health.workloads import workload_of
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.records import BadRecord, checked

_REMOVED = Columns("Removed", False, 0, 0, 0)
_NO_DETAILS = Details()
_NO_HEALTH = PodHealth()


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


def decode_record(node: str, raw: Any, may_be_past: bool) -> DecodedRecord | Reject:
    try:
        record = checked(raw)
    except BadRecord as error:
        return reject(f"bad record: {error}", raw)
    name, status, pod = record["Name"], record.get("Status"), record.get("Pod")
    namespace = record.get("Namespace") or DEFAULT_NAMESPACE
    removed, past = bool(record.get("Removed")), may_be_past and bool(record.get("Past"))
    status_json = None if status is None else orjson.dumps(status).decode()
    pod_json = orjson.dumps(pod, option=orjson.OPT_SORT_KEYS) if pod else b""
    pod_digest = zlib.crc32(pod_json, zlib.crc32(f"{namespace}/{name}".encode()))
    status, labels = status or {}, ((pod or {}).get("metadata") or {}).get("labels") or {}
    columns = _REMOVED if removed else kubectl_columns(status, pod)
    health = _NO_HEALTH if removed else pod_health(status, pod, columns.ready)
    workload = workload_of(node, record["UID"], namespace, name, pod)
    return DecodedRecord(
        uid=record["UID"],
        namespace=workload.namespace,
        name=name,
        workload=workload.name,
        removed=removed,
        restated=bool(record.get("Restated")),
        past=past,
        at=None if (at := record.get("At")) is None else int(at),
        uptime=record.get("Uptime"),
        missed=bool(record.get("Missed")),
        phase=status.get("phase") or None,
        columns=columns,
        status_json=status_json,
        pod_json=pod_json.decode() or None,
        labels_json=None if removed else orjson.dumps(labels).decode(),
        pod_digest=pod_digest,
        details=past_details(status, pod)
        if removed or past
        else details(status, pod, f"{pod_digest}{status_json}"),
        health=health,
        images_json=None if removed else orjson.dumps(health.images).decode(),
    )
