"""Which stretches of `workload_history` count towards availability, and as what.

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
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, literal, select

from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier.cloud.store.schema.views import PerDialect

KEY = ("node", "namespace", "workload")

_stretch, _workload = views.workload_history.c, views.workloads.c
COUNTS_AS = {
    "up_s": ~_stretch.planned & _stretch.health.in_(("up", "degraded")),
    "down_s": ~_stretch.planned & _stretch.health.in_(("down", "missing")),
    "unknown_s": ~_stretch.planned & (_stretch.health == "unknown"),
    "planned_s": _stretch.planned & (_stretch.health != "done"),
}
# A group's key, and then its seconds in the order of COUNTS_AS. None stands for 0.
Sums = Sequence[Sequence[Any]]


class Parts(NamedTuple):
    """Some stretches, each cut to the time asked for."""

    conditions: list[Condition]
    start: ColumnElement[Any]
    end: ColumnElement[Any]


def seconds_between(start: ColumnElement[Any], end: ColumnElement[Any]) -> ColumnElement[float]:
    in_sqlite = (func.julianday(end) - func.julianday(start)) * 86_400
    return PerDialect(in_sqlite, func.date_part("epoch", end.op("-")(start)))


def _latest(*times: ColumnElement[Any]) -> ColumnElement[Any]:
    return PerDialect(func.max(*times), func.greatest(*times))


def stored_and_stale(wanted: Filter, since: datetime, until: datetime) -> tuple[Parts, Parts]:
    """The stretches as stored, and the parts of those that count as unknown instead.

    They are read apart so that the first, which are nearly all, need no join.
    """
    start, end = literal(since, Timestamp), literal(until, Timestamp)
    chosen = [*wanted.by_pod(views.workload_history), _stretch.since < end]
    cut_end = PerDialect(func.min(func.coalesce(_stretch.until, end), end), func.least(_stretch.until, end))
    stored = [*chosen, _stretch.until.is_(None) | (_stretch.until > start)]
    unknown_nodes = select(_workload.node).where(_workload.health == "unknown").correlate(None)
    stale = [
        *chosen,
        *(_stretch[name] == _workload[name] for name in KEY),
        _stretch.node.in_(unknown_nodes),  # Without this, SQLite scans all stretches a second time.
        _workload.health == "unknown",
        _workload.since < end,
        _stretch.until.is_(None),
        _stretch.health != "unknown",
    ]
    return (
        Parts(stored, _latest(_stretch.since, start), cut_end),
        Parts(stale, _latest(_stretch.since, start, _workload.since), cut_end),
    )
