"""A message from a site, decoded and checked before any transaction begins."""

import traceback
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import orjson
from pydantic import ValidationError

from podcourier.cloud.ingest.node_state import conn_text
from podcourier.cloud.ingest.pod_details import Details, details
from podcourier.terminal import printable
from podcourier_schemas import DecodeError, Report
from podcourier_schemas.codec import Encoding, decode_sized, encoding_of
from podcourier_schemas.columns import Columns, kubectl_columns, workload
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.messages import DEFAULT_NAMESPACE, describe
from podcourier_schemas.names import NODE_RULE, is_node_name
from podcourier_schemas.records import BadRecord, checked, clean_text

_EXCERPT_LENGTH = 300
REMOVED = Columns("Removed", False, 0, 0, 0)
_NO_DETAILS = Details()


class DecodedRecord(NamedTuple):
    """A good record, as flat values. Its many small objects are freed while they are still in the CPU's cache."""

    uid: str
    namespace: str
    name: str
    workload: str
    removed: bool
    restated: bool
    past: bool
    at: int | None
    phase: str | None
    columns: Columns
    status_json: str | None
    pod_json: str | None
    labels_json: str | None
    pod_digest: int  # Of all that makes a change, other than the status.
    details: Details  # Empty for a record that cannot reach `pods`.


class Reject(NamedTuple):
    reason: str
    excerpt: str
    uid: str | None = None


def reject(reason: str, refused: Any) -> Reject:
    uid = None
    if isinstance(refused, bytes):
        excerpt = refused[:_EXCERPT_LENGTH].decode(errors="backslashreplace")
    else:
        if isinstance(refused, dict) and isinstance(refused.get("UID"), str):
            uid = clean_text(refused["UID"][: NAME_LENGTH + 1])
        try:
            excerpt = orjson.dumps(refused, default=repr)[:_EXCERPT_LENGTH].decode(errors="replace")
        except TypeError:
            excerpt = f"UID {uid}"
    return Reject(printable(reason)[:_EXCERPT_LENGTH], printable(excerpt)[:_EXCERPT_LENGTH], uid)


def _entry(raw: Any, numbered: bool) -> DecodedRecord | Reject:
    try:
        record = checked(raw)
    except BadRecord as error:
        return reject(f"bad record: {error}", raw)
    name, status, pod = record["Name"], record.get("Status"), record.get("Pod")
    namespace = record.get("Namespace") or DEFAULT_NAMESPACE
    removed, past = bool(record.get("Removed")), numbered and bool(record.get("Past"))
    status_json = None if status is None else orjson.dumps(status).decode()
    pod_json = orjson.dumps(pod, option=orjson.OPT_SORT_KEYS) if pod else b""
    pod_digest = zlib.crc32(pod_json, zlib.crc32(f"{namespace}/{name}".encode()))
    status, labels = status or {}, ((pod or {}).get("metadata") or {}).get("labels") or {}
    return DecodedRecord(
        record["UID"],
        namespace,
        name,
        workload(name, pod)[:NAME_LENGTH],
        removed,
        bool(record.get("Restated")),
        past,
        None if (at := record.get("At")) is None else int(at),
        status.get("phase") or None,
        REMOVED if removed else kubectl_columns(status, pod),
        status_json,
        pod_json.decode() or None,
        None if removed else orjson.dumps(labels).decode(),
        pod_digest,
        _NO_DETAILS if removed or past else details(status, pod, f"{pod_digest}{status_json}"),
    )


@dataclass(slots=True)
class DecodedMessage:
    node: str
    size: int
    report: Report | None = None  # Without its records.
    records: list[DecodedRecord | Reject] = field(default_factory=list)
    latest: list[DecodedRecord | Reject] = field(default_factory=list)
    ack_encoding: Encoding = "json"
    bye: bool = False
    bye_conn: str | None = None
    fault: Reject | None = None

    @classmethod
    def of(cls, node: str, payload: bytes) -> Self:
        arrival = cls(node, len(payload))
        if not is_node_name(node):
            arrival.node = printable(node)[:NAME_LENGTH]
            arrival.fault = reject(f"bad topic: a node's name must be {NODE_RULE}", payload)
            return arrival
        try:
            message, arrival.size = decode_sized(payload)
            arrival._read(message)
        except DecodeError as error:
            arrival.fault = reject(f"bad message: {error}", payload)
        except Exception as error:  # noqa: BLE001 - see `given_up`.
            return arrival.given_up(error)
        else:
            arrival.ack_encoding = "json" if encoding_of(payload) == "json" else "msgpack"
        return arrival

    def given_up(self, error: Exception) -> Self:
        """A bug that one site's report meets must not stop the fleet. With no ack, its edge keeps the records."""
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} in {place.name}, line {place.lineno}"
        fault = Reject(f"this report meets a bug in podcourier ({cause}): please report it", "")
        return type(self)(self.node, self.size, fault=fault)

    def _read(self, message: Json) -> None:
        if message.get("bye") is True and isinstance(message.get("conn"), str | int | None):
            self.bye, self.bye_conn = True, conn_text(message.get("conn"))
            return
        info = message.get("node")
        if isinstance(info, dict) and isinstance(info.get("source_error"), str):
            info["source_error"] = clean_text(info["source_error"])
        try:
            report = Report.model_validate(message)
        except ValidationError as error:
            self.fault = reject(f"bad report: {describe(error)}", message)
            if info is not None and all(fault["loc"][:1] == ("node",) for fault in error.errors()):
                self._read(message | {"node": None})  # The records are worth more than the node's details.
            return
        self.records = [_entry(record, numbered=True) for record in report.records or ()]
        self.latest = [_entry(record, numbered=False) for record in report.latest or ()]
        if self.records or self.latest:
            report.records = report.latest = None
        self.report = report
