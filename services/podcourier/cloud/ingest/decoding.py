"""Decodes and validates a site's message, before any transaction begins."""

import traceback
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import orjson
from pydantic import ValidationError

from podcourier.cloud.ingest.logs import DecodedLog, decode_log
from podcourier.cloud.ingest.node_state import conn_text
from podcourier.cloud.ingest.pod_details import Details, details, past_details
from podcourier.cloud.store.errors import StoreError
from podcourier.text.terminal import printable
from podcourier_schemas import DecodeError, Report
from podcourier_schemas.codec import Encoding, decode_sized, encoding_of
from podcourier_schemas.columns import Columns, kubectl_columns
from podcourier_schemas.health import PodHealth, pod_health
from podcourier_schemas.health.workloads import workload_of
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import NAME_LENGTH, REPORT_RECORDS
from podcourier_schemas.messages import DEFAULT_NAMESPACE, describe
from podcourier_schemas.names import NODE_RULE, is_node_name
from podcourier_schemas.records import BadRecord, checked, clean_text

_EXCERPT_LENGTH = 300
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


class Reject(NamedTuple):
    reason: str
    excerpt: str
    uid: str | None = None


def reject(reason: str, value: Any) -> Reject:
    uid = None
    if isinstance(value, bytes):
        excerpt = value[:_EXCERPT_LENGTH].decode(errors="backslashreplace")
    else:
        if isinstance(value, dict) and isinstance(value.get("UID"), str):
            uid = clean_text(value["UID"][: NAME_LENGTH + 1])
        try:
            excerpt = orjson.dumps(value, default=repr)[:_EXCERPT_LENGTH].decode(errors="replace")
        except TypeError:
            excerpt = f"UID {uid}"
    return Reject(printable(reason)[:_EXCERPT_LENGTH], printable(excerpt)[:_EXCERPT_LENGTH], uid)


def reject_for_error(error: Exception) -> Reject:
    if isinstance(error, StoreError):
        cure = "check its encoding, and any constraint or trigger that was added to the tables"
        return reject(f"the database refused this node's data ({error.cause[:160]}): {cure}", b"")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} in {frame.name}, line {frame.lineno}"
    return reject(f"this report meets a bug in podcourier ({cause}): please report it", b"")


def _decode_record(node: str, raw: Any, may_be_past: bool) -> DecodedRecord | Reject:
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


@dataclass(slots=True)
class DecodedMessage:
    node: str
    size: int  # In bytes, once decompressed.
    report: Report | None = None  # Without its records, once those are decoded.
    records: list[DecodedRecord | Reject] = field(default_factory=list)
    latest: list[DecodedRecord | Reject] = field(default_factory=list)
    logs: list[DecodedLog] | None = None  # The valid ones, if the report has any.
    ack_encoding: Encoding = "json"
    bye: bool = False
    bye_conn: str | None = None
    clean: bool = False  # The bye is the agent's own goodbye, and not its will.
    broker_stopped: bool = False  # The bye may be a will that the broker sent as it stopped.
    rejected: Reject | None = None
    arrived_at: float | None = None  # In Unix seconds.

    @classmethod
    def of(cls, node: str, payload: bytes, most_records: int = 2 * REPORT_RECORDS) -> Self:
        """Records past `most_records` are left for `decode_records`."""
        decoded = cls(node, len(payload))
        if not is_node_name(node):
            decoded.node = printable(node)[:NAME_LENGTH]
            decoded.rejected = reject(f"bad topic: a node's name must be {NODE_RULE}", payload)
            return decoded
        try:
            message, decoded.size = decode_sized(payload)
            decoded._read(message)
        except DecodeError as error:
            decoded.rejected = reject(f"bad message: {error}", payload)
        except Exception as error:  # noqa: BLE001 - a bug that one site triggers must not stop the others.
            decoded.rejected = reject_for_error(error)
        else:
            decoded.ack_encoding = "json" if encoding_of(payload) == "json" else "msgpack"
            decoded.decode_records(most_records)
        return decoded

    @property
    def is_whole(self) -> bool:
        return not (self.report and (self.report.records or self.report.latest))

    def decode_records(self, count: int) -> None:
        if self.report is None or self.is_whole:
            return
        records, latest = self.report.records or [], self.report.latest or []
        next_records = records[len(self.records) : len(self.records) + count]
        next_latest = latest[len(self.latest) : len(self.latest) + count - len(next_records)]
        try:
            self.records += [_decode_record(self.node, each, may_be_past=True) for each in next_records]
            self.latest += [_decode_record(self.node, each, may_be_past=False) for each in next_latest]
        except Exception as error:  # noqa: BLE001 - a bug that one site triggers must not stop the others.
            self.report, self.records, self.latest, self.rejected = None, [], [], reject_for_error(error)
            return
        if (len(self.records), len(self.latest)) == (len(records), len(latest)):
            self.report.records = self.report.latest = None

    def _read(self, message: Json) -> None:
        if message.get("bye") is True and isinstance(message.get("conn"), str | int | None):
            self.bye, self.bye_conn = True, conn_text(message.get("conn"))
            self.clean = message.get("clean") is True
            return
        if isinstance(info := message.get("node"), dict):
            for key in ("source_error", "disk_error"):
                if isinstance(info.get(key), str):
                    info[key] = clean_text(info[key])
        try:
            report = Report.model_validate(message)
        except ValidationError as error:
            self.rejected = reject(f"bad report: {describe(error)}", message)
            if info is not None and all(each["loc"][:1] == ("node",) for each in error.errors()):
                self._read(message | {"node": None})  # Only `node` is invalid, so keep the records.
            return
        if report.logs:
            self._read_logs(report.logs)
            report.logs = None
        self.report = report

    def _read_logs(self, logs: list[Any]) -> None:
        self.logs = []
        for raw in logs:
            try:
                self.logs.append(decode_log(raw))
            except BadRecord as error:
                self.rejected = self.rejected or reject(f"bad log: {error}", raw)
