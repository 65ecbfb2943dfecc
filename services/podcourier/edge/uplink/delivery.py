"""The edge's side of the protocol: what to send next, and what an ack means.

It touches no network and reads no clock. `now` is a monotonic time in seconds.
"""

import random
from dataclasses import dataclass
from typing import NamedTuple

from podcourier.backoff import backoff
from podcourier.edge.state.errors import DiskFault
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import clock_milliseconds
from podcourier.edge.uplink.packing import pack
from podcourier_schemas import Ack, encode
from podcourier_schemas.codec import Encoding
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, KIB

DAY_S = 86_400
START_COUNTS_AS_S = 60
_SHORTEST_TIMEOUT_S = 5.0
_FIRST_RETRY_S = 1.0
_CLOCK_JUMP_S = 2.0
_SMALLEST_REPORT = 2 * KIB
_ANSWERS_BEFORE_GROWING = 16
_BEATS_THAT_SHOW_A_TWIN = 3
_CALM_S = 600


@dataclass(frozen=True)
class DeliverySettings:
    heartbeat: float = DEFAULT_HEARTBEAT_S
    encoding: Encoding = "packed"
    max_report: int = 128 * KIB


class _Sent(NamedTuple):
    n: int
    at: float
    node: Json
    clock_offset: float
    live: bool


class _Load(NamedTuple):
    """A report with records."""

    through: int
    size: int
    presented: int


