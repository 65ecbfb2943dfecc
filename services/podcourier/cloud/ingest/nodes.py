"""Reading and writing nodes' rows. Times are Unix milliseconds."""

import time
from collections.abc import Collection, Iterable
from operator import attrgetter

from sqlalchemy import Connection, bindparam, select

from podcourier.cloud.ingest.batch import removal_row
from podcourier.cloud.ingest.node_state import CONFLICT_MS, FAR_AHEAD_MS, NodeState, Spell
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.tables import (
    forward_rows,
    history_rows,
    node_history_rows,
    node_rows,
    pod_rows,
    reject_rows,
)
from podcourier_schemas.limits import MISSED_HEARTBEATS
from podcourier_schemas.times import from_milliseconds

_COLUMNS = " ".join(bulk.written_columns(node_rows))
_as_row = attrgetter(*_COLUMNS.split())
_EXPIRED_AT_ONCE = 1000

_END_SPELLS = (
    node_history_rows.update()
    .where(
        node_history_rows.c.node.in_(bindparam("nodes", expanding=True)), node_history_rows.c.until.is_(None)
    )
    .values(until=bindparam("at"))
)
_OVERDUE = (
    select(node_rows.c.node)
    .where(
        node_rows.c.present
        & (node_rows.c.overdue_at < bindparam("heard_through"))
        & (node_rows.c.heartbeat_s < bindparam("longest_heartbeat"))
        | node_rows.c.present & (node_rows.c.last_seen > bindparam("far_ahead"))
        | (node_rows.c.state == "conflict")
        & ~node_rows.c.refused_at.between(bindparam("recent_from"), bindparam("recent_to"))
    )
    .limit(_EXPIRED_AT_ONCE)
)


def add_missing(connection: Connection, names: Iterable[str], now: int) -> None:
    """Call this before `lock`, never after it: that order keeps writers from deadlocking."""
    rows = [_as_row(NodeState(name, state_since=now)) for name in sorted(names)]
    bulk.insert(connection, node_rows, rows, overwrite=False)


def lock(connection: Connection, names: Collection[str]) -> dict[str, NodeState]:
    """Whoever holds a node's row may write its pods and history. This orders the consumers of a group."""
    rows = bulk.rows_of_nodes(connection, node_rows, _COLUMNS, names, lock=True)
    return {row[0]: NodeState(*row) for row in rows}


def save(connection: Connection, nodes: Collection[NodeState]) -> None:
    bulk.insert(connection, node_rows, [_as_row(node) for node in nodes], overwrite=True)
    if not (moved := [node for node in nodes if node.spells]):
        return
    now = moved[0].spells[0].since  # One transaction has one time.
    _end_spells(connection, [node.node for node in moved], now)
    spells = [
        (node.node, spell.state, now, None if spell is node.spells[-1] else now, spell.reason)
        for node in moved
        for spell in node.spells
    ]
    bulk.insert(connection, node_history_rows, spells)


def _end_spells(connection: Connection, names: list[str], now: int) -> None:
    connection.execute(_END_SPELLS, {"nodes": names, "at": from_milliseconds(now)})


def overdue(connection: Connection, listening_since: int, heard_through: int, now: int) -> list[str]:
    """Nodes whose state may have run out."""
    limits = {
        "heard_through": from_milliseconds(heard_through),
        "longest_heartbeat": (heard_through - listening_since) / 1000 / MISSED_HEARTBEATS,
        "far_ahead": from_milliseconds(now + FAR_AHEAD_MS),
        "recent_from": from_milliseconds(now - CONFLICT_MS + 1),
        "recent_to": from_milliseconds(now + CONFLICT_MS - 1),
    }
    return list(connection.scalars(_OVERDUE, limits))


def enroll_nodes(database: Database, names: Collection[str]) -> None:
    """List as `unseen` those that the store does not know."""
    now = time.time_ns() // 10**6
    with database.writing() as connection:
        add_missing(connection, names, now)
        new = [node for node in lock(connection, names).values() if node.version == 0]
        for node in new:
            node.spells.append(Spell("unseen", now, "enrolled"))
            node.mark_changed(now)
        save(connection, new)


def forget_node(database: Database, name: str) -> bool:
    """Remove a node and its pods, and say whether the store had it. Its history stays."""
    now = time.time_ns() // 10**6
    with database.writing() as connection:
        known = bool(lock(connection, [name]))
        held = bulk.rows_of_nodes(connection, pod_rows, "uid namespace name workload", [name])
        removals = [removal_row(name, uid, namespace, pod, owner, now) for uid, namespace, pod, owner in held]
        bulk.insert(connection, history_rows, removals)
        _end_spells(connection, [name], now)
        for table in (pod_rows, forward_rows, reject_rows, node_rows):
            connection.execute(table.delete().where(table.c.node == name))
    return known
