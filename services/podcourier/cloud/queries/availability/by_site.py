"""Availability summed in the database by site, by workload, or by a label of sites."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Subquery, case, func, select, union_all

from podcourier.cloud.queries.availability.stretches import (
    COUNTS_AS,
    KEY,
    Sums,
    seconds_between,
    stored_and_stale,
)
from podcourier.cloud.queries.fetching.rows import NamedRow
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.selection.selectors import label_value
from podcourier.cloud.store.schema import views

_INDEXED = ("workload", "node")  # An index has the stretches in this order, so grouping needs no sort.

_stretch = views.workload_history.c


def _sums(wanted: Filter, since: datetime, until: datetime, keys: Sequence[str], *more: Any) -> Subquery:
    """Rows for the stretches as stored, and rows that move stale nodes' seconds to `unknown_s`."""
    stored, stale = stored_and_stale(wanted, since, until)
    length, stale_length = (func.sum(seconds_between(each.start, each.end)) for each in (stored, stale))
    counted = {name: length.filter(counts) for name, counts in COUNTS_AS.items()}
    moved = {name: -stale_length.filter(counts) for name, counts in COUNTS_AS.items()}

    key = [_stretch[name] for name in keys]
    return union_all(
        *(
            select(*key, *more, *(seconds.label(name) for name, seconds in columns.items()))
            .where(*stretches.conditions)
            .group_by(*key)
            for stretches, columns in ((stored, counted), (stale, moved | {"unknown_s": stale_length}))
        )
    ).subquery()


def _totals(connection: Connection, source: FromClause, *group: ColumnElement[Any]) -> list[NamedRow]:
    totals = (func.sum(source.c[name]) for name in COUNTS_AS)
    return list(connection.execute(select(*group, *totals).select_from(source).group_by(*group)))


def by_name_or_label(
    connection: Connection, wanted: Filter, since: datetime, until: datetime, by: str
) -> Sums:
    sums = _sums(wanted, since, until, _INDEXED)
    if by in _INDEXED:
        return _totals(connection, sums, sums.c[by])
    values = select(views.nodes.c.node, label_value(views.nodes.c.labels, by).label("value"))
    # The planner does not flatten a subquery that has an offset, so each site's labels are parsed once.
    sites = values.offset(0).subquery()
    labelled = select(sums, sites.c.value).outerjoin(sites, sites.c.node == sums.c.node).subquery()
    return _totals(connection, labelled, labelled.c.value)


def by_workload_at_node(connection: Connection, wanted: Filter, since: datetime, until: datetime) -> Sums:
    """Grouping by namespace too doubles the time, so it is done only for nodes with one name in several."""
    least, most = func.min(_stretch.namespace), func.max(_stretch.namespace)
    sums = _sums(wanted, since, until, _INDEXED, case((least == most, least)).label("namespace"))
    rows = _totals(connection, sums, *sums.c[KEY])
    if mixed := {row.node for row in rows if row.namespace is None}:
        sums = _sums(replace(wanted, nodes=tuple(mixed)), since, until, KEY)
        rows = [row for row in rows if row.node not in mixed] + _totals(connection, sums, *sums.c[KEY])
    return rows
