"""Notes whether each report of records arrived. That sets the next one's size, its `latest`, and when it is sent."""

import random
from typing import NamedTuple

from podcourier.edge.state.outbox import Outbox
from podcourier.edge.uplink.headers import Header
from podcourier.edge.uplink.latest import LatestQueue
from podcourier.edge.uplink.logs import LogSender
from podcourier.edge.uplink.packing import FilledReport
from podcourier.edge.uplink.sizing import ReportSize
from podcourier.edge.uplink.stuck import StuckDetector
from podcourier_schemas import Ack

_SHORTEST_TIMEOUT_S = 5.0


class SentReport(NamedTuple):
    report: FilledReport
    header: Header
    conn: int | None

    def is_answered_by(self, ack: Ack) -> bool:
        return (ack.conn, ack.n) == (self.conn, self.header.n)


class InFlight:
    def __init__(
        self, outbox: Outbox, max_report: int, heartbeat: float, rng: random.Random, sends_output: bool
    ) -> None:
        self._outbox = outbox
        self.sent: SentReport | None = None  # The last report with records or logs, until an ack follows it.
        self.latest = LatestQueue(outbox)
        self.logs = LogSender(outbox, heartbeat, rng, sends_output)
        self.size = ReportSize(max_report, heartbeat)
        self.stuck = StuckDetector(heartbeat, rng)
        self._round_trip = self._latency = 0.0  # Of the last report of any kind, and of the last heartbeat.

    @property
    def timeout(self) -> float:
        return max(_SHORTEST_TIMEOUT_S, 3 * self._round_trip)

    def note_round_trip(self, header: Header, now: float) -> None:
        self._round_trip = now - header.at
        if not header.has_records and not (self.sent and self.sent.header is header):
            self._latency = self._round_trip

    def note_ack(self, ack: Ack, has_advanced: bool, now: float) -> None:
        """The ack answers that report or a later one, so it tells whether the records arrived."""
        sent, self.sent = self.sent, None
        if sent:
            is_its_own = sent.is_answered_by(ack)
            # Logs do not move the position, so a report of logs alone counts as lost without its own ack.
            if ack.seq < sent.report.last_seq or not (sent.report.records or is_its_own):
                self._note_lost(sent.report, sent.conn != ack.conn, now)
            else:
                self._note_delivered(sent, is_its_own, now)
        if has_advanced:
            self.stuck.clear()
        if sent and sent.is_answered_by(ack) and ack.lacks is not None:
            self.logs.note_stored(sent.report.logs, ack.lacks, now, sent.header.wall)

    def _note_lost(self, report: FilledReport, was_disconnected: bool, now: float) -> None:
        self.size.note_lost(len(report.payload), could_be_smaller=not report.is_smallest)
        if report.records:
            self.stuck.note_lost(report, was_disconnected, now)
        elif report.is_smallest:
            self.logs.note_lost_alone(now)

    def _note_delivered(self, sent: SentReport, is_timed: bool, now: float) -> None:
        self.latest.note_delivered(sent.report.latest_ids)
        self.size.note_delivered(len(sent.report.payload))
        if is_timed:
            self._round_trip = now - sent.header.at
            self.size.note_timing(len(sent.report.payload), self._round_trip, self._latency)

    def note_disconnected(self) -> None:
        # If no report of ours was the cause, the broker may be restarting with another limit.
        if not self.sent:
            self.stuck.retry_at_once()

    def note_new_stream(self) -> None:
        self.sent, self.latest = None, LatestQueue(self._outbox)
        self.stuck.clear()
