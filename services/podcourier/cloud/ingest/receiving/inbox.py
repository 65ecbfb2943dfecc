"""Queues messages for ingest, so that no node's messages wait long for another's.

Nodes take turns, and small messages have a lane of their own. A report that takes long to decode is decoded over
several turns. A node that has had more than its share is paused: see `shedding.py`.

The database works without the GIL, so a second thread decodes the next messages while it writes a batch.
"""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.receiving.shedding import Shares, Work
from podcourier.cloud.ingest.transaction import Outcome
from podcourier_schemas.limits import KIB, MIB, REPORT_WIRE_BYTES

TOTAL_BYTES = 128 * MIB
BYTES_PER_NODE = 8 * MIB
_OVERHEAD_BYTES = 512  # Added to each payload's size, for the memory and the work that any message takes.
_SMALL_BYTES = 2 * KIB
_LANE_BYTES = 2 * MIB  # Decompressed bytes that one batch takes from each lane.
_TURN_S = 0.02  # A batch takes no further message from a node once its messages are this much work.
_DECODING_TURN_S = 0.1
_RECORDS_AT_ONCE = 100
_STARTED_BYTES = 32 * MIB  # Decompressed. Past it, a report is decoded in one turn, to bound the memory.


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
        # A node with queued messages is in one of two lanes, by the size of its next message.
        self._small: deque[str] = deque()
        self._large: deque[str] = deque()
        self._started: dict[str, Work] = {}  # Decoded in part or in full, and still the first of its queue.
        # A paused node has no queue: only its newest message, and when the pause's first one arrived.
        self._paused_until: dict[str, float] = {}
        self._newest: dict[str, tuple[bytes, float]] = {}
        self._unheard_since: dict[str, float] = {}
        self._shares = Shares()
        self._batch: list[Work] = []
        self.shed: Counter[str] = Counter()  # By node. The caller may clear it.

    def __len__(self) -> int:
        """The messages that can be taken."""
        return self._count

    def has_room(self) -> bool:
        return self._bytes < TOTAL_BYTES

    def waiting_since(self) -> dict[str, float]:
        """By node, when the oldest of its messages that have not been handled arrived."""
        return {node: queue[0].at for node, queue in self._queues.items()} | self._unheard_since

    def add(self, node: str, payload: bytes, at: float) -> bool:
        """False if a message was shed. It gets no ack, so an edge sends it again."""
        if node in self._newest:
            self._newest[node] = payload, at
        elif node in self._paused_until:
            self._newest[node], self._unheard_since[node] = (payload, at), at
            return True
        elif self._bytes_of.get(node, 0) <= BYTES_PER_NODE:
            self._append(node, payload[: REPORT_WIRE_BYTES + 1], at)  # Enough to be refused as too long.
            return True
        self.shed[node] += 1
        return False

    def take_batch(self) -> list[DecodedMessage]:
        """Decode the next messages, as many as can be stored in a fraction of a second. There may be none yet."""
        self._batch = []
        worked: dict[str, float] = defaultdict(float)
        for node in [*self._take(self._small, worked), *self._take(self._large, worked)]:
            self._lane(node).append(node)
        return [work.message for work in self._batch]

    @contextmanager
    def decoding_ahead(self) -> Iterator[None]:
        """Decode for the next batch until the block ends. The block must not use the inbox."""
        if not self:
            yield
            return
        stop = threading.Event()
        thread = threading.Thread(target=self.decode_ahead, args=(stop.is_set,), name="decoder", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def decode_ahead(self, must_stop: Callable[[], bool]) -> None:
        """Decode the messages that are next in turn. They stay queued, so a pause can still shed them."""
        started = self._started
        room = _LANE_BYTES - sum(_room_taken(work.message) for work in started.values())
        for node in chain(self._small, self._large):
            is_new = node not in started
            if must_stop() or (is_new and room <= 0):
                return
            if is_new:
                started[node] = self._decode_step(node)
            while not (started[node].message.is_whole or must_stop()):
                started[node] = self._decode_step(node, started[node])
            if is_new:
                room -= _room_taken(started[node].message)

    def settle(self, outcome: Outcome, now: float) -> None:
        """Call this once the last batch is stored. `now` is monotonic, here and in `resume`."""
        batch, self._batch = self._batch, []
        for node, until in self._shares.charge(batch, outcome, now).items():
            self._paused_until[node] = until
            self._started.pop(node, None)
            if node in self._queues:
                self._lane(node).remove(node)
            while node in self._queues:
                self.add(node, *self._pop(node))

    def resume(self, now: float) -> None:
        """End the pauses that are over."""
        for node in [node for node, until in self._paused_until.items() if until <= now]:
            del self._paused_until[node]
            if node in self._newest:
                del self._unheard_since[node]
                self.add(node, *self._newest.pop(node))

    def _lane(self, node: str) -> deque[str]:
        return self._small if len(self._queues[node][0].payload) <= _SMALL_BYTES else self._large

    def _append(self, node: str, payload: bytes, at: float) -> None:
        if node in self._queues:
            self._queues[node].append(_Queued(payload, at))
        else:
            self._queues[node], self._bytes_of[node] = deque([_Queued(payload, at)]), 0
            self._lane(node).append(node)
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
        room, turn_over = _LANE_BYTES, []
        while lane and room > 0:
            work = self._decode(node := lane.popleft())
            if not work.message.is_whole:
                self._started[node] = work
                turn_over.append(node)
                room -= _LANE_BYTES // 2
                continue
            self._pop(node)
            self._batch.append(work)
            worked[node] += work.seconds
            if node in self._queues:
                (self._lane(node) if worked[node] < _TURN_S else turn_over).append(node)
            room -= _room_taken(work.message)
        return turn_over

    def _decode(self, node: str) -> Work:
        """Decode a node's next message, or as much of it as a turn allows."""
        work = self._started.pop(node, None)
        turn_ends_s = (work.decoding_s if work else 0) + _DECODING_TURN_S
        while work is None or not work.message.is_whole:
            if work and work.decoding_s > turn_ends_s and self._may_hold(work.message):
                break
            work = self._decode_step(node, work)
        return work

    def _decode_step(self, node: str, work: Work | None = None) -> Work:
        """Decode a few more records of `work`, or the first few of the node's next message."""
        started = self._cpu_clock()
        if work:
            _, message, earlier_s = work
            message.decode_records(_RECORDS_AT_ONCE)
        else:
            payload, at = self._queues[node][0]
            message, earlier_s = DecodedMessage.of(node, payload, _RECORDS_AT_ONCE), 0.0
            message.arrived_at = at
        return Work(node, message, earlier_s + self._cpu_clock() - started)

    def _may_hold(self, message: DecodedMessage) -> bool:
        held = sum(work.message.size for work in self._started.values())
        return held + message.size <= _STARTED_BYTES


def _room_taken(message: DecodedMessage) -> int:
    """Four records take about as much work as one message."""
    return message.size + _OVERHEAD_BYTES * (1 + len(message.records) // 4)
