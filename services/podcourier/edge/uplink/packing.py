"""Fills one report from the outbox."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from podcourier.edge.state.outbox import Outbox
from podcourier_schemas import encode
from podcourier_schemas.codec import Encoding
from podcourier_schemas.kubernetes import Json

_MOST_RECORDS = 2000
_PACKED_GAIN = 4  # Statuses shrink more than this; a higher figure would only lengthen the cloud's turns.


class Packed(NamedTuple):
    payload: bytes
    records: int
    presented: int  # The outbox id up to which each pod's newest record has gone out as `latest`.


def pack(
    outbox: Outbox, header: Callable[[int], Json], limit: int, encoding: Encoding, presented: int
) -> Packed:
    """`header` gives the report's other keys, from how many records it carries."""
    counters = outbox.counters
    room = limit * (_PACKED_GAIN if encoding == "packed" else 1)
    while True:
        records = outbox.oldest(room, _MOST_RECORDS)
        latest = []
        # A report still under way could land after `latest`, and take a pod back to an older status.
        if len(records) < counters.held and counters.sent == counters.acked:
            latest = outbox.newest(presented, room // 2, _MOST_RECORDS)
            left = room - sum(held.size for held in latest)
            fitting = sum(total <= left for total in accumulate(held.size for held in records))
            records = records[: max(fitting, 1)]
            latest = [held for held in latest if held.id > records[-1].id]
        report = header(len(records)) | {"records": [held.record for held in records]}
        if latest:
            report["latest"] = [held.record for held in latest]
        payload = encode(report, encoding)
        if len(payload) <= limit or (len(records) == 1 and not latest):
            return Packed(payload, len(records), latest[-1].id if latest else presented)
        used = sum(held.size for held in records + latest)
        room = int(min(room, used) * limit / len(payload) * 0.9)
