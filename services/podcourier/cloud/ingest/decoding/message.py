"""Decodes and validates a site's message. A large one can be decoded in several steps."""

from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import ValidationError

from podcourier.cloud.ingest.decoding.logs import DecodedLog, decode_log
from podcourier.cloud.ingest.decoding.record import DecodedRecord, decode_records
from podcourier.cloud.ingest.decoding.rejects import Reject, reject, reject_for_error
from podcourier.cloud.ingest.nodes.state import conn_text
from podcourier.text.terminal import printable
from podcourier_schemas import DecodeError, Report
from podcourier_schemas.codec import Encoding, decode_sized, encoding_of
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import NAME_LENGTH, REPORT_RECORDS
from podcourier_schemas.messages import describe
from podcourier_schemas.names import NODE_RULE, is_node_name
from podcourier_schemas.records import BadRecord, clean_text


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
            self.records += decode_records(self.node, next_records, may_be_past=True)
            self.latest += decode_records(self.node, next_latest, may_be_past=False)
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
