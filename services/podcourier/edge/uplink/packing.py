"""Fills one report from the outbox, up to a size that the broker lets through."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from podcourier.edge.state.outbox import Outbox
from podcourier_schemas import encode
from podcourier_schemas.codec import Encoding
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import KIB

_MOST_RECORDS = 2000
# Records compress better than this, but the cloud would keep other sites waiting over a fuller report.
_COMPRESSION_RATIO = 4
_SMALLEST_LIMIT = 2 * KIB
_DELIVERIES_BEFORE_GROWING = 16


class FilledReport(NamedTuple):
    payload: bytes
    records: int
    last_seq: int
    latest_sent_id: int  # The last outbox id that was sent ahead of the backlog, in the key `latest`.


class SizeLimit:
    """Adapts to a broker that drops large messages without saying so: halve on a loss, and grow back slowly."""

    def __init__(self, most: int) -> None:
        self.bytes = self._most = most
        self._delivered = 0

    def note_lost(self, size: int) -> None:
        self.bytes = min(max(min(self.bytes, size // 2), _SMALLEST_LIMIT), self._most)
        self._delivered = 0

    def note_delivered(self) -> None:
        self._delivered += 1
        if self._delivered % _DELIVERIES_BEFORE_GROWING == 0:
            self.bytes = min(self.bytes * 2, self._most)


def pack(
    outbox: Outbox, header: Callable[[int], Json], limit: int, encoding: Encoding, latest_sent_id: int
) -> FilledReport:
    """`header` takes the number of records in the report, and returns the report's other keys."""
    counters = outbox.counters
    room = limit * (_COMPRESSION_RATIO if encoding == "packed" else 1)
    while True:
        rows = outbox.oldest(room, _MOST_RECORDS)
        latest = []
        # A report still in flight could arrive after `latest`, and take a pod back to an older status.
        if len(rows) < counters.held and counters.sent == counters.acked:
            latest = outbox.newest(latest_sent_id, room // 2, _MOST_RECORDS)
            left = room - sum(row.size for row in latest)
            fitting = sum(total <= left for total in accumulate(row.size for row in rows))
            rows = rows[: max(fitting, 1)]
            latest = [row for row in latest if row.id > rows[-1].id]
        report = header(len(rows)) | {"records": [row.record for row in rows]}
        if latest:
            report["latest"] = [row.record for row in latest]
        payload = encode(report, encoding)
        if len(payload) <= limit or (len(rows) == 1 and not latest):
            sent_id = latest[-1].id if latest else latest_sent_id
            return FilledReport(payload, len(rows), counters.acked + len(rows), sent_id)
        used = sum(row.size for row in rows + latest)
        room = int(min(room, used) * limit / len(payload) * 0.9)
