"""Pods' changes, and the outage in which each was recorded."""

from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, exists, false, func, select

from podcourier.cloud.queries.fetching.rows import Page, Query, RowDict, count_rows, fetch_all
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.queries.staleness import STALE_SINCE
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.tables import downtime_rows, history_rows, node_history_rows, node_rows

_change = views.history.c
_MAX_LIVE_DELAY = timedelta(seconds=15)
# The kinds of downtime in which nothing ran, each with its `cause`.
OFF_CAUSES = {"power": "the machine lost power", "shutdown": "the machine was shut down"}
_UNKNOWN_CAUSE = "nothing is known of the site at that time"


class Outage(NamedTuple):
    id: int
    since: datetime
    until: datetime


def _conditions(wanted: Filter) -> list[Condition]:
    return [*wanted.by_name(_change.name), *wanted.by_pod(views.history)]


def _columns(with_status: bool) -> list[ColumnElement[Any]]:
    return [column for column in _change if with_status or column is not _change.status_json]


def select_changes(wanted: Filter, with_status: bool = True) -> Query:
    return select(*_columns(with_status)).where(*_conditions(wanted)).order_by(_change.id)


def _corrections_at(at: datetime) -> dict[str, ColumnElement[Any]]:
    """A pod's last change does not hold while its machine is off, or while nothing is known of its site."""
    downtime = downtime_rows.c
    kinds = select(downtime.kind).where(
        downtime.node == _change.node, downtime.since <= at, downtime.until > at
    )
    # A downtime lasts until the agent is back, and a pod may start before that.
    was_off = downtime.kind.in_(OFF_CAUSES) & (downtime.since >= _change.happened_at)
    off_kind = kinds.where(was_off).limit(1).scalar_subquery()
    # While only the agent was stopped, the runtime's own times fill history in.
    has_gap = kinds.where(downtime.kind.not_in(["agent", *OFF_CAUSES])).exists()
    node_is_behind = exists().where(
        node_rows.c.node == _change.node, (at > STALE_SINCE) | (node_rows.c.over_budget_since <= at)
    )
    has_not_ended = func.coalesce(_change.phase, "").not_in(["Succeeded", "Failed"])
    is_off = has_not_ended & off_kind.is_not(None)
    is_unknown = is_off | (has_not_ended & (has_gap | node_is_behind))
    off_cause = case(OFF_CAUSES, value=off_kind)
    return {
        "phase": case((is_unknown, "Unknown"), else_=_change.phase),
        "status": case((is_off, "PoweredOff"), (is_unknown, "Unknown"), else_=_change.status),
        "ready": case((is_unknown, false()), else_=_change.ready),
        "cause": case((is_off, off_cause), (is_unknown, _UNKNOWN_CAUSE), else_=_change.cause),
    }


def select_pods_at(wanted: Filter, at: datetime, with_status: bool = True) -> Query:
    """The last change of each pod that existed at that time."""
    last_changes = (
        select(func.max(_change.id))
        .where(_change.happened_at <= at, *_conditions(wanted))
        .group_by(_change.node, _change.uid)
        .correlate(None)
    )
    corrections = _corrections_at(at)
    columns = (corrections.get(column.name, column).label(column.name) for column in _columns(with_status))
    query = select(*columns).where(_change.id.in_(last_changes), ~_change.removed)
    return query.order_by(_change.node, _change.namespace, _change.name, _change.id)


def ended_outages(connection: Connection, node: str) -> list[Outage]:
    interval = node_history_rows.c
    ended = select(interval.id, interval.since, interval.until).where(
        interval.node == node, interval.state == "offline", interval.until.is_not(None)
    )
    return [Outage(*row) for row in connection.execute(ended.order_by(interval.until))]


def _delivery(change: RowDict) -> Literal["live", "offline", "late", "unknown"]:
    if change["outage"]:
        return "offline"
    if not change["at_is_known"]:
        return "unknown"
    return "late" if change["offline"] or change["received_at"] - change["at"] > _MAX_LIVE_DELAY else "live"


def page(connection: Connection, wanted: Filter, window: slice, outage: Outage | None = None) -> Page:
    """Newest first, and with `outage` only what was recorded in it. The filter must name exactly one node."""
    (node,), row = wanted.nodes, history_rows.c
    ids = select(_change.id).where(*_conditions(wanted))
    if outage:
        ids = ids.where(_change.offline, _change.happened_at.between(outage.since, outage.until))
    # `+ 0` keeps Postgres from scanning the whole fleet's history in id order to find one node's rows.
    on_page = connection.scalars(ids.order_by((_change.id + 0).desc()).slice(window.start, window.stop)).all()
    added = row.health, _change.happened_at.label("at"), (~row.time_is_guess).label("at_is_known")
    query = select(*_columns(with_status=False), *added).where(row.id == _change.id, among(row.id, on_page))
    items = fetch_all(connection, query.order_by(_change.id.desc()))
    outages = [outage] if outage else ended_outages(connection, node)
    for item in items:
        during = (each for each in outages if item["offline"] and each.since <= item["at"] <= each.until)
        item["outage"] = next((each._asdict() for each in during), None)
        item["delivery"] = _delivery(item)
    return Page(items, count_rows(connection, ids))
