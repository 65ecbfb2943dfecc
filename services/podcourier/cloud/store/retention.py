"""Deletes what is older than --keep-history, in steps small enough never to hold up ingest."""

import threading
import time
from datetime import UTC, datetime, timedelta

from sqlalchemy import bindparam, exists, select

from podcourier.cloud.store import rejects
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.tables import history_rows, node_history_rows, pod_rows, reject_rows
from podcourier_schemas.times import EPOCH

_STEP_ROWS = 500
_PAUSE_FACTOR = 3  # The pause after a step is this many times as long as the step.
_LONGEST_PAUSE_S = 3600.0
_TRIM_REJECTS_EVERY_S = 60.0

_row, _later = history_rows.c, history_rows.alias("later").c
_next_received_at = (
    select(_later.received_at)
    .where(_later.node == _row.node, _later.uid == _row.uid, _later.id > _row.id)
    .order_by(_later.id)
    .limit(1)
    .scalar_subquery()
)
_is_live = exists().where(pod_rows.c.node == _row.node, pod_rows.c.uid == _row.uid).label("is_live")
_STEP = (
    select(_row.id, _row.received_at, _row.removed, _is_live, _next_received_at.label("next_at"))
    .where(_row.id > bindparam("after"))
    .order_by(_row.id)
    .limit(_STEP_ROWS)
)


def _prune_step(database: Database, cutoff: datetime, after: int) -> int | None:
    """Prune the rows that follow the id `after`. Return the id to continue from, or None when done."""
    with database.reading() as connection:
        old = [row for row in connection.execute(_STEP, {"after": after}) if row.received_at < cutoff]
    # Keep a pod's last row before the cut-off if the pod still existed then: it shows what was running.
    expired = [
        row.id for row in old if row.removed or (row.next_at < cutoff if row.next_at else not row.is_live)
    ]
    if expired:
        with database.writing() as connection:
            connection.execute(history_rows.delete().where(_row.id.in_(expired)))
    return old[-1].id if old else None


def prune(database: Database, cutoff: datetime, stop: threading.Event) -> None:
    after: int | None = 0
    while after is not None and not stop.is_set():
        started = time.monotonic()
        after = _prune_step(database, cutoff, after)
        stop.wait((time.monotonic() - started) * _PAUSE_FACTOR)
    for ended_at in (node_history_rows.c.until, reject_rows.c.received_at):
        table = ended_at.table
        some_expired = select(table.c.id).where(ended_at < cutoff).limit(_STEP_ROWS)
        while not stop.is_set():
            with database.reading() as connection:
                expired = connection.scalars(some_expired).all()
            if not expired:
                break
            with database.writing() as connection:
                connection.execute(table.delete().where(table.c.id.in_(expired)))


def keep_pruning(database: Database, keep_s: float, stop: threading.Event) -> None:
    pause = min(max(keep_s / 10, 1), _LONGEST_PAUSE_S)
    due = time.monotonic()
    while not stop.is_set():
        if time.monotonic() >= due:
            now = datetime.now(UTC)
            prune(database, now - timedelta(seconds=min(keep_s, (now - EPOCH).total_seconds())), stop)
            due = time.monotonic() + pause
        with database.writing() as connection:
            rejects.trim(connection)
        stop.wait(min(pause, _TRIM_REJECTS_EVERY_S))
