"""Queues messages for ingest. Nodes take turns, and small messages never wait behind another node's backlog.

A node that has had more than its share is paused: see `shedding.py`.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.shedding import Pause, Shares, Work
from podcourier_schemas.limits import KIB, MIB, REPORT_WIRE_BYTES

TOTAL_BYTES = 128 * MIB
BYTES_PER_NODE = 8 * MIB
_OVERHEAD_BYTES = 512  # Added to each payload's size, for the memory and the work that any message takes.
_SMALL_BYTES = 2 * KIB
_LANE_BYTES = 2 * MIB  # Decompressed bytes that one batch takes from each lane.
_TURN_S = 0.02  # A batch takes no more from a node once its messages are this much work.


class _Queued(NamedTuple):
    payload: bytes
    at: float


class Inbox:
    def __init__(self, cpu_clock: Callable[[], float] = time.thread_time) -> None:
        self._cpu_clock = cpu_clock
        self._queues: dict[str, deque[_Queued]] = {}
        self._bytes_of: dict[str, int] = {}
        self._bytes = 0
        self._count = 0
        # A node with queued messages is in one of two lanes, by the size of its next message, or is paused.
        self._small: deque[str] = deque()
        self._large: deque[str] = deque()
        self._pauses: dict[str, Pause] = {}
        # For a node whose pause sheds: its newest message, and when the pause's first one arrived.
        self._newest: dict[str, tuple[bytes, float]] = {}
        self._unheard_since: dict[str, float] = {}
        self._shares = Shares()
        self._batch: list[Work] = []
        self.shed: Counter[str] = Counter()  # By node. The caller may clear it.

    def __len__(self) -> int:
        """The messages that can be taken."""
        return self._count - sum(len(self._queues.get(node, ())) for node in self._pauses)

    def has_room(self) -> bool:
        return self._bytes < TOTAL_BYTES

    def waiting_since(self) -> dict[str, float]:
        """By node, when the oldest of its messages that have not been handled arrived."""
        return {node: queue[0].at for node, queue in self._queues.items()} | self._unheard_since

    def add(self, node: str, payload: bytes, at: float) -> bool:
        """False if a message was shed. It gets no ack, so an edge sends it again."""
        if node in self._newest:
            self._newest[node] = payload, at
        elif node in self._pauses and self._pauses[node].sheds:
            self._newest[node], self._unheard_since[node] = (payload, at), at
            return True
        elif self._bytes_of.get(node, 0) <= BYTES_PER_NODE:
            self._append(node, payload[: REPORT_WIRE_BYTES + 1], at)  # Enough to be refused as too long.
            return True
        self.shed[node] += 1
        return False

    def take_batch(self) -> list[DecodedMessage]:
        """Decode the next messages, as many as can be stored in a fraction of a second."""
        self._batch = []
        worked: dict[str, float] = defaultdict(float)
        for node in [*self._take(self._small, worked), *self._take(self._large, worked)]:
            self._join_lane(node)
        return [work.message for work in self._batch]

    def settle(self, acks: Iterable[tuple[str, bytes]], now: float) -> None:
        """Call this once the last batch is stored. `now` is monotonic, here and in `resume`."""
        batch, self._batch = self._batch, []
        for node, pause in self._shares.charge(batch, acks, now).items():
            self._pauses[node] = pause
            if queue := self._queues.get(node):
                self._lane(queue[0].payload).remove(node)
                while pause.sheds and node in self._queues:
                    self.add(node, *self._pop(node))

    def resume(self, now: float) -> None:
        """End the pauses that are over."""
        for node in [node for node, pause in self._pauses.items() if pause.until <= now]:
            del self._pauses[node]
            if node in self._newest:
                del self._unheard_since[node]
                self.add(node, *self._newest.pop(node))
            elif node in self._queues:
                self._join_lane(node)

    def _lane(self, payload: bytes) -> deque[str]:
        return self._small if len(payload) <= _SMALL_BYTES else self._large

    def _join_lane(self, node: str) -> None:
        self._lane(self._queues[node][0].payload).append(node)

    def _append(self, node: str, payload: bytes, at: float) -> None:
        if node not in self._queues:
            self._queues[node], self._bytes_of[node] = deque(), 0
            if node not in self._pauses:
                self._lane(payload).append(node)
        self._queues[node].append(_Queued(payload, at))
        self._account(node, payload, 1)

    def _pop(self, node: str) -> _Queued:
        queued = self._queues[node].popleft()
        self._account(node, queued.payload, -1)
        if not self._queues[node]:
            del self._queues[node], self._bytes_of[node]
        return queued

    def _account(self, node: str, payload: bytes, sign: int) -> None:
        cost = sign * (len(payload) + _OVERHEAD_BYTES)
        self._bytes_of[node] += cost
        self._bytes += cost
        self._count += sign

    def _take(self, lane: deque[str], worked: dict[str, float]) -> list[str]:
        """Add to the batch. Return the nodes that left the lane with messages, because their turn is over."""
        room, turn_over, started = _LANE_BYTES, [], self._cpu_clock()
        while lane and room > 0:
            node = lane.popleft()
            payload, at = self._pop(node)
            message = DecodedMessage.of(node, payload)
            message.arrived_at = at
            ended = self._cpu_clock()
            self._batch.append(work := Work.of(node, message, ended - started))
            started = ended
            worked[node] += work.seconds
            if node in self._queues and worked[node] < _TURN_S:
                self._join_lane(node)
            elif node in self._queues:
                turn_over.append(node)
            # Four records take about as much work as one message.
            room -= message.size + _OVERHEAD_BYTES * (1 + len(message.records) // 4)
        return turn_over
