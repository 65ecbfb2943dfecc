"""The cloud's side of the protocol: a node's position and presence. No I/O; times are Unix milliseconds."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import orjson

from podcourier_schemas import NodeInfo, Report
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, MISSED_HEARTBEATS

CONFLICT_MS = 10 * 60 * 1000
FAR_AHEAD_MS = 60 * 1000  # More than the clocks of a group's machines differ.
CONFLICT_ERROR = (
    "conflict: another machine reports under this node's name, and the cloud keeps that one. "
    "Give each machine its own --node."
)
_GAP = "a new stream: the edge's state or the store was reset, so history may have a gap"
_SOURCE_ERROR_LENGTH = 1000


class Verdict(Enum):
    ACCEPTED = "accepted"
    IGNORED = "ignored"
    REFUSED = "refused"


class Spell(NamedTuple):
    state: str
    since: int
    reason: str


@dataclass(slots=True)
class NodeState:
    """A row of `node_rows`, in its order, and the spells that began since it was read."""

    node: str
    state: str = "unseen"
    state_since: int = 0
    last_seen: int | None = None
    overdue_at: int | None = None
    present: bool = False
    stream: str | None = None
    seq: int = 0
    conn: str | None = None
    swept: bool = True
    was_live: bool = False
    switched_at: int | None = None
    switched_before_at: int | None = None
    refused_at: int | None = None
    heartbeat_s: float = DEFAULT_HEARTBEAT_S
    pods: int = 0
    births: int = 0
    backlog: int = 0
    history_dropped: int = 0
    edge_dropped: int = 0
    source_error: str | None = None
    source_failing_since: int | None = None
    clock_skew_s: float | None = None
    agent_version: str | None = None
    addresses: str | None = None
    version: int = 0
    spells: list[Spell] = field(default_factory=list)

    def admit(self, report: Report, now: int) -> Verdict:
        """Judge a report. The caller stores the records of an accepted one, and moves `seq`."""
        if report.probe:
            return Verdict.IGNORED
        conn = conn_text(report.conn)
        gap = False
        if report.stream != self.stream:
            by_holder = conn is not None and conn == self.conn
            if not by_holder and self.present and self._is_contested(now):
                self.refused_at = now
                self._settle(now, "two machines report under this name")
                return Verdict.REFUSED
            if report.after != 0 or self.stream not in (None, report.replaces):
                return Verdict.IGNORED
            gap = self.stream is not None and not (report.node and report.node.daily)
            self._take_stream(report, by_holder, now)
        elif report.after > self.seq:
            return Verdict.IGNORED
        if report.node:
            self._learn(report.node, now)
        self.conn, self.present, self.last_seen = conn, True, now
        self.overdue_at = now + self._patience
        self._settle(now, _GAP if gap else "reporting", even_if_same=gap)
        return Verdict.ACCEPTED

    def hear_bye(self, conn: str | None, now: int) -> None:
        if self.present and conn == self.conn:
            self.present = False
            self._settle(now, "the agent stopped or lost its link")

    def expire(self, listening_since: int, heard_through: int, now: int) -> None:
        """Apply the passing of time. The cloud has handled all that came between the two times given."""
        if self.present and (self.last_seen or 0) > now + FAR_AHEAD_MS:  # Our clock has been set back.
            self.last_seen, self.overdue_at = now, now + self._patience
        silent_since = max(self.last_seen or 0, listening_since)
        if self.present and silent_since + self._patience < heard_through:
            self.present = False
            self._settle(now, f"{MISSED_HEARTBEATS} heartbeats missed")
        elif self.state == "conflict":
            self._settle(now, "the conflict is over")

    def mark_changed(self, now: int) -> None:
        # The time keeps a restored or re-created row from repeating a version that followers have seen.
        self.version = max(self.version + 1, now)

    @property
    def _patience(self) -> int:
        return round(MISSED_HEARTBEATS * self.heartbeat_s * 1000)

    def _is_contested(self, now: int) -> bool:
        return _is_recent(self.switched_before_at, now) or _is_recent(self.refused_at, now)

    def _take_stream(self, report: Report, by_holder: bool, now: int) -> None:
        if self.stream is not None and not by_holder:
            self.switched_before_at, self.switched_at = self.switched_at, now
            if not self.present:
                self.refused_at = None
        if report.node and (report.node.dropped or 0) < self.edge_dropped:
            self.edge_dropped = 0  # The edge lost its count, and counts anew.
        self.stream, self.seq, self.swept, self.was_live = report.stream, 0, self.pods == 0, False

    def _learn(self, info: NodeInfo, now: int) -> None:
        addresses = orjson.dumps(info.addresses).decode() if info.addresses else None
        source_error = (info.source_error or "")[:_SOURCE_ERROR_LENGTH] or None
        self.source_failing_since = (self.source_failing_since or now) if source_error else None
        followed = (addresses, source_error, info.version)
        if followed != (self.addresses, self.source_error, self.agent_version):
            self.addresses, self.source_error, self.agent_version = followed
            self.mark_changed(now)
        self.heartbeat_s = info.heartbeat or DEFAULT_HEARTBEAT_S
        self.backlog = info.backlog or 0
        if info.clock is not None:
            self.clock_skew_s = (info.clock - now) / 1000
        if (newly_dropped := (info.dropped or 0) - self.edge_dropped) > 0:
            self.history_dropped = min(self.history_dropped + newly_dropped, 2**62)
            self.edge_dropped += newly_dropped

    def _settle(self, now: int, reason: str, even_if_same: bool = False) -> None:
        state = "conflict" if _is_recent(self.refused_at, now) else "online" if self.present else "offline"
        if state != self.state or even_if_same:
            self.spells.append(Spell(state, now, reason))
        if state != self.state:
            self.state, self.state_since = state, now
        if self.spells or state == "conflict":  # In a conflict, `present` changes unseen by `state`.
            self.mark_changed(now)


def conn_text(conn: object) -> str | None:
    return None if conn is None else str(conn)


def _is_recent(moment: int | None, now: int) -> bool:
    return moment is not None and abs(now - moment) < CONFLICT_MS
