"""What the arrival of a report shows: the site's clocks, a break in contact, and what the site did meanwhile."""

from typing import NamedTuple

from podcourier.cloud.ingest.timing.downtime import Absence, account_for
from podcourier.cloud.ingest.timing.timeline import TOLERANCE_MS, Timeline
from podcourier.cloud.store.schema.tables import NodeRow
from podcourier_schemas import Report

_SLOWEST_FIRST_CONNECTION_MS = 15_000


class Arrival(NamedTuple):
    report: Report
    has_records: bool
    same_conn: bool  # As the last accepted report.
    at: int


def _note_gap(node: NodeRow, timeline: Timeline, arrival: Arrival, now: int) -> None:
    report, has_records, same_conn, _ = arrival
    if node.last_seen is None:  # What an agent reads while it first connects was not recorded offline.
        heartbeat_ms = ((report.node and report.node.heartbeat) or node.heartbeat_s) * 1000
        timeline.add_gap(0, now - round(min(max(heartbeat_ms, TOLERANCE_MS), _SLOWEST_FIRST_CONNECTION_MS)))
        return
    some_were_lost = report.n is not None and timeline.n is not None and report.n > timeline.n + 1
    if some_were_lost or not (same_conn and node.present and now <= (node.overdue_at or now)):
        # An edge opens with a heartbeat. A script may open with a change that has just happened.
        is_heartbeat = report.n is not None and not has_records
        timeline.add_gap(node.last_seen, now if is_heartbeat else now - TOLERANCE_MS)


def note_report(node: NodeRow, timeline: Timeline, arrival: Arrival, now: int) -> Absence:
    """Call this for an accepted report, before anything of it is applied to `node`."""
    report, has_records, same_conn, arrived_at = arrival
    _note_gap(node, timeline, arrival, now)
    timeline.n, info = report.n, report.node
    if info and info.clock is not None:
        is_draining = same_conn and has_records and bool(node.backlog or info.backlog)
        longest_delay = (node.overdue_at or 0) - (node.last_seen or 0) if is_draining else 0
        timeline.measure_skew(round(info.clock) - arrived_at, longest_delay)
        if node.clock_skew_s is None:
            timeline.earlier_skew = timeline.skew

    runs = (info and info.runs) or []
    if info and not runs and not same_conn:  # An edge lists its runs on each new connection.
        timeline.runs, timeline.origins, timeline.guessed = [], {}, []
    boot = runs[-1].boot if runs else timeline.runs[-1][0] if timeline.runs else None
    unchanged = Absence("link" if same_conn and timeline.runs else None)
    if not report.uptime or report.uptime[0] != boot:
        return unchanged
    # An edge sends records only after an ack, so after the report before was handled.
    sent_after = node.last_seen if has_records else None
    timeline.measure_origin(report.uptime[0], report.uptime[1], sent_after, node.backlog > 0, arrived_at)
    if not runs:
        return unchanged
    # An early will, like a goodbye, shows that the machine was alive.
    alive_at = node.state_since if node.state == "offline" else 0
    heard_at = None if node.last_seen is None else min(max(node.last_seen, alive_at), now)
    return account_for(timeline, runs, heard_at, now)
