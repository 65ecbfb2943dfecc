"""The edge's side of the protocol: what to send next, and what an ack means.

It touches no network and reads no clock. `now` is a monotonic time in seconds, and `wall` is Unix time.
One report is in flight at a time. A handshake is a heartbeat that must be answered before records follow.
A stream is one numbering of records. A new one begins by resending every pod, which repairs the cloud's copy.
While the site is stuck, its records are due only now and then, and its heartbeats go on.

| state                 | event                                    | next state                            |
|-----------------------|------------------------------------------|---------------------------------------|
| DISCONNECTED          | the broker accepts a connection          | HANDSHAKE_DUE                         |
| HANDSHAKE_DUE         | `wake_at` arrives                        | HANDSHAKE_SENT                        |
| IDLE                  | records, logs, `node` or a heartbeat due | REPORT_SENT                           |
| IDLE                  | a new stream is due                      | HANDSHAKE_DUE, in the new stream      |
| either _SENT          | an ack of a position that we have sent   | IDLE                                  |
| either _SENT          | an ack with any other stream or position | HANDSHAKE_DUE, in a new stream        |
| either _SENT          | an ack with an error                     | HANDSHAKE_DUE, about a heartbeat away |
| either _SENT          | no ack by `wake_at`                      | HANDSHAKE_SENT, with backoff          |
| any that is connected | a write to the outbox fails              | HANDSHAKE_DUE, a few seconds away     |
| any                   | the connection ends                      | DISCONNECTED                          |
"""

import math
import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from podcourier.backoff import backoff
from podcourier.edge.state.errors import DiskFault
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.uplink.clones import CloneDetector
from podcourier.edge.uplink.features import CloudFeatures
from podcourier.edge.uplink.headers import Header, node_keys, position
from podcourier.edge.uplink.in_flight import InFlight, SentReport
from podcourier.edge.uplink.packing import FilledReport, pack
from podcourier_schemas import Ack, encode
from podcourier_schemas.codec import Encoding
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, KIB
from podcourier_schemas.messages import BY_POD_FEATURE, LOGS_FEATURE

DAY_S = 86_400
_DAILY_JITTER = 0.1
_RUN_TIME_PER_START_S = 60  # Added at each start, so that even `--once` runs reach the daily resend.
_FIRST_RETRY_S = 1.0
_STREAM_BACKOFF_RESET_S = 600


class DeliveryState(Enum):
    DISCONNECTED = auto()
    HANDSHAKE_DUE = auto()
    HANDSHAKE_SENT = auto()
    IDLE = auto()
    REPORT_SENT = auto()


@dataclass(frozen=True)
class DeliverySettings:
    heartbeat: float = DEFAULT_HEARTBEAT_S
    encoding: Encoding = "packed"
    max_report: int = 128 * KIB


def daily_restatement_after(stream: str) -> float:
    """Seconds of running time. The stream's random id spreads out the sites that started together."""
    return DAY_S * (1 - _DAILY_JITTER * zlib.crc32(stream.encode()) / 2**32)


