"""Fills one report from the outbox, up to a size that the broker lets through."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from podcourier.edge.state.outbox import Outbox
from podcourier.edge.uplink.latest import LatestQueue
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

    @property
    def is_smallest(self) -> bool:
        return self.records == 1 and not self.latest_ids


def pack(
    outbox: Outbox, header: Callable[[int], Json], limit: int, encoding: Encoding, queue: LatestQueue
) -> FilledReport:
    """`header` takes the number of records in the report, and returns the report's other keys."""
    counters = outbox.counters
    room = limit * (_COMPRESSION_RATIO if encoding == "packed" else 1)
    while True:
        rows = outbox.oldest(room, _MOST_RECORDS)
        latest = []
        # A report still in flight could arrive after `latest`, and take a pod back to an older status.
        if len(rows) < counters.held and counters.sent == counters.acked:
            latest = queue.choose(room // 2, _MOST_RECORDS, oldest_id=rows[0].id)
            left = room - sum(row.size for row in latest)
            fitting = sum(total <= left for total in accumulate(row.size for row in rows))
            rows = rows[: max(fitting, 1)]
            latest = sorted(row for row in latest if row.id > rows[-1].id)
        report = header(len(rows)) | {"records": [row.record for row in rows]}
        if latest:
            report["latest"] = [row.record for row in latest]
        payload = encode(report, encoding)
        if len(payload) <= limit or (len(rows) == 1 and not latest):
            latest_ids = frozenset(row.id for row in latest)
            return FilledReport(payload, len(rows), counters.acked + len(rows), latest_ids)
        used = sum(row.size for row in rows + latest)
        room = int(min(room, used) * limit / len(payload) * 0.9)
