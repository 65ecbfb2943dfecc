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

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, literal, select, union_all

from podcourier.cloud.queries.fetching.rows import Query, RowDict
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.selection.selectors import label_value
from podcourier.cloud.queries.staleness import store_time
from podcourier.cloud.store import views
from podcourier.cloud.store.timestamps import Timestamp
from podcourier.cloud.store.views import PerDialect

_KEY = ("node", "namespace", "workload")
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


def _sums(keys: tuple[str, ...], wanted: Filter, since: datetime, until: datetime) -> tuple[Query, Query]:
    """The stretches as they are stored, and the seconds to move for stale nodes. So the large one has no join."""
    start, end = literal(since, Timestamp), literal(until, Timestamp)
    key = [_stretch[name] for name in keys]
    chosen = select(*key).where(*wanted.by_pod(views.workload_history), _stretch.since < end).group_by(*key)

    length = _seconds([_stretch.since, start], end)
    stored = chosen.where(_stretch.until.is_(None) | (_stretch.until > start)).add_columns(
        *(func.sum(length).filter(counts).label(name) for name, counts in _COUNTS_AS.items())
    )

    stale_length = _seconds([_stretch.since, start, _workload.since], end)
    moved = {name: -func.sum(stale_length).filter(counts) for name, counts in _COUNTS_AS.items()}
    moved["unknown_s"] = func.sum(stale_length)  # type: ignore[assignment]
    stale = chosen.add_columns(*(seconds.label(name) for name, seconds in moved.items())).where(
        *(_stretch[name] == _workload[name] for name in _KEY),
        _workload.health == "unknown",
        _workload.since < end,
        _stretch.until.is_(None),
        _stretch.health != "unknown",
    )
    return stored, stale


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
    keys = _KEY if by is None else ("workload",) if by == "workload" else ("node",)
    parts = union_all(*_sums(keys, wanted, since, until)).subquery()
    group: list[ColumnElement[Any]] = [parts.c[name] for name in keys]
    query = select(*(func.sum(parts.c[name]) for name in _TIMES)).select_from(parts)
    if by not in (None, "workload", "node"):
        sites = select(views.nodes.c.node, label_value(views.nodes.c.labels, by).label("value")).subquery()
        group, query = [sites.c.value], query.outerjoin(sites, sites.c.node == parts.c.node)

    rows, columns = [], columns_of(by)
    for up, down, unknown, planned, *key in connection.execute(query.add_columns(*group).group_by(*group)):
        times_ms = [round((seconds or 0) * 1000) for seconds in (up, down, unknown, planned)]
        if any(times_ms):
            rows.append((*key, *(round(each / 1000) for each in times_ms), _percent(*times_ms[:2])))
    rows.sort(key=lambda row: (row[0] is None, row[: len(group)]))
    return [dict(zip(columns, row, strict=True)) for row in rows]
