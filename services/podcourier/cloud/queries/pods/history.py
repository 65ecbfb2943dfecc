"""Pods' changes, and the outage in which each was recorded."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    case,
    cast,
    exists,
    false,
    func,
    or_,
    select,
    type_coerce,
)

from podcourier.cloud.queries.fetching.paging import Page, Window, page_newest_first
from podcourier.cloud.queries.fetching.rows import Query, RowDict
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.queries.staleness import STALE_SINCE
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.tables import downtime_rows, history_rows, node_history_rows, node_rows

_change = views.history.c
_MAX_LIVE_DELAY = timedelta(seconds=15)
# The kinds of downtime in which nothing ran, each with its `cause`.
OFF_CAUSES = {"power": "the machine lost power", "shutdown": "the machine was shut down"}
UNKNOWN_CAUSE = "nothing is known of the site at that time"
Delivery = Literal["live", "offline", "late", "unknown"]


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
        "cause": case((is_off, off_cause), (is_unknown, UNKNOWN_CAUSE), else_=_change.cause),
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


def ended_outages(connection: Connection, nodes: Collection[str]) -> dict[str, list[Outage]]:
    interval = node_history_rows.c
    ended = select(*interval["node", "id", "since", "until"]).where(
        among(interval.node, nodes), interval.state == "offline", interval.until.is_not(None)
    )
    outages = defaultdict(list)
    for node, *outage in connection.execute(ended.order_by(interval.until)):
        outages[node].append(Outage(*outage))
    return outages


def previous_change(changes: Table, column: str) -> ColumnElement[Any]:
    """A column of `history_rows`, from the same pod's last status before each of `changes`."""
    earlier, row = history_rows.alias().c, changes.c
    query = select(earlier[column]).where(
        earlier.node == row.node, earlier.uid == row.uid, earlier.id < row.id, ~earlier.removed
    )
    return query.order_by(earlier.id.desc()).limit(1).correlate(changes).scalar_subquery()


def previous_images(changes: Table) -> ColumnElement[Any]:
    text = previous_change(changes, "images_json")
    return type_coerce(views.PerDialect(text, cast(text, _change.images.type)), _change.images.type)


def _delivery(change: RowDict) -> Delivery:
    if change["outage"]:
        return "offline"
    if not change["at_is_known"]:
        return "unknown"
    return "late" if change["offline"] or change["received_at"] - change["at"] > _MAX_LIVE_DELAY else "live"


def page(
    connection: Connection, wanted: Filter, window: Window, during: Sequence[tuple[str, Outage]] = ()
) -> Page:
    """The last to be stored comes first. With `during`, only what those nodes recorded in those outages."""
    row = history_rows.alias().c
    own_row = select(row.id).where(row.id == _change.id)
    query = select(
        *_columns(with_status=False),
        own_row.with_only_columns(row.health).scalar_subquery().label("health"),
        own_row.with_only_columns(~row.time_is_guess).scalar_subquery().label("at_is_known"),
        _change.happened_at.label("at"),
        previous_images(views.history).label("previous_images"),
    ).where(*_conditions(wanted))
    if during:
        spans = (
            (_change.node == node) & _change.happened_at.between(outage.since, outage.until)
            for node, outage in during
        )
        query = query.where(_change.offline, or_(*spans))
    # `+ 0` keeps Postgres from scanning the whole fleet's history in id order to find one node's rows.
    found = page_newest_first(connection, query, [_change.id + 0 if wanted.nodes else _change.id], window)
    outages = ended_outages(connection, {item["node"] for item in found.items if item["offline"]})
    for item in found.items:
        candidates = [each for node, each in during if node == item["node"]] or outages[item["node"]]
        its = (each for each in candidates if item["offline"] and each.since <= item["at"] <= each.until)
        item["outage"] = next((each._asdict() for each in its), None)
        if item["removed"]:
            item["images"] = item["previous_images"] or []
        item["delivery"] = _delivery(item)
    return found
