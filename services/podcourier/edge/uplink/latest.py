"""Chooses the statuses that go ahead of a backlog, in a report's `latest`, the most urgent first."""

from collections import deque
from enum import IntEnum

from podcourier.edge.state.outbox import Outbox, OutboxRow
from podcourier_schemas.kubernetes import Json


class _Rank(IntEnum):
    LIVE = 0  # It runs, or should.
    ENDED = 1  # It failed for good, or the cloud has it and it is gone.
    FINISHED = 2  # It succeeded, or it came and went within the backlog.


def _rank(record: Json, has_earlier: bool) -> _Rank:
    if record.get("Removed"):
        return _Rank.FINISHED if has_earlier else _Rank.ENDED
    phase = record["Status"].get("phase")
    policy = ((record.get("Pod") or {}).get("spec") or {}).get("restartPolicy")
    if phase not in ("Succeeded", "Failed") or policy == "Always":
        return _Rank.LIVE
    return _Rank.ENDED if phase == "Failed" else _Rank.FINISHED


class LatestQueue:
    """The outbox ids of pods' newest records that the cloud has yet to get. One instance serves one stream."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._ids: dict[_Rank, deque[int]] = {rank: deque() for rank in _Rank}
        self._queued_through = 0
        self._delivered: set[int] = set()  # Dropped from `_ids` when they reach the front.

    def choose(self, room: int, most: int, oldest_id: int) -> list[OutboxRow]:
        """As many as fit in `room` bytes. They stay queued until `note_delivered`, or they leave the outbox."""
        self._queue_new_records()
        counters, chosen = self._outbox.counters, list[OutboxRow]()
        has_past = self._outbox.has_past()
        for rank, ids in self._ids.items():
            while ids and (ids[0] < oldest_id or ids[0] in self._delivered):
                self._delivered.discard(ids.popleft())
            # Without past records the backlog is all current statuses, and only a few are worth sending twice.
            if not has_past and (rank is _Rank.FINISHED or len(ids) > counters.held // 4):
                continue
            kept = []
            while ids and room > 0 and len(chosen) < most:
                row_id = ids.popleft()
                if row_id in self._delivered:
                    self._delivered.remove(row_id)
                elif row := self._outbox.newest_record(row_id):
                    kept.append(row_id)
                    room -= row.size
                    chosen += [row] if room >= 0 else []
            ids.extendleft(reversed(kept))
        return chosen

    def note_delivered(self, row_ids: frozenset[int]) -> None:
        self._delivered |= row_ids

    def _queue_new_records(self) -> None:
        for row_id, record, has_earlier in self._outbox.newest_records(self._queued_through):
            self._ids[_rank(record, has_earlier)].append(row_id)
            self._queued_through = row_id
