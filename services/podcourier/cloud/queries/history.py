"""Pods' changes, and the outage in which each was recorded."""

from datetime import datetime, timedelta

from sqlalchemy import Connection, func, select

from podcourier.cloud.queries.clocks import Outage, Timing, timings
from podcourier.cloud.queries.fetching.rows import Page, Query, RowDict, count_rows, fetch_all
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.store import views
from podcourier.cloud.store.tables import node_history_rows, node_rows
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, MISSED_HEARTBEATS

_change = views.history.c
# `+ 0` keeps Postgres from scanning the whole fleet's history in id order to find one node's rows.
_ORDER = _change.id + 0
_MAX_CHANGES_AFTER_OUTAGE = 20_000


def _conditions(wanted: Filter) -> list[Condition]:
    return [*wanted.by_name(_change.name), *wanted.by_pod(views.history)]


def _select(with_status: bool) -> Query:
    return select(*(column for column in _change if with_status or column is not _change.status_json))


def select_changes(wanted: Filter, with_status: bool = True) -> Query:
    return _select(with_status).where(*_conditions(wanted)).order_by(_change.id)


def select_pods_at(wanted: Filter, at: datetime, with_status: bool = True) -> Query:
    """The last change of each pod that existed at that time."""
    last_changes = (
        select(func.max(_change.id))
        .where(_change.observed_at <= at, *_conditions(wanted))
        .group_by(_change.node, _change.uid)
        .correlate(None)
    )
    query = _select(with_status).where(_change.id.in_(last_changes), ~_change.removed)
    return query.order_by(_change.node, _change.namespace, _change.name, _change.id)


def ended_outages(connection: Connection, node: str) -> list[Outage]:
    interval = node_history_rows.c
    ended = select(interval.id, interval.since, interval.until).where(
        interval.node == node, interval.state.in_(("offline", "unseen")), interval.until.is_not(None)
    )
    return [Outage(*row) for row in connection.execute(ended.order_by(interval.until))]


def _timings_by_id(connection: Connection, wanted: Filter, ids: Query) -> dict[int, Timing]:
    (node,) = wanted.nodes
    clock = select(node_rows.c.clock_skew_s, node_rows.c.heartbeat_s).where(node_rows.c.node == node)
    skew_s, heartbeat_s = connection.execute(clock).first() or (None, DEFAULT_HEARTBEAT_S)
    times = select(_change.id, _change.observed_at, _change.received_at).order_by(_change.id)
    rows = connection.execute(times.where(_change.id.in_(connection.scalars(ids).all()))).all()
    changes = ((row.observed_at, row.received_at) for row in rows)
    detection_delay = timedelta(seconds=heartbeat_s * MISSED_HEARTBEATS)
    found = timings(changes, ended_outages(connection, node), skew_s, detection_delay)
    return {row.id: timing for row, timing in zip(rows, found, strict=True)}


def _page_items(connection: Connection, by_id: dict[int, Timing]) -> list[RowDict]:
    query = _select(with_status=False).where(_change.id.in_(by_id)).order_by(_change.id.desc())
    items = fetch_all(connection, query)
    for item in items:
        timing = by_id[item["id"]]
        item.update(timing._asdict(), outage=timing.outage and timing.outage._asdict())
    return items


def page(connection: Connection, wanted: Filter, window: slice) -> Page:
    """Newest first, each with its `Timing`. The filter must name exactly one node."""
    ids = select(_change.id).where(*_conditions(wanted))
    by_id = _timings_by_id(connection, wanted, ids.order_by(_ORDER.desc()).slice(window.start, window.stop))
    return Page(_page_items(connection, by_id), count_rows(connection, ids))


def page_of_outage(connection: Connection, wanted: Filter, outage: Outage, window: slice) -> Page:
    """Like `page`, but only what the site recorded during the outage."""
    ids = select(_change.id).where(*_conditions(wanted), _change.received_at >= outage.until)
    by_id = _timings_by_id(connection, wanted, ids.order_by(_ORDER).limit(_MAX_CHANGES_AFTER_OUTAGE))
    during = [(id_, timing) for id_, timing in reversed(by_id.items()) if timing.outage == outage]
    return Page(_page_items(connection, dict(during[window])), len(during))
