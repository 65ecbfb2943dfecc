"""The cloud's side of the protocol, for one node. No I/O; times are Unix milliseconds.

An edge numbers its records within a *stream*, and starts a new one whenever it must send all its pods
again. The node's position is its `stream` and `seq`, the number of records stored. The *holder* is the
machine whose report was last accepted. The first row that fits decides what happens to a report:

    report                                                     verdict
    a probe                                                    ignored
    our stream, with `after` <= seq                            accepted
    our stream, with `after` > seq: records are missing        ignored
    another stream on another connection, while the holder     refused
      is online and the name is contested
    another stream from its start, which `replaces` ours       accepted, and seq restarts at 0
      or is the node's first
    any other stream                                           ignored

The name is *contested* if, in the last ten minutes, other connections replaced the stream twice or a
report was refused. The node's `state` is `unseen` until its first report, and then moves as follows:

    state             event                                                 new state
    unseen, offline   a report is accepted                                  online
    online            the holder says bye, or misses three heartbeats       offline
    online            a report is refused                                   conflict
    conflict          ten minutes pass with no refusal                      online if the holder reports, else offline
    conflict          the holder is offline, and its stream is replaced     online
    online            another run of the agent reports                      offline, and online again

An outage begins at a goodbye, or at a will that comes before a heartbeat was missed. Any other begins when the
node was last heard. Its kind is known only when it ends: see `timing/downtime.py`.
"""

from dataclasses import dataclass, field
from enum import Enum

import orjson

from podcourier.cloud.ingest.timing.contact import Arrival, note_report
from podcourier.cloud.ingest.timing.downtime import Absence
from podcourier.cloud.ingest.timing.timeline import TOLERANCE_MS, Timeline
from podcourier.cloud.store.schema.tables import DowntimeRow, NodeHistoryRow, NodeRow
from podcourier_schemas import NodeInfo, Report
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, LATE_HEARTBEAT_MS, MISSED_HEARTBEATS
from podcourier_schemas.messages import STUCK_SOURCE_ERROR

WITHOUT_CERTIFICATE_END = (None, "0.1.0", "0.2.0")  # The versions of agents that do not report it.
CONFLICT_MS = 10 * 60 * 1000
MAX_CLOCK_SKEW_MS = 60 * 1000  # Between the machines of a group.
CONFLICT_ERROR = (
    "conflict: another machine reports under this node's name, and the cloud keeps that one. "
    "Give each machine its own --node."
)
_GAP = "the edge sent all its pods again, as after a reset of its state or the store: history may have a gap"
_ERROR_LENGTH = 1000
_DISK_ERROR_START = "Cannot write the edge's state"


class Verdict(Enum):
    ACCEPTED = "accepted"
    IGNORED = "ignored"
    REFUSED = "refused"


