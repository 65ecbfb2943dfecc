"""Messages that wait for ingest. Nodes take turns, and a heartbeat never waits behind another's backlog."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier_schemas.limits import KIB, MIB, REPORT_WIRE_BYTES

BYTES_IN_ALL = 128 * MIB
BYTES_FOR_A_NODE = 8 * MIB
_MESSAGE_COST = 512  # What a message costs beyond its payload, in memory and in work.
_SMALL = 2 * KIB
_LANE_BYTES = 2 * MIB  # Unpacked, for each lane in one batch.


class _Waiting(NamedTuple):
    payload: bytes
    at: float


class Inbox:
    def __init__(self) -> None:
        self._queues: dict[str, deque[_Waiting]] = {}
        self._bytes_of: dict[str, int] = {}
        self._bytes = 0
        self._count = 0
        # Each node with a message stands in one lane, by the size of its next one.
        self._quick: deque[str] = deque()
        self._slow: deque[str] = deque()

    def __len__(self) -> int:
        return self._count

    def has_room(self) -> bool:
        return self._bytes < BYTES_IN_ALL

    def oldest(self) -> float | None:
        return min((queue[0].at for queue in self._queues.values()), default=None)

    def add(self, node: str, payload: bytes, at: float) -> bool:
        """False if the node has too much waiting. Its edge gets no ack, and sends the report again."""
        if self._bytes_of.get(node, 0) > BYTES_FOR_A_NODE:
            return False
        payload = payload[: REPORT_WIRE_BYTES + 1]  # Enough to be refused as too long.
        if node not in self._queues:
            self._queues[node], self._bytes_of[node] = deque(), 0
            self._lane(payload).append(node)
        self._queues[node].append(_Waiting(payload, at))
        self._account(node, payload, 1)
        return True

    def take_batch(self) -> list[DecodedMessage]:
        """Decode the next messages, as many as make a transaction of a fraction of a second."""
        return [*self._take(self._quick), *self._take(self._slow)]

    def _lane(self, payload: bytes) -> deque[str]:
        return self._quick if len(payload) <= _SMALL else self._slow

    def _account(self, node: str, payload: bytes, sign: int) -> None:
        cost = sign * (len(payload) + _MESSAGE_COST)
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
            arrival = DecodedMessage.of(node, payload)
            room -= arrival.size + _MESSAGE_COST * (1 + len(arrival.records) // 4)
            yield arrival
