"""Notes whether each report of records arrived. That sets the next one's size, its `latest`, and when it is sent."""

import random
from typing import NamedTuple

from podcourier.edge.state.outbox import Outbox
from podcourier.edge.uplink.headers import Header
from podcourier.edge.uplink.latest import LatestQueue
from podcourier.edge.uplink.packing import FilledReport
from podcourier.edge.uplink.sizing import ReportSize
from podcourier.edge.uplink.stuck import StuckDetector
from podcourier_schemas import Ack

_SHORTEST_TIMEOUT_S = 5.0


class SentReport(NamedTuple):
    report: FilledReport
    header: Header
    conn: str | None


class InFlight:
    def __init__(self, outbox: Outbox, max_report: int, heartbeat: float, rng: random.Random) -> None:
        self._outbox = outbox
        self.sent: SentReport | None = None  # The last report with records, until an ack follows it.
        self.latest = LatestQueue(outbox)
        self.size = ReportSize(max_report, heartbeat)
        self.stuck = StuckDetector(heartbeat, rng)
        self._round_trip = self._latency = 0.0  # Of the last report of any kind, and of the last heartbeat.

    @property
    def timeout(self) -> float:
        return max(_SHORTEST_TIMEOUT_S, 3 * self._round_trip)

    def note_round_trip(self, header: Header, now: float) -> None:
        self._round_trip = now - header.at
        if not header.has_records:
            self._latency = self._round_trip

    def note_ack(self, ack: Ack, has_advanced: bool, now: float) -> None:
        """The ack answers that report or a later one, so it tells whether the records arrived."""
        sent, self.sent = self.sent, None
        if sent and ack.seq < sent.report.last_seq:
            self.size.note_lost(len(sent.report.payload), could_be_smaller=not sent.report.is_smallest)
            self.stuck.note_lost(sent.report, sent.conn != ack.conn, now)
        elif sent:
            self.latest.note_delivered(sent.report.latest_ids)
            self.size.note_delivered(len(sent.report.payload))
            if (ack.conn, ack.n) == (sent.conn, sent.header.n):
                self.note_round_trip(sent.header, now)
                self.size.note_timing(len(sent.report.payload), self._round_trip, self._latency)
        if has_advanced:
            self.stuck.clear()

    def note_disconnected(self) -> None:
        # If no report of ours was the cause, the broker may be restarting with another limit.
        if not self.sent:
            self.stuck.retry_at_once()

    def note_new_stream(self) -> None:
        self.sent, self.latest = None, LatestQueue(self._outbox)
        self.stuck.clear()