class Delivery:
    def __init__(self, outbox: Outbox, settings: DeliverySettings, now: float, rng: random.Random) -> None:
        self._outbox, self._settings, self._rng = outbox, settings, rng
        self.node_info: Json = {}  # What the agent has to say of itself: keys of the report's `node`.
        self.outbox_is_current = (
            False  # Every source has been read whole, and all that was seen is in the outbox.
        )
        self.refusal: str | None = None
        self.unanswered = 0
        self.wake_at = now

        self._conn: str | None = None
        self._n = 0
        self._acted_through = 0
        self._probing = True  # Only heartbeats go out until one is answered.
        self._waiting = False
        self._last_sent: _Sent | None = None
        self._told: _Sent | None = None  # The last report that the cloud is known to have taken.
        self._round_trip = 0.0
        self._load: _Load | None = None
        self._presented = 0
        self._report_limit = settings.max_report
        self._answered_loads = 0
        self._twin_acks: dict[str | int | None, dict[int | None, float]] = {}  # By `conn` and `n`: when.
        self._restarts = 0
        self._restarted_at = now
        self._counted_until = now
        outbox.counters.ran_s += START_COUNTS_AS_S

    @property
    def is_answered(self) -> bool:
        return self._conn is not None and not self._probing

    @property
    def is_settled(self) -> bool:
        """The cloud has all that there is to tell."""
        counters = self._outbox.counters
        return self.is_answered and not (
            self._waiting or counters.held or counters.must_restate or self._has_news()
        )

    def connected(self, conn: str, now: float) -> None:
        self._conn, self._n, self._acted_through = conn, 0, 0
        self._told = self._last_sent = self.refusal = None
        self.unanswered = 0
        self._twin_acks.clear()
        self._probe_at(now)

    def disconnected(self) -> None:
        self._conn = None

    def bye(self, conn: str) -> bytes:
        counters = self._outbox.counters
        return self._encode_small(
            {"stream": counters.stream, "after": counters.acked, "conn": conn, "bye": True}
        )

    def count_running_time(self, now: float) -> None:
        """It reaches the disk with the next write: an idle edge writes nothing."""
        self._outbox.counters.ran_s += now - self._counted_until
        self._counted_until = now

    def next_report(self, now: float, wall: float) -> bytes | None:
        """Call this at `wake_at`, and whenever anything else has changed."""
        self.count_running_time(now)
        if self._conn is None or ((self._waiting or self._probing) and now < self.wake_at):
            return None
        if self._waiting:
            self.unanswered += 1
            self._probing = True
        try:
            if not self._probing:
                self._restate_if_due(now)
            if not self._probing and self._outbox.counters.held:
                return self._send_records(now, wall)
        except DiskFault:
            self._probe_at(now + self._retry_delay(3))
            return None
        if now >= self.wake_at or self._has_news():
            return self._send_heartbeat(now, wall)
        return None

    def handle_ack(self, ack: Ack, now: float) -> None:
        if ack.conn != self._conn or ack.n is None or not self._acted_through < ack.n <= self._n:
            self._overhear(ack, now)
            return
        self._acted_through, self._waiting, self.unanswered = self._n, False, 0
        self.refusal = ack.error
        counters = self._outbox.counters
        try:
            if ack.error:
                self._probe_at(now + self._settings.heartbeat * self._rng.uniform(0.8, 1))
            elif ack.stream == counters.stream and counters.acked <= ack.seq <= counters.sent:
                self._outbox.acknowledge(ack.seq)
                self._carry_on(ack, now)
            else:
                self._restart(ack.stream, now)
        except DiskFault:
            self._probe_at(now + self._retry_delay(3))

    def _overhear(self, ack: Ack, now: float) -> None:
        """An ack that is not for us to act on still shows what the cloud has handled."""
        if ack.error or ack.stream != self._outbox.counters.stream:
            return
        if ack.conn != self._conn:
            if ack.conn is None or not self.is_answered:
                return
            if len(self._twin_acks) > 100:
                self._twin_acks.clear()
            # Late answers to an earlier connection of ours come in a burst. A twin's go on, beat after beat.
            self._twin_acks.setdefault(ack.conn, {}).setdefault(ack.n, now // self._settings.heartbeat)
        elif self._told and (ack.n or 0) < self._told.n:
            self._told = None  # An older `node` may have overwritten ours.

    def _carry_on(self, ack: Ack, now: float) -> None:
        self._probing = False
        if self._last_sent:
            self.wake_at = self._last_sent.at + self._settings.heartbeat
            if ack.n == self._last_sent.n:
                self._told, self._round_trip = self._last_sent, now - self._last_sent.at
        load, self._load = self._load, None
        if load and ack.seq < load.through:
            # A broker with a size limit drops a report in silence, or drops the connection.
            self._report_limit = max(min(self._report_limit, load.size // 2), _SMALLEST_REPORT)
            self._report_limit = min(self._report_limit, self._settings.max_report)
            self._answered_loads = 0
        elif load:
            self._presented = load.presented
            self._answered_loads += 1
            if self._answered_loads % _ANSWERS_BEFORE_GROWING == 0:
                self._report_limit = min(self._report_limit * 2, self._settings.max_report)

    def _restate_if_due(self, now: float) -> None:
        counters = self._outbox.counters
        # A clone shares our stream, and no position shows it. A new stream brings the clash into the open.
        has_twin = any(len({*seen.values()}) >= _BEATS_THAT_SHOW_A_TWIN for seen in self._twin_acks.values())
        irregular = counters.must_restate or has_twin
        if counters.sent == counters.acked and (irregular or counters.ran_s >= DAY_S):
            self._restart(counters.stream, now, daily=not irregular)

    def _restart(self, replaces: str | None, now: float, daily: bool = False) -> None:
        self._outbox.start_new_stream(replaces, daily)
        self._told = self._load = None
        self._presented = 0
        self._twin_acks.clear()
        self._restarts = self._restarts + 1 if now - self._restarted_at < _CALM_S else 1
        self._restarted_at = now
        # Whatever keeps upsetting the stream must not make us spend the link on restatements.
        self._probe_at(now + (self._retry_delay(self._restarts - 2) if self._restarts > 2 else 0))

    def _probe_at(self, moment: float) -> None:
        self._probing, self._waiting, self.wake_at = True, False, moment

    def _retry_delay(self, failures: int) -> float:
        return backoff(failures, _FIRST_RETRY_S, self._settings.heartbeat, self._rng)

    def _node(self, behind: int) -> Json:
        counters = self._outbox.counters
        facts = self.node_info | {
            "heartbeat": self._settings.heartbeat,
            "backlog": behind,
            "dropped": counters.dropped,
        }
        return {key: value for key, value in facts.items() if value}

    def _has_news(self) -> bool:
        told = self._told
        return told is None or told.node != self._node(0) or (self.outbox_is_current and not told.live)

    def _header(self, count: int, now: float, wall: float) -> Json:
        """The keys of report `n`, which carries `count` records."""
        counters, told = self._outbox.counters, self._told
        node, live = self._node(counters.held - count), self.outbox_is_current and count == counters.held
        header: Json = {
            "stream": counters.stream,
            "after": counters.acked,
            "conn": self._conn,
            "n": self._n + 1,
        }
        if counters.replaces:
            header["replaces"] = counters.replaces
        if live:
            header["live"] = True
        # Once a report has gone unanswered, we cannot know which `node` the cloud has.
        is_known = told and told is self._last_sent and told.node == node
        if not (is_known and told and counters.acked and abs(told.clock_offset - wall + now) < _CLOCK_JUMP_S):
            header["node"] = node | {"clock": clock_milliseconds(wall)}
            if counters.daily and not counters.acked:
                header["node"]["daily"] = True
        return header

    def _note_sent(self, count: int, now: float, wall: float, timeout: float) -> None:
        behind = self._outbox.counters.held - count
        self._n += 1
        self._last_sent = _Sent(
            self._n, now, self._node(behind), wall - now, self.outbox_is_current and not behind
        )
        self._waiting, self.wake_at = True, now + min(timeout, self._settings.heartbeat)

    def _timeout(self) -> float:
        return max(_SHORTEST_TIMEOUT_S, 3 * self._round_trip)

    def _encode_small(self, report: Json) -> bytes:
        """zlib makes a heartbeat longer, not shorter."""
        encoding = self._settings.encoding
        return encode(report, "msgpack" if encoding == "packed" else encoding)

    def _send_heartbeat(self, now: float, wall: float) -> bytes:
        payload = self._encode_small(self._header(0, now, wall))
        timeout = self._retry_delay(self.unanswered + 2) if self._probing else self._timeout()
        self._note_sent(0, now, wall, timeout)
        return payload

    def _send_records(self, now: float, wall: float) -> bytes:
        packed = pack(
            self._outbox,
            lambda count: self._header(count, now, wall),
            self._report_limit,
            self._settings.encoding,
            self._presented,
        )
        through = self._outbox.counters.acked + packed.records
        self._outbox.mark_sent(through)
        self._load = _Load(through, len(packed.payload), packed.presented)
        self._note_sent(packed.records, now, wall, self._timeout())
        return packed.payload
