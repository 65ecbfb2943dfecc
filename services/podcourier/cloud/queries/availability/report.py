"""The rows of `podcourier availability` and of the API."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from podcourier.cloud.queries.availability.by_day import by_day
from podcourier.cloud.queries.availability.by_site import by_name_or_label, by_workload_at_node
from podcourier.cloud.queries.availability.stretches import COUNTS_AS, KEY, Sums
from podcourier.cloud.queries.fetching.rows import RowDict
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.staleness import store_time
from podcourier.cloud.store.label_keys import checked_key

GROUPS = {"workload": "workload", "workloads": "workload", "node": "node", "nodes": "node", "day": "day"}
_FIGURES = (*COUNTS_AS, "percent")
_PERCENT_STEPS = 1000  # Three decimals.


class Report(NamedTuple):
    rows: list[RowDict]  # With `columns_of(by)`. Sites that lack the label are a row whose label is None.
    overall: RowDict  # The figures of all rows together.


def grouping(typed: str | None) -> str | None:
    """A value of GROUPS, a label's key, or None for each workload at each node."""
    return (GROUPS.get(typed) or checked_key(typed)) if typed else None


def columns_of(by: str | None) -> list[str]:
    return [*(KEY if by is None else [f"label:{by}" if by in _FIGURES else by]), *_FIGURES]


def _figures(times_ms: Sequence[int]) -> tuple[float | None, ...]:
    """The percentage is rounded down, so that 100 means never down."""
    up, down, *_ = times_ms
    percent = up * 100 * _PERCENT_STEPS // (up + down) / _PERCENT_STEPS if up + down else None
    return *(round(each / 1000) for each in times_ms), percent


def _sums(connection: Connection, wanted: Filter, since: datetime, until: datetime, by: str | None) -> Sums:
    if since >= until:
        return []
    if by is None:
        return by_workload_at_node(connection, wanted, since, until)
    if by == "day":
        return by_day(connection, wanted, since, until)
    return by_name_or_label(connection, wanted, since, until, by)


def availability(
    connection: Connection, wanted: Filter, since: datetime, until: datetime | None, by: str | None
) -> Report:
    """`by` comes from `grouping`."""
    now = store_time(connection)
    rows, overall_ms = [], [0] * len(COUNTS_AS)
    for *key, up, down, unknown, planned in _sums(connection, wanted, since, min(until or now, now), by):
        times_ms = [round((seconds or 0) * 1000) for seconds in (up, down, unknown, planned)]
        if any(times_ms):
            rows.append((*key, *_figures(times_ms)))
            overall_ms = [total + each for total, each in zip(overall_ms, times_ms, strict=True)]
    rows.sort(key=lambda row: (row[0] is None, row))
    columns = columns_of(by)
    return Report(
        [dict(zip(columns, row, strict=True)) for row in rows],
        dict(zip(_FIGURES, _figures(overall_ms), strict=True)),
    )
