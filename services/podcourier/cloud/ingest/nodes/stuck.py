"""A node is *stuck* while its heartbeats arrive and its records do not. Its rows are then stale.

An edge says so itself, in `node.stuck`. For one that cannot, the evidence is a run of *empty reports*: they
have the cloud's own position, tell of a backlog, and carry none of it. An edge sends one after each report
that was lost. A slow link or a long backlog makes none, since there each heartbeat arrives behind the records.
Times are Unix milliseconds.
"""

import logging
from collections.abc import Iterable

from sqlalchemy import Connection, select

from podcourier.cloud.ingest.nodes.state import NodeState
from podcourier.cloud.store.schema.tables import reject_rows
from podcourier_schemas import Report
from podcourier_schemas.limits import MISSED_HEARTBEATS
from podcourier_schemas.times import from_milliseconds

log = logging.getLogger(__name__)

# A 0.1.0 edge can lose six reports, after its first heartbeat, while it finds a broker's size limit.
EMPTY_REPORTS = 8
_LONGEST_WAIT_S = 30
_NODES_LOGGED_BY_NAME = 20
_SUMMARY = "The site is stuck: its heartbeats reach the cloud, and its changes do not."
_ADVICE = "Check the broker's limit on a message's size, and the log of the site's agent."
_CAUSE_UNKNOWN = f"{_SUMMARY} {_ADVICE}"


def note_report(node: NodeState, report: Report, has_new_records: bool, now: int) -> None:
    """Take an accepted report, after it has updated the node's position and backlog."""
    if has_new_records or not node.backlog:
        node.waiting_since, node.empty_reports = None, 0
        if node.stuck_since is not None:
            _set(node, None, None, now)
    elif report.after == node.seq and not node.is_blocked_by_disk:
        node.waiting_since = min(node.waiting_since or now, now)
        node.empty_reports = min(node.empty_reports + 1, EMPTY_REPORTS)
        # Heartbeats that waited for the cloud arrive all at once, so their number is not enough.
        has_waited = now - node.waiting_since >= 1000 * min(
            MISSED_HEARTBEATS * node.heartbeat_s, _LONGEST_WAIT_S
        )
        lost_bytes = report.node and report.node.stuck
        if lost_bytes and node.stuck_error in (None, _CAUSE_UNKNOWN):
            _set(
                node,
                node.waiting_since,
                f"{_SUMMARY} A report of {lost_bytes:,} bytes is lost. {_ADVICE}",
                now,
            )
        elif node.stuck_since is None and has_waited and node.empty_reports == EMPTY_REPORTS:
            _set(node, node.waiting_since, _CAUSE_UNKNOWN, now)


def _set(node: NodeState, since: int | None, error: str | None, now: int) -> None:
    node.stuck_since, node.stuck_error, node.stuck_changed = since, error, True
    node.mark_changed(now)


def name_own_faults(connection: Connection, nodes: Iterable[NodeState]) -> None:
    """Where the cloud itself could not store a newly stuck node's reports, give that as the cause."""
    reject = reject_rows.c
    for node in nodes:
        if node.stuck_changed and node.stuck_since is not None:
            is_recent = reject.received_at >= from_milliseconds(node.stuck_since)
            newest = (
                select(reject.reason).where(reject.node == node.node, is_recent).order_by(reject.id.desc())
            )
            if reason := connection.scalar(newest.limit(1)):
                node.stuck_error = f"{_SUMMARY} The cloud rejects its reports: {reason}."


def log_stuck(nodes: Iterable[NodeState]) -> None:
    changed = [node for node in nodes if node.stuck_changed]
    for node in changed[:_NODES_LOGGED_BY_NAME]:
        if node.stuck_error:
            log.warning("node %s: %s", node.node, node.stuck_error)
        else:
            log.info("node %s: its changes arrive again", node.node)
    if len(changed) > _NODES_LOGGED_BY_NAME:
        log.warning(
            "%d more nodes are stuck or have recovered: see nodes", len(changed) - _NODES_LOGGED_BY_NAME
        )
