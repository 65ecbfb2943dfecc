"""Reading and writing nodes' rows. Times are Unix milliseconds."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise

import orjson
from sqlalchemy import Connection, bindparam, select

from podcourier.cloud.ingest.nodes.completeness import untold_time
from podcourier.cloud.ingest.nodes.state import (
    CONFLICT_MS,
    MAX_CLOCK_SKEW_MS,
    WITHOUT_CERTIFICATE_END,
    NodeState,
)
from podcourier.cloud.ingest.rows import StoredPod, removal_row
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema import tables
from podcourier.cloud.store.schema.incident_tables import silence_rows
from podcourier.cloud.store.schema.tables import NodeHistoryRow, NodeRow, node_history_rows, node_rows
from podcourier_schemas.limits import MISSED_HEARTBEATS
from podcourier_schemas.times import from_milliseconds

_EXPIRED_AT_ONCE = 1000

_node, _history = node_rows.c, node_history_rows.c
_END_CURRENT_STATE = node_history_rows.update().where(
    _history.node == bindparam("of"), _history.until.is_(None)
)
_IS_SILENT = (_node.overdue_at < bindparam("through")) & (_node.heartbeat_s < bindparam("max_heartbeat_s"))
_CLOCK_WAS_SET_BACK = _node.last_seen > bindparam("future")
_REFUSED_RECENTLY = _node.refused_at.between(bindparam("recent_from"), bindparam("recent_to"))
_CONFLICT_IS_OVER = (_node.state == "conflict") & ~_REFUSED_RECENTLY
_OVERDUE = (
    select(_node.node)
    .where((_node.present & (_IS_SILENT | _CLOCK_WAS_SET_BACK)) | _CONFLICT_IS_OVER)
    .limit(_EXPIRED_AT_ONCE)
)


def add_missing(connection: Connection, names: Iterable[str], now: int) -> None:
    """Call this before `lock`, never after it: that order keeps writers from deadlocking."""
    rows = [NodeRow(name, state_since=now) for name in sorted(names)]
    bulk.insert(connection, node_rows, rows, if_exists="skip")


def lock(connection: Connection, names: Collection[str]) -> dict[str, NodeState]:
    """A consumer must lock a node's row before it writes that node's pods or history."""
    locked = bulk.rows_of_nodes(connection, node_rows, NodeState, names, lock=True)
    return {node.node: node for node in locked}


def save(connection: Connection, nodes: Sequence[NodeState]) -> None:
    for node in nodes:
        node.timeline_json = orjson.dumps(node.timeline).decode()
    bulk.insert(connection, node_rows, nodes, if_exists="update")
    bulk.insert(connection, tables.downtime_rows, [row for node in nodes for row in node.downtimes])
    if not (moved := [node for node in nodes if node.transitions]):
        return
    ends = [_end(node.node, node.transitions[0].since, node.ended_outage_kind) for node in moved]
    connection.execute(_END_CURRENT_STATE, ends)
    rows = [
        row._replace(until=following.since) if following else row
        for node in moved
        for row, following in pairwise([*node.transitions, None])
        if row
    ]
    bulk.insert(connection, node_history_rows, rows)


def _end(name: str, until: int, outage_kind: str | None = None) -> dict[str, object]:
    return {"of": name, "until": from_milliseconds(until), "outage_kind": outage_kind}


def overdue(connection: Connection, listening_since: int, handled_through: int, now: int) -> list[str]:
    """The nodes that `NodeState.expire` may change."""
    times = {
        "through": handled_through,
        "future": now + MAX_CLOCK_SKEW_MS,
        "recent_from": now - CONFLICT_MS + 1,
        "recent_to": now + CONFLICT_MS - 1,
    }
    values = {name: from_milliseconds(at) for name, at in times.items()}
    # A node counts as silent only after we have listened for three of its heartbeats.
    max_heartbeat_s = (handled_through - listening_since) / 1000 / MISSED_HEARTBEATS
    return list(connection.scalars(_OVERDUE, {**values, "max_heartbeat_s": max_heartbeat_s}))


def save_as_changed(connection: Connection, nodes: Sequence[NodeState], reason: str, now: int) -> None:
    """Have the cloud read these locked nodes again. One that was just added is `unseen`, for that reason."""
    for node in nodes:
        if node.version == 0:
            node.transitions.append(NodeHistoryRow(node.node, "unseen", since=now, reason=reason))
        node.mark_changed(now)
    save(connection, nodes)


def enroll_nodes(database: Database, names: Collection[str]) -> None:
    """Add the nodes that the store does not have, as `unseen`."""
    now = time.time_ns() // 10**6
    with database.writing() as connection:
        add_missing(connection, names, now)
        new = [node for node in lock(connection, names).values() if node.version == 0]
        save_as_changed(connection, new, "enrolled", now)


def note_certificate_ends(database: Database, ends: Mapping[str, datetime]) -> None:
    """Fill in `certificate_until` for those of these nodes whose agent cannot report it."""
    now = time.time_ns() // 10**6
    with database.writing() as connection:
        stored = connection.execute(select(_node.node, _node.agent_version, _node.certificate_until)).all()
        names = [
            name
            for name, version, until in stored
            if version in WITHOUT_CERTIFICATE_END and ends.get(name, until) != until
        ]
        nodes = list(lock(connection, names).values())
        for node in nodes:
            node.certificate_until = round(ends[node.node].timestamp() * 1000)
        save_as_changed(connection, nodes, "enrolled", now)


def forget_node(database: Database, name: str) -> bool:
    """Remove a node and its pods, and say whether the store had it. Its history stays, and its own silences end."""
    now = time.time_ns() // 10**6
    with database.writing() as connection:
        known = lock(connection, [name])
        bulk.insert(connection, tables.downtime_rows, [untold_time(node, now) for node in known.values()])
        pods = bulk.rows_of_nodes(connection, tables.pod_rows, StoredPod, [name])
        bulk.insert(connection, tables.history_rows, [removal_row(pod, now) for pod in pods])
        connection.execute(_END_CURRENT_STATE, _end(name, now))
        silence, ended_at = silence_rows.c, from_milliseconds(now)
        in_force = silence_rows.update().where(silence.node == name, silence.until > ended_at)
        connection.execute(in_force.values(until=ended_at))
        # The assessor clears its own tables when it sees that the node's row is gone.
        for table in (
            tables.pod_rows,
            tables.forward_rows,
            tables.reject_rows,
            tables.site_label_rows,
            node_rows,
        ):
            connection.execute(table.delete().where(table.c.node == name))
    return bool(known)
