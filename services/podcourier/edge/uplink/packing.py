"""Fills one report from the outbox, up to a size that the broker lets through."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from podcourier.edge.state.outbox import Outbox, OutboxRow
from podcourier.edge.uplink.latest import LatestQueue
from podcourier.edge.uplink.logs import ChosenLog, LogSender
from podcourier_schemas import encode
from podcourier_schemas.codec import Encoding
from podcourier_schemas.kubernetes import Json

_MOST_RECORDS = 2000
# Records compress better than this, but the cloud would keep other sites waiting over a fuller report.
_COMPRESSION_RATIO = 4


class FilledReport(NamedTuple):
    payload: bytes
    records: int
    last_seq: int
    latest_ids: frozenset[int]  # The outbox ids that go ahead of the backlog, in the key `latest`.
    logs: Sequence[ChosenLog] = ()

    @property
    def is_smallest(self) -> bool:
        return self.records + len(self.latest_ids) + len(self.logs) <= 1


def _fitting(rows: list[OutboxRow], room: int) -> list[OutboxRow]:
    """The first is kept in any case."""
    count = sum(total <= room for total in accumulate(row.size for row in rows))
    return rows[: max(count, 1)]


def pack(
    outbox: Outbox,
    header: Callable[[int], Json],
    limit: int,
    encoding: Encoding,
    queue: LatestQueue,
    log_sender: LogSender | None = None,
) -> FilledReport:
    """`header` takes the number of records in the report, and returns the report's other keys."""
    counters = outbox.counters
    room = limit * (_COMPRESSION_RATIO if encoding == "packed" else 1)
    while True:
        rows = outbox.oldest(room, _MOST_RECORDS)
        latest, logs = [], []
        # A report still in flight could arrive after `latest`, and take a pod back to an older status.
        if len(rows) < counters.held and counters.sent == counters.acked:
            latest = queue.choose(room // 2, _MOST_RECORDS, oldest_id=rows[0].id)
        left = room - sum(row.size for row in latest)
        if log_sender:
            spare = left - sum(row.size for row in rows)
            logs = log_sender.choose(max(spare, left // 2), at_least=0 if rows else 1)
        if latest or logs:
            rows = _fitting(rows, left - sum(each.size for each in logs))
            latest = sorted(row for row in latest if row.id > rows[-1].id)
        # A check's output applies to its pod's last status, so it must not arrive before that.
        if len(rows) < counters.held:
            logs = [each for each in logs if "Run" in each.log]
        report = header(len(rows)) | {"records": [row.record for row in rows]}
        if latest:
            report["latest"] = [row.record for row in latest]
        if logs:
            report["logs"] = [each.log for each in logs]
        payload, latest_ids = encode(report, encoding), frozenset(row.id for row in latest)
        filled = FilledReport(payload, len(rows), counters.acked + len(rows), latest_ids, logs)
        if len(payload) <= limit or filled.is_smallest:
            return filled
        used = sum(row.size for row in rows + latest) + sum(each.size for each in logs)
        room = int(min(room, used) * limit / len(payload) * 0.9)
