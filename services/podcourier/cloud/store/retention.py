"""Deletes what is older than --keep-history and --keep-incidents, in steps that never hold up ingest.

History has no index on its time, which would slow every write. Its ids rise with time, so it is pruned from
the first id on, up to the first rows that are young. A clock that was once ahead breaks that order, so a sample
of the later rows is then checked for old ones.
"""

import threading
import time
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Table, bindparam, exists, func, select, tuple_

from podcourier.cloud.store import rejects
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import assessor_tables, log_tables, tables
from podcourier.cloud.store.schema.assessor_tables import assessed_nodes, assessed_workloads
from podcourier.cloud.store.schema.incident_tables import incident_event_rows, incident_rows, silence_rows
from podcourier.cloud.store.schema.tables import history_rows, pod_rows
from podcourier_schemas.times import EPOCH

_STEP_ROWS = 500
_SAMPLES = 2000
_PAUSE_FACTOR = 3  # The pause after a step is this many times as long as the step.
_LONGEST_PAUSE_S = 3600.0
_TRIM_REJECTS_EVERY_S = 60.0

# The time from which a row's age counts.
_AS_LONG_AS_HISTORY = (
    tables.reject_rows.c.received_at,
    assessor_tables.crash_rows.c.happened_at,
    log_tables.crash_log_rows.c.received_at,
    log_tables.log_text_rows.c.used_at,
)
_AS_LONG_AS_INCIDENTS = (
    tables.node_history_rows.c.until,
    assessor_tables.workload_history_rows.c.until,
    tables.downtime_rows.c.until,
    assessor_tables.assessed_rules.c.until,
    silence_rows.c.until,
)

_row, _later = history_rows.c, history_rows.alias("later").c
_next = (
    select(_later.id)
    .where(_later.node == _row.node, _later.uid == _row.uid, _later.id > _row.id)
    .order_by(_later.id)
    .limit(1)
)
_STEP = (
    select(
        *_row["id", "received_at", "removed"],
        exists().where(pod_rows.c.node == _row.node, pod_rows.c.uid == _row.uid).label("is_live"),
        _next.label("next_id"),
        _next.with_only_columns(_later.received_at).label("next_at"),
        select(assessed_nodes.c.history_id).where(assessed_nodes.c.node == _row.node).label("judged_id"),
    )
    .where(_row.id > bindparam("after"))
    .order_by(_row.id)
    .limit(_STEP_ROWS)
)


def _awaits_assessor(row: Any, incidents_cutoff: datetime) -> bool:
    """The assessor has yet to read the row, or the pod's next. What it makes of them lasts as long as incidents."""
    return bool((row.next_id or row.id) > (row.judged_id or 0) and row.received_at >= incidents_cutoff)


def _ran_at_cutoff(row: Any, cutoff: datetime) -> bool:
    """A pod's last row before the cut-off shows what was running then."""
    return not row.removed and bool(row.next_at >= cutoff if row.next_at else row.is_live)


def _prune_step(
    database: Database, cutoff: datetime, incidents_cutoff: datetime, after: int
) -> tuple[int | None, bool]:
    """Prune the rows that follow the id `after`.

    Return the id to continue from, or None when done, and whether a row was kept only for the assessor.
    """
    with database.reading() as connection:
        rows = connection.execute(_STEP, {"after": after}).all()
    if not (old := [row for row in rows if row.received_at < cutoff]):
        return _skip_young_rows(database, cutoff, rows[-1].id) if rows else None, False
    expired = [row for row in old if not _ran_at_cutoff(row, cutoff)]
    if judged := [row.id for row in expired if not _awaits_assessor(row, incidents_cutoff)]:
        with database.writing() as connection:
            connection.execute(history_rows.delete().where(_row.id.in_(judged)))
    return int(rows[-1].id), len(judged) < len(expired)


def _skip_young_rows(database: Database, cutoff: datetime, after: int) -> int | None:
    """The id after which old rows begin again, if a sample finds any."""
    with database.reading() as connection:
        last = connection.scalar(select(func.max(_row.id))) or after
        stride = (last - after) // _SAMPLES + 1
        first_old = select(_row.id).where(_row.received_at < cutoff).order_by(_row.id + 0).limit(1)
        sampled = connection.scalar(first_old.where(among(_row.id, range(last, after, -stride))))
        if sampled is None:
            return None
        just_before = _row.id.between(max(after, sampled - stride) + 1, sampled)
        return int(connection.scalar(first_old.where(just_before)) or sampled) - 1


def _pause_after(started: float, stop: threading.Event) -> None:
    stop.wait((time.monotonic() - started) * _PAUSE_FACTOR)


def _delete_all(
    database: Database, table: Table, is_expired: ColumnElement[bool], stop: threading.Event
) -> None:
    key = tuple_(*table.primary_key)
    some_expired = select(*table.primary_key).where(is_expired).limit(_STEP_ROWS // len(table.primary_key))
    while not stop.is_set():
        started = time.monotonic()
        with database.reading() as connection:
            expired = connection.execute(some_expired).all()
        if not expired:
            break
        with database.writing() as connection:
            connection.execute(table.delete().where(key.in_(expired), is_expired))
        _pause_after(started, stop)


def prune(database: Database, cutoff: datetime, incidents_cutoff: datetime, stop: threading.Event) -> bool:
    """Return whether rows were kept that can go once the assessor has read them."""
    incidents_cutoff, awaits_assessor = min(cutoff, incidents_cutoff), False
    after: int | None = 0
    while after is not None and not stop.is_set():
        started = time.monotonic()
        after, kept = _prune_step(database, cutoff, incidents_cutoff, after)
        awaits_assessor |= kept
        _pause_after(started, stop)
    for ended_at in _AS_LONG_AS_HISTORY:
        _delete_all(database, ended_at.table, ended_at < cutoff, stop)
    for ended_at in _AS_LONG_AS_INCIDENTS:
        _delete_all(database, ended_at.table, ended_at < incidents_cutoff, stop)
    # The notifier copies an incident when it takes the event, and needs the row until then.
    is_queued = incident_rows.c.id.in_(select(incident_event_rows.c.incident_id))
    _delete_all(database, incident_rows, (incident_rows.c.ended_at < incidents_cutoff) & ~is_queued, stop)
    is_long_gone = assessed_workloads.c.gone & (assessed_workloads.c.through < incidents_cutoff)
    _delete_all(database, assessed_workloads, is_long_gone, stop)
    return awaits_assessor


def _ago(seconds: float) -> datetime:
    now = datetime.now(UTC)
    return now - timedelta(seconds=min(seconds, (now - EPOCH).total_seconds()))


def keep_pruning(database: Database, history_s: float, incidents_s: float, stop: threading.Event) -> None:
    pause = min(max(history_s / 10, 1), _LONGEST_PAUSE_S)
    due, retry = time.monotonic(), 1.0
    while not stop.is_set():
        if time.monotonic() >= due:
            awaits_assessor = prune(database, _ago(history_s), _ago(incidents_s), stop)
            retry = min(retry * 2, pause) if awaits_assessor else 1.0
            due = time.monotonic() + (retry if awaits_assessor else pause)
        with database.writing() as connection:
            rejects.trim(connection)
        stop.wait(min(due - time.monotonic(), _TRIM_REJECTS_EVERY_S))
