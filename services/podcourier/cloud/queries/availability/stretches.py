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

from sqlalchemy import ColumnElement, case, func, literal

from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.queries.workloads import NOT_HEALTHY_NODES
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


class Stretches(NamedTuple):
    """Some stretches, each cut to the time asked for."""

    conditions: list[Condition]
    start: ColumnElement[Any]
    end: ColumnElement[Any]


def seconds_between(start: ColumnElement[Any], end: ColumnElement[Any]) -> ColumnElement[float]:
    in_sqlite = (func.julianday(end) - func.julianday(start)) * 86_400
    return PerDialect(in_sqlite, func.date_part("epoch", end.op("-")(start)))


def _later(one: ColumnElement[Any], other: ColumnElement[Any]) -> ColumnElement[Any]:
    return case((one > other, one), else_=other)


def stored_and_stale(wanted: Filter, since: datetime, until: datetime) -> tuple[Stretches, Stretches]:
    """The stretches as stored, and the parts of those that count as unknown instead.

    They are read apart so that the first, which are nearly all, need no join.
    """
    start, end = literal(since, Timestamp), literal(until, Timestamp)
    chosen = [*wanted.by_pod(views.workload_history), _stretch.since < end]
    cut_end = case((_stretch.until < end, _stretch.until), else_=end)
    stored = [*chosen, _stretch.until.is_(None) | (_stretch.until > start)]
    stale = [
        *chosen,
        *(_stretch[name] == _workload[name] for name in KEY),
        _workload.node.in_(NOT_HEALTHY_NODES),  # Without this, all workloads are read.
        _workload.health == "unknown",
        _workload.since < end,
        _stretch.until.is_(None),
        _stretch.health != "unknown",
    ]
    return (
        Stretches(stored, _later(_stretch.since, start), cut_end),
        Stretches(stale, _later(_later(_stretch.since, start), _workload.since), cut_end),
    )