class Delivery:
    def __init__(
        self,
        outbox: Outbox,
        settings: DeliverySettings,
        now: float,
        rng: random.Random,
        sends_output: bool = True,
    ) -> None:
        """`sends_output`: the agent runs with --crash-logs."""
        self._outbox, self._settings, self._rng = outbox, settings, rng
        self.node_info: Json = {}  # The agent's own keys for the report's `node`.
        self.uptime_at: Callable[[float], list[int] | None] = lambda _: None  # For a monotonic time.
        self.outbox_is_current = False  # Every source was read in full, and every change is in the outbox.
        self.state = DeliveryState.DISCONNECTED
        self.wake_at = self._heartbeat_at = self._stream_started_at = self._counted_until = now
        self._recent_streams = 0
        self._in_flight = InFlight(outbox, settings.max_report, settings.heartbeat, rng, sends_output)
        self._reset_connection(None)
        outbox.counters.ran_s += _RUN_TIME_PER_START_S

    def _reset_connection(self, conn: int | None) -> None:
        self._conn = conn
        self.refusal: str | None = None
        self.unanswered = 0
        self.features = CloudFeatures()
        self._n = 0  # The number of the last report sent.
        self._answered_n = 0  # Acks up to this number are late or repeated.
        self._last_sent: Header | None = None
        self._last_acked: Header | None = None
        self._clones = CloneDetector(self._settings.heartbeat)

    @property
    def is_answered(self) -> bool:
        return self.state in (DeliveryState.IDLE, DeliveryState.REPORT_SENT)

    @property
    def stuck_error(self) -> str | None:
        return self._in_flight.stuck.error

    @property
    def is_settled(self) -> bool:
        """The cloud has acknowledged everything, and nothing is left to send."""
        counters = self._outbox.counters
        return self.state is DeliveryState.IDLE and not (
            counters.held or counters.must_restate or self._has_logs_to_send or self._has_node_update()
        )

    @property
    def _has_logs_to_send(self) -> bool:
        """With an older cloud, logs wait for its upgrade."""
        return bool(self._outbox.counters.logs_held) and LOGS_FEATURE in self.features.names

    def connected(self, conn: int, now: float) -> None:
        self._reset_connection(conn)
        self._handshake_at(now)

    def disconnected(self) -> None:
        self.state, self.features = DeliveryState.DISCONNECTED, CloudFeatures()
        self._in_flight.note_disconnected()

    def bye(self, conn: int, clean: bool = False) -> bytes:
        """`clean`: the agent is stopping, and this is not its will."""
        keys = position(self._outbox.counters, conn) | {"bye": True}
        return self._encode_small(keys | {"clean": True} if clean else keys)

    def count_running_time(self, now: float) -> None:
        """The count reaches the disk with the next write, so that an idle edge writes nothing."""
        self._outbox.counters.ran_s += now - self._counted_until
        self._counted_until = now

    def next_report(self, now: float, wall: float) -> bytes | None:
        """Call this at `wake_at`, and whenever anything else has changed."""
        self.count_running_time(now)
        if self.state is DeliveryState.IDLE:
            return self._send_if_due(now, wall)
        if self.state is DeliveryState.DISCONNECTED or now < self.wake_at:
            return None
        if self.state is not DeliveryState.HANDSHAKE_DUE:
            self.unanswered += 1
        return self._send_heartbeat(now, wall, DeliveryState.HANDSHAKE_SENT)

    def handle_ack(self, ack: Ack, now: float) -> None:
        if self.state is DeliveryState.DISCONNECTED:
            return
        if ack.conn == self._conn:
            self.features.note_ack(ack)
        if ack.conn != self._conn or ack.n is None or not self._answered_n < ack.n <= self._n:
            self._note_stray_ack(ack, now)
            return
        self._answered_n, self.unanswered, self.refusal = self._n, 0, ack.error
        counters = self._outbox.counters
        try:
            if ack.error:
                self._handshake_at(now + self._settings.heartbeat * self._rng.uniform(0.8, 1))
            elif ack.stream == counters.stream and counters.acked <= ack.seq <= counters.sent:
                self._accept_ack(ack, now)
            else:
                self._start_new_stream(ack.stream, now, may_repeat=ack.stream is not None)
        except DiskFault:
            self._handshake_at(now + self._retry_delay(3))

    def _note_stray_ack(self, ack: Ack, now: float) -> None:
        """A late ack, or one for another connection, deletes nothing but shows what the cloud has handled."""
        if ack.error or ack.stream != self._outbox.counters.stream:
            return
        if ack.conn != self._conn:
            if self.is_answered:
                self._clones.note(ack, now)
        elif self._last_acked and (ack.n or 0) < self._last_acked.n:
            self._last_acked = None  # That older report's `node` may have overwritten the current one.

    def _accept_ack(self, ack: Ack, now: float) -> None:
        has_advanced = ack.seq > self._outbox.counters.acked
        self._outbox.acknowledge(ack.seq)
        self.state = DeliveryState.IDLE
        if last := self._last_sent:
            self.wake_at = self._heartbeat_at = last.at + self._settings.heartbeat
            if ack.n == last.n:
                self._last_acked = last
                self._in_flight.note_round_trip(last, now)
        sent = self._in_flight.sent
        if sent and sent.is_answered_by(ack):
            self._note_ignored_features(sent.report, ack)
        self._in_flight.note_ack(ack, has_advanced, now)

    def _note_ignored_features(self, report: FilledReport, ack: Ack) -> None:
        """The cloud may have been rolled back since it named them."""
        if report.logs and ack.lacks is None:
            self.features.note_ignored(LOGS_FEATURE)
        if report.is_by_pod and ack.seq < report.last_seq:
            self.features.note_ignored(BY_POD_FEATURE)
            self._last_acked = None  # Its `node` and `live` were ignored with it.

    def _start_new_stream(
        self, replaces: str | None, now: float, daily: bool = False, may_repeat: bool = False
    ) -> None:
        self._outbox.start_new_stream(replaces, daily, may_repeat)
        self._last_acked = None
        self._in_flight.note_new_stream()
        self._clones = CloneDetector(self._settings.heartbeat)
        is_recent = now - self._stream_started_at < _STREAM_BACKOFF_RESET_S
        self._recent_streams, self._stream_started_at = self._recent_streams + 1 if is_recent else 1, now
        # Each new stream resends every pod, so back off when they keep coming.
        self._handshake_at(
            now + (self._retry_delay(self._recent_streams - 2) if self._recent_streams > 2 else 0)
        )

    def _handshake_at(self, moment: float) -> None:
        self.state, self.wake_at = DeliveryState.HANDSHAKE_DUE, moment

    def _retry_delay(self, failures: int) -> float:
        return backoff(failures, _FIRST_RETRY_S, self._settings.heartbeat, self._rng)

    def _send_if_due(self, now: float, wall: float) -> bytes | None:
        counters, retry_at = self._outbox.counters, self._in_flight.stuck.retry_at
        if not counters.held:
            retry_at = self._in_flight.logs.retry_at if self._has_logs_to_send else math.inf
        needs_resync = counters.must_restate or self._clones.has_found_clone()
        is_a_day_old = counters.ran_s >= daily_restatement_after(counters.stream)
        try:
            if counters.sent == counters.acked and (needs_resync or is_a_day_old):
                self._start_new_stream(counters.stream, now, daily=not needs_resync)
                return self.next_report(now, wall)
            if now >= retry_at:
                return self._send_records(now, wall)
        except DiskFault:
            self._handshake_at(now + self._retry_delay(3))
            return None
        if now >= self._heartbeat_at or self._has_node_update():
            return self._send_heartbeat(now, wall, DeliveryState.REPORT_SENT)
        self.wake_at = min(self._heartbeat_at, retry_at)
        return None

    def _send_heartbeat(self, now: float, wall: float, next_state: DeliveryState) -> bytes:
        header = self._header(0, now, wall)
        self._await_ack(header, next_state)
        return self._encode_small(self._keys(header))

    def _send_records(self, now: float, wall: float) -> bytes:
        report = pack(
            self._outbox,
            lambda count: self._keys(self._header(count, now, wall)),
            self._in_flight.size.bytes,
            self._settings.encoding,
            self._in_flight.latest,
            self._in_flight.logs if self._has_logs_to_send else None,
            may_group=BY_POD_FEATURE in self.features.names,
        )
        self._outbox.mark_sent(report.last_seq)
        header = self._header(report.records, now, wall)
        self._in_flight.sent = SentReport(report, header, self._conn)
        self._await_ack(header, DeliveryState.REPORT_SENT)
        return report.payload

    def _await_ack(self, header: Header, state: DeliveryState) -> None:
        if state is DeliveryState.HANDSHAKE_SENT:
            timeout = self._retry_delay(self.unanswered + 2)
        else:
            timeout = self._in_flight.timeout
        self.state, self.wake_at = state, header.at + min(timeout, self._settings.heartbeat)
        self._n, self._last_sent = header.n, header
        self.features.note_sent(header, self._outbox.counters)

    def _node(self, backlog: int) -> Json:
        counts = {"backlog": backlog, "dropped": self._outbox.counters.dropped}
        own = {"heartbeat": self._settings.heartbeat, "stuck": self._in_flight.stuck.lost_bytes}
        return node_keys(self.node_info | own | counts)

    def _has_node_update(self) -> bool:
        """The cloud lacks the current `node`, or has yet to get a `live` report."""
        acked, held = self._last_acked, self._outbox.counters.held
        is_live = self.outbox_is_current and not held
        return acked is None or acked.node != self._node(held) or (is_live and not acked.live)

    def _header(self, count: int, now: float, wall: float) -> Header:
        """The header of the next report, if that carries `count` records."""
        counters, acked = self._outbox.counters, self._last_acked
        node, live = self._node(counters.held - count), self.outbox_is_current and count == counters.held
        cloud_has_node = (
            acked is not None
            and acked is self._last_sent  # After an unanswered report, the cloud may have either `node`.
            and acked.node == node
            and counters.acked > 0
            and not self.features.must_ask(counters)
            and acked.has_same_clock(now, wall)
        )
        cloud_has_runs = acked and acked is self._last_sent and acked.node.get("runs") == node.get("runs")
        return Header(self._n + 1, now, wall, live, node, not cloud_has_node, not cloud_has_runs, count > 0)

    def _keys(self, header: Header) -> Json:
        return header.keys(self._outbox.counters, self._conn, self.uptime_at(header.at))

    def _encode_small(self, report: Json) -> bytes:
        """Skip compression, which would make a heartbeat longer."""
        encoding = self._settings.encoding
        return encode(report, "msgpack" if encoding == "packed" else encoding)
