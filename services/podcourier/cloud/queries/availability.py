"""How long workloads were up and down, summed in the database from `workload_history`.

Each stretch is cut to the time asked for, and counts in the first column that fits:

| the stretch is                              | column      |
|---------------------------------------------|-------------|
| open, from when its node became stale       | `unknown_s` |
| `done`                                      | none        |
| planned                                     | `planned_s` |
| `up` or `degraded`                          | `up_s`      |
| `down` or `missing`                         | `down_s`    |
| `unknown`                                   | `unknown_s` |

The first row matters only while no cloud runs: a running one ends the stretch and opens an `unknown` one.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Subquery, case, func, literal, select, union_all

from podcourier.cloud.queries.fetching.rows import NamedRow, RowDict
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.selection.selectors import label_value
from podcourier.cloud.queries.staleness import store_time
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier.cloud.store.schema.views import PerDialect

_KEY = ("node", "namespace", "workload")
_INDEXED = ("workload", "node")  # An index has the stretches in this order, so grouping needs no sort.
_TIMES = ("up_s", "down_s", "unknown_s", "planned_s")
_PERCENT_STEPS = 1000  # Three decimals.

_stretch, _workload = views.workload_history.c, views.workloads.c
_COUNTS_AS = {
    "up_s": ~_stretch.planned & _stretch.health.in_(("up", "degraded")),
    "down_s": ~_stretch.planned & _stretch.health.in_(("down", "missing")),
    "unknown_s": ~_stretch.planned & (_stretch.health == "unknown"),
    "planned_s": _stretch.planned & (_stretch.health != "done"),
}


def _seconds(starts: list[ColumnElement[Any]], end: ColumnElement[Any]) -> ColumnElement[float]:
    """From the latest of `starts` to the stretch's end, or to `end` if that is sooner."""
    in_sqlite = func.julianday(func.min(func.coalesce(_stretch.until, end), end)) - func.julianday(
        func.max(*starts)
    )
    in_postgres = func.date_part("epoch", func.least(_stretch.until, end) - func.greatest(*starts))
    return PerDialect(in_sqlite * 86_400, in_postgres)


def _sums(wanted: Filter, since: datetime, until: datetime, keys: Sequence[str], *more: Any) -> Subquery:
    """Rows for the stretches as stored, and rows that move stale nodes' seconds. So the large part has no join."""
    start, end = literal(since, Timestamp), literal(until, Timestamp)
    key = [_stretch[name] for name in keys]
    chosen = (
        select(*key, *more).where(*wanted.by_pod(views.workload_history), _stretch.since < end).group_by(*key)
    )

    length = _seconds([_stretch.since, start], end)
    stored = chosen.where(_stretch.until.is_(None) | (_stretch.until > start)).add_columns(
        *(func.sum(length).filter(counts).label(name) for name, counts in _COUNTS_AS.items())
    )

    unknown_nodes = select(_workload.node).where(_workload.health == "unknown").correlate(None)
    stale_length = _seconds([_stretch.since, start, _workload.since], end)
    moved = {name: -func.sum(stale_length).filter(counts) for name, counts in _COUNTS_AS.items()}
    moved["unknown_s"] = func.sum(stale_length)  # type: ignore[assignment]
    stale = chosen.add_columns(*(seconds.label(name) for name, seconds in moved.items())).where(
        *(_stretch[name] == _workload[name] for name in _KEY),
        _stretch.node.in_(unknown_nodes),  # Without this, SQLite scans all stretches a second time.
        _workload.health == "unknown",
        _workload.since < end,
        _stretch.until.is_(None),
        _stretch.health != "unknown",
    )
    return union_all(stored, stale).subquery()


def _totals(connection: Connection, source: FromClause, *group: ColumnElement[Any]) -> list[NamedRow]:
    totals = (func.sum(source.c[name]) for name in _TIMES)
    return list(connection.execute(select(*group, *totals).select_from(source).group_by(*group)))


def _by_label(connection: Connection, sums: Subquery, label: str) -> Sequence[Sequence[Any]]:
    sites = select(views.nodes.c.node, label_value(views.nodes.c.labels, label).label("value")).subquery()
    labelled = select(sums, sites.c.value).outerjoin(sites, sites.c.node == sums.c.node).subquery()
    return _totals(connection, labelled, labelled.c.value)


def _by_workload_at_node(
    connection: Connection, wanted: Filter, since: datetime, until: datetime
) -> Sequence[Sequence[Any]]:
    """Grouping by namespace too doubles the time, so it is done only for nodes with one name in several."""
    least, most = func.min(_stretch.namespace), func.max(_stretch.namespace)
    sums = _sums(wanted, since, until, _INDEXED, case((least == most, least)).label("namespace"))
    rows = _totals(connection, sums, *sums.c[_KEY])
    if mixed := {row.node for row in rows if row.namespace is None}:
        sums = _sums(replace(wanted, nodes=tuple(mixed)), since, until, _KEY)
        rows = [row for row in rows if row.node not in mixed] + _totals(connection, sums, *sums.c[_KEY])
    return rows


def columns_of(by: str | None) -> list[str]:
    """`by` is "workload", "node", a label's key, or None for each workload at each node."""
    values = [*_TIMES, "percent"]
    return [*(_KEY if by is None else [f"label:{by}" if by in values else by]), *values]


def _percent(up_ms: int, down_ms: int) -> float | None:
    """Rounded down, so that 100 means never down."""
    return up_ms * 100 * _PERCENT_STEPS // (up_ms + down_ms) / _PERCENT_STEPS if up_ms + down_ms else None


def availability(
    connection: Connection, wanted: Filter, since: datetime, until: datetime | None, by: str | None
) -> list[RowDict]:
    """Rows with `columns_of(by)`. Sites that lack the label are a row whose label is None."""
    now = store_time(connection)
    until = min(until or now, now)
    if since >= until:
        return []
    if by is None:
        totals = _by_workload_at_node(connection, wanted, since, until)
    else:
        sums = _sums(wanted, since, until, _INDEXED)
        totals = _totals(connection, sums, sums.c[by]) if by in _INDEXED else _by_label(connection, sums, by)

    rows, columns = [], columns_of(by)
    for *key, up, down, unknown, planned in totals:
        times_ms = [round((seconds or 0) * 1000) for seconds in (up, down, unknown, planned)]
        if any(times_ms):
            rows.append((*key, *(round(each / 1000) for each in times_ms), _percent(*times_ms[:2])))
    rows.sort(key=lambda row: (row[0] is None, row))
    return [dict(zip(columns, row, strict=True)) for row in rows]
