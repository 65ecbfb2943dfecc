"""Fills one report from the outbox, up to a size that the broker lets through."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from operator import attrgetter
from typing import NamedTuple

import msgpack

from podcourier.edge.state.outbox import Outbox, OutboxRow
from podcourier.edge.uplink.latest import LatestQueue
from podcourier.edge.uplink.logs import ChosenLog, LogSender
from podcourier_schemas import encode
from podcourier_schemas.by_pod import grouped
from podcourier_schemas.codec import Encoding, deflate
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import MIB

_MOST_RECORDS = 2000
_MOST_UNPACKED = 4 * MIB  # The cloud would keep other sites waiting over a fuller report.
# First guesses. A report that comes out too large is packed again with less.
_COMPRESSION_RATIO = 4
_COMPRESSION_RATIO_BY_POD = 24
_uid = attrgetter("uid")


class FilledReport(NamedTuple):
    payload: bytes
    records: int
    last_seq: int
    latest_ids: frozenset[int]  # The outbox ids that go ahead of the backlog, in the key `latest`.
    logs: Sequence[ChosenLog] = ()
    is_by_pod: bool = False

    @property
    def is_smallest(self) -> bool:
        return self.records + len(self.latest_ids) + len(self.logs) <= 1


def _fitting(rows: list[OutboxRow], room: int) -> list[OutboxRow]:
    """The first is kept in any case."""
    count = sum(total <= room for total in accumulate(row.size for row in rows))
    return rows[: max(count, 1)]


def _first_room(outbox: Outbox, limit: int, encoding: Encoding, may_group: bool) -> int:
    if encoding != "packed":
        return limit
    ratio = _COMPRESSION_RATIO_BY_POD if may_group and outbox.has_past() else _COMPRESSION_RATIO
    return min(limit * ratio, _MOST_UNPACKED)


def _are_apart(rows: list[OutboxRow]) -> bool:
    """Whether some pod's records have another's between them."""
    runs = [uid for uid, _ in groupby(rows, _uid)]
    return len(set(runs)) < len(runs)


def _msgpack_pieces(value: object, packer: msgpack.Packer) -> Iterator[bytes]:
    """One record is decoded at a time, since a whole report unpacked would take megabytes of memory."""
    if isinstance(value, dict):
        yield packer.pack_map_header(len(value))
        for key, item in value.items():
            yield packer.pack(key)
            yield from _msgpack_pieces(item, packer)
    elif isinstance(value, list):
        yield packer.pack_array_header(len(value))
        for item in value:
            yield from _msgpack_pieces(item, packer)
    else:
        yield packer.pack(value.record if isinstance(value, OutboxRow) else value)


def _encode(keys: Json, lists: dict[str, list[OutboxRow]], encoding: Encoding, is_by_pod: bool) -> bytes:
    if encoding != "packed":
        return encode(keys | {key: [row.record for row in rows] for key, rows in lists.items()}, encoding)
    report = grouped(keys | lists, _uid) if is_by_pod else keys | lists
    return deflate(_msgpack_pieces(report, msgpack.Packer()))


def pack(
    outbox: Outbox,
    header: Callable[[int], Json],
    limit: int,
    encoding: Encoding,
    queue: LatestQueue,
    log_sender: LogSender | None = None,
    may_group: bool = False,
) -> FilledReport:
    """`header` takes the number of records in the report, and returns the report's other keys."""
    counters = outbox.counters
    room = _first_room(outbox, limit, encoding, may_group)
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
        keys = header(len(rows)) | ({"logs": [each.log for each in logs]} if logs else {})
        lists = {"records": rows} | ({"latest": latest} if latest else {})
        is_by_pod = may_group and encoding == "packed" and _are_apart(rows + latest)
        payload, latest_ids = _encode(keys, lists, encoding, is_by_pod), frozenset(row.id for row in latest)
        filled = FilledReport(payload, len(rows), counters.acked + len(rows), latest_ids, logs, is_by_pod)
        if len(payload) <= limit or filled.is_smallest:
            return filled
        used = sum(row.size for row in rows + latest) + sum(each.size for each in logs)
        room = int(min(room, used) * limit / len(payload) * 0.9)
        del rows, lists  # The rows would otherwise stay in memory while the next are read.
