"""Queues messages for ingest. Nodes take turns, and small messages never wait behind another node's backlog."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier_schemas.limits import KIB, MIB, REPORT_WIRE_BYTES

TOTAL_BYTES = 128 * MIB
BYTES_PER_NODE = 8 * MIB
_OVERHEAD_BYTES = 512  # Added to each payload's size, for the memory and the work that any message takes.
_SMALL_BYTES = 2 * KIB
_LANE_BYTES = 2 * MIB  # Decompressed bytes that one batch takes from each lane.


class _Queued(NamedTuple):
    payload: bytes
    at: float


class Inbox:
    def __init__(self) -> None:
        self._queues: dict[str, deque[_Queued]] = {}
        self._bytes_of: dict[str, int] = {}
        self._bytes = 0
        self._count = 0
        # A node with queued messages is in one of two lanes, by the size of its next message.
        self._small: deque[str] = deque()
        self._large: deque[str] = deque()

    def __len__(self) -> int:
        return self._count

    def has_room(self) -> bool:
        return self._bytes < TOTAL_BYTES

    def oldest(self) -> float | None:
        return min((queue[0].at for queue in self._queues.values()), default=None)

    def add(self, node: str, payload: bytes, at: float) -> bool:
        """False if the node's queue is full. Its edge gets no ack, and sends the report again."""
        if self._bytes_of.get(node, 0) > BYTES_PER_NODE:
            return False
        payload = payload[: REPORT_WIRE_BYTES + 1]  # Enough to be refused as too long.
        if node not in self._queues:
            self._queues[node], self._bytes_of[node] = deque(), 0
            self._lane(payload).append(node)
        self._queues[node].append(_Queued(payload, at))
        self._account(node, payload, 1)
        return True

    def take_batch(self) -> list[DecodedMessage]:
        """Decode the next messages, as many as can be stored in a fraction of a second."""
        return [*self._take(self._small), *self._take(self._large)]

    def _lane(self, payload: bytes) -> deque[str]:
        return self._small if len(payload) <= _SMALL_BYTES else self._large

    def _account(self, node: str, payload: bytes, sign: int) -> None:
        cost = sign * (len(payload) + _OVERHEAD_BYTES)
        self._bytes_of[node] += cost
        self._bytes += cost
        self._count += sign

    def _take(self, lane: deque[str]) -> Iterator[DecodedMessage]:
        room = _LANE_BYTES
        while lane and room > 0:
            node = lane.popleft()
            queue = self._queues[node]
            payload = queue.popleft().payload
            self._account(node, payload, -1)
            if queue:
                self._lane(queue[0].payload).append(node)
            else:
                del self._queues[node], self._bytes_of[node]
            message = DecodedMessage.of(node, payload)
            # Four records take about as much work as one message.
            room -= message.size + _OVERHEAD_BYTES * (1 + len(message.records) // 4)
            yield message