@dataclass(slots=True)
class NodeState(NodeRow):
    transitions: list[NodeHistoryRow] = field(default_factory=list, init=False)  # Since the row was read.
    ended_outage_kind: str | None = field(default=None, init=False)  # Of the stored state, which has ended.
    downtimes: list[DowntimeRow] = field(default_factory=list, init=False)
    stuck_changed: bool = field(default=False, init=False)
    timeline: Timeline = field(init=False)

    def __post_init__(self) -> None:
        if self.timeline_json:
            self.timeline = Timeline(**orjson.loads(self.timeline_json))
        else:  # A new node, or one that 0.1.0 stored.
            skew = round((self.clock_skew_s or 0) * 1000)
            skew = skew if abs(skew) > TOLERANCE_MS else 0
            self.timeline = Timeline(skew=skew, earlier_skew=skew, newest=self.last_seen or 0)

    def handle_report(self, report: Report, has_records: bool, arrived_at: int, now: int) -> Verdict:
        """The caller stores the records of an accepted report, and advances `seq`."""
        if report.probe:
            return Verdict.IGNORED
        conn = conn_text(report.conn)
        gap = False
        if report.stream != self.stream:
            by_holder = conn is not None and conn == self.conn
            if not by_holder and self.present and self._is_contested(now):
                self.refused_at = now
                self._update_state(now, "two machines report under this name")
                return Verdict.REFUSED
            if report.after != 0 or self.stream not in (None, report.replaces):
                return Verdict.IGNORED
            gap = self.stream is not None and not (report.node and report.node.daily)
            self._switch_stream(report, by_holder, now)
        elif report.after > self.seq:
            return Verdict.IGNORED
        if self.timeline.said_goodbye and self.timeline.runs and conn == self.conn:
            return Verdict.ACCEPTED  # It was sent before the goodbye, which another member of a group stored.
        arrival = Arrival(report, has_records, same_conn=conn == self.conn, at=arrived_at)
        back_at = self._end_absence(note_report(self, self.timeline, arrival, now), now)
        if report.node:
            self._update_info(report.node, now)
        self.conn, self.present, self.last_seen = conn, True, now
        self.overdue_at = now + self._timeout_ms
        self._update_state(now, _GAP if gap else "reporting", back_at, always_record=gap)
        return Verdict.ACCEPTED

    def handle_bye(self, conn: str | None, is_clean: bool, arrived_at: int, now: int) -> None:
        if self.present and conn == self.conn:
            self.timeline.said_goodbye, heard_at = is_clean, self.last_seen or 0
            is_on_time = is_clean or arrived_at - heard_at <= self.heartbeat_s * 1000 + LATE_HEARTBEAT_MS
            reason = "the agent stopped" if is_clean else "the agent stopped or lost its link"
            self._go_offline(max(arrived_at, heard_at) if is_on_time else heard_at, reason, now)

    def handle_broker_stop(self, conn: str | None, now: int) -> None:
        """The rows are stale at once, but the node is offline only if it fails to return."""
        if self.present and conn == self.conn:
            self.overdue_at = min(self.overdue_at or now, now - 1)
            self.mark_changed(now)

    def expire(self, listening_since: int, handled_through: int, now: int) -> None:
        """Apply the time-outs. Silence counts only from `listening_since` to `handled_through`."""
        if self.present and (self.last_seen or 0) > now + MAX_CLOCK_SKEW_MS:  # Our clock was set back.
            self.last_seen, self.overdue_at = now, now + self._timeout_ms
        silent_since = max(self.last_seen or 0, listening_since)
        if self.present and silent_since + self._timeout_ms < handled_through:
            self._go_offline(self.last_seen or now, f"{MISSED_HEARTBEATS} heartbeats missed", now)
        elif self.state == "conflict":
            self._update_state(now, "the conflict is over")

    @property
    def is_blocked_by_disk(self) -> bool:
        return self.disk_error is not None and self.disk_error == self.source_error

    def mark_changed(self, now: int) -> None:
        # With the time in it, a restored or re-created row never repeats a version that a reader has seen.
        self.version = max(self.version + 1, now)

    @property
    def _timeout_ms(self) -> int:
        return round(MISSED_HEARTBEATS * self.heartbeat_s * 1000)

    def _go_offline(self, since: int, reason: str, now: int) -> None:
        self.present = False
        self._update_state(now, reason, since if self.state == "online" else now)

    def _end_absence(self, absence: Absence, now: int) -> int:
        """Store what the site did since it was last heard, and return when its outage ended."""
        self.downtimes += [DowntimeRow(self.node, *downtime) for downtime in absence.downtimes]
        self.timeline.said_goodbye = False
        booted_at = self.timeline.booted_at()
        if abs((booted_at or 0) - (self.booted_at or 0)) > TOLERANCE_MS:
            self.booted_at = booted_at
            self.mark_changed(now)
        kind, back_at = absence.outage_kind, now
        if self.state == "offline":
            self._set_outage_kind(kind)
        elif self.state == "online" and kind in ("power", "shutdown"):
            self._go_offline(self.last_seen or now, "the machine restarted", now)
            self._set_outage_kind(kind)
        elif self.state == "online" and kind == "agent":
            # Only the restarts are outages. The broker or the cloud may have caused the rest of the silence.
            for restart in absence.downtimes:
                self.present = True
                self._update_state(now, "reporting", back_at)
                self._go_offline(restart.since, "the agent restarted", now)
                self._set_outage_kind(kind)
                back_at = restart.until
        return back_at

    def _set_outage_kind(self, kind: str | None) -> None:
        if self.transitions:
            self.transitions[-1] = self.transitions[-1]._replace(outage_kind=kind)
        else:
            self.ended_outage_kind = kind

    def _is_contested(self, now: int) -> bool:
        return _is_recent(self.switched_before_at, now) or _is_recent(self.refused_at, now)

    def _switch_stream(self, report: Report, by_holder: bool, now: int) -> None:
        if self.stream is not None and not by_holder:
            self.switched_before_at, self.switched_at = self.switched_at, now
            if not self.present:
                self.refused_at = None
        if report.node and (report.node.dropped or 0) < self.edge_dropped:
            self.edge_dropped = 0  # The edge lost its count, and starts again from 0.
        self.stream, self.seq, self.swept, self.was_live = report.stream, 0, self.pods == 0, False

    def _update_info(self, info: NodeInfo, now: int) -> None:
        addresses = orjson.dumps(info.addresses).decode() if info.addresses else None
        source_error, disk_error = _errors(info)
        self.source_failing_since = (self.source_failing_since or now) if source_error else None
        reported = (addresses, source_error, info.version)
        if reported != (self.addresses, self.source_error, self.agent_version):
            self.addresses, self.source_error, self.agent_version = reported
            self.mark_changed(now)
        certificate_until = None if info.certificate_until is None else int(info.certificate_until)
        if certificate_until is None and info.version in WITHOUT_CERTIFICATE_END:
            certificate_until = self.certificate_until  # The signer may have filled it in.
        machine = (disk_error, info.disk_used_pct, certificate_until)
        if machine != (self.disk_error, self.disk_used_pct, self.certificate_until):
            self.disk_error, self.disk_used_pct, self.certificate_until = machine
            self.mark_changed(now)
        self.heartbeat_s = info.heartbeat or DEFAULT_HEARTBEAT_S
        self.backlog = info.backlog or 0
        if info.clock is not None:
            self.clock_skew_s = (info.clock - now) / 1000
        if (newly_dropped := (info.dropped or 0) - self.edge_dropped) > 0:
            self.history_dropped = min(self.history_dropped + newly_dropped, 2**62)
            self.edge_dropped += newly_dropped

    def _update_state(
        self, now: int, reason: str, since: int | None = None, always_record: bool = False
    ) -> None:
        since = now if since is None else min(max(since, self.state_since), now)
        state = "conflict" if _is_recent(self.refused_at, now) else "online" if self.present else "offline"
        if state != self.state or always_record:
            self.transitions.append(NodeHistoryRow(self.node, state, since, reason=reason))
        if state != self.state:
            self.state, self.state_since = state, since
        # In a conflict, `present` can change while `state` stays.
        if self.transitions or state == "conflict":
            self.mark_changed(now)


def _errors(info: NodeInfo) -> tuple[str | None, str | None]:
    """The fault that keeps the edge from reporting its pods' present state, and the fault of its disk."""
    source, disk = info.source_error or "", info.disk_error or ""
    if source in (STUCK_SOURCE_ERROR, disk):  # It only repeats another key, for a 0.1.0 cloud.
        source = ""
    elif source.startswith(_DISK_ERROR_START):  # This edge cannot deliver without its disk.
        disk = source
    return source[:_ERROR_LENGTH] or None, disk[:_ERROR_LENGTH] or None


def conn_text(conn: object) -> str | None:
    return None if conn is None else str(conn)


def _is_recent(moment: int | None, now: int) -> bool:
    return moment is not None and abs(now - moment) < CONFLICT_MS
