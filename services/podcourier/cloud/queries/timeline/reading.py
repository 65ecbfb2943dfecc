"""Reads the lanes of a site's link, its workloads and its pods."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, func, select

from podcourier.cloud.queries.fetching.paging import Page, Window, page_of_rows
from podcourier.cloud.queries.fetching.rows import RowDict
from podcourier.cloud.queries.pods.history import UNKNOWN_CAUSE
from podcourier.cloud.queries.selection.filters import Condition
from podcourier.cloud.queries.staleness import STALE_REASON, STALE_SINCE, is_listening
from podcourier.cloud.queries.timeline.lanes import (
    CrashMark,
    Span,
    Stretch,
    cut_off,
    seconds_down,
    thin_crashes,
    thin_stretches,
)
from podcourier.cloud.queries.timeline.pod_stretches import Change, Downtime, pod_stretches
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.tables import downtime_rows, history_rows, node_history_rows, node_rows

_NOT_LISTENING = "the cloud is not listening"

_stretch, _workload, _crash = views.workload_history.c, views.workloads.c, views.crashes.c
_interval, _change, _downtime, _node = node_history_rows.c, history_rows.c, downtime_rows.c, node_rows.c


def _overlaps(since: ColumnElement[datetime], until: ColumnElement[datetime], span: Span) -> Condition:
    return (since < span.until) & (until.is_(None) | (until > span.since))


def _lane(stretches: Sequence[Stretch], crashes: Sequence[CrashMark], span: Span) -> RowDict:
    shown = [each for each in stretches if each.length_in(span).total_seconds() > 0]
    return {
        "down_s": seconds_down(shown, span),
        "crash_count": sum(each.times for each in crashes),
        "stretches": [each._asdict() for each in thin_stretches(shown, span)],
        "crashes": [each._asdict() for each in thin_crashes(crashes, span)],
    }


def _crashes(connection: Connection, span: Span, *conditions: Condition) -> list[CrashMark]:
    query = select(_crash.happened_at, _crash.times).where(*conditions, _crash.happened_at.between(*span))
    return [CrashMark(at, at, times) for at, times in connection.execute(query.order_by(_crash.happened_at))]


def site_began_at(connection: Connection, node: str) -> datetime | None:
    """A site's first report may tell of what happened before it."""
    heard = select(func.min(_interval.since)).where(_interval.node == node, _interval.state != "unseen")
    judged = select(func.min(_stretch.since)).where(_stretch.node == node)
    return min(filter(None, map(connection.scalar, (heard, judged))), default=None)


def pod_life(connection: Connection, node: str, uid: str) -> tuple[datetime | None, datetime | None]:
    """When the pod's history starts, and when it was removed."""
    changes = select(_change.happened_at, _change.removed).where(_change.node == node, _change.uid == uid)
    first, last = (
        connection.execute(changes.order_by(order).limit(1)).first()
        for order in (_change.id + 0, (_change.id + 0).desc())  # `+ 0` keeps Postgres on the pod's index.
    )
    return first.happened_at if first else None, last.happened_at if last and last.removed else None


def link_lane(connection: Connection, node: str, span: Span) -> RowDict:
    query = select(*_interval["state", "since", "until", "reason", "id", "outage_kind"])
    query = query.where(_interval.node == node, _overlaps(_interval.since, _interval.until, span))
    stretches = [
        Stretch(state, since, until, reason, outage=id_ if state == "offline" else None, outage_kind=kind)
        for state, since, until, reason, id_, kind in connection.execute(query.order_by(_interval.id))
    ]
    if since := connection.scalar(select(STALE_SINCE).where(_node.node == node, STALE_REASON == "overdue")):
        # A cloud that is not listening is no outage of the site.
        state, cause = ("overdue", None) if is_listening(connection) else ("unknown", _NOT_LISTENING)
        stretches = cut_off(stretches, Stretch(state, since, None, cause))
    outages = sum(each.state in ("offline", "overdue") and each.since < span.until for each in stretches)
    return _lane(stretches, [], span) | {"outage_count": outages}


def _had_trouble(connection: Connection, node: str, span: Span) -> dict[tuple[str, str], bool]:
    """Of each workload that the site had in the span, by its name and its namespace."""
    key = _stretch["workload", "namespace"]
    troubles = func.count().filter(_stretch.health.in_(("missing", "down", "degraded")), ~_stretch.planned)
    query = select(*key, troubles.label("troubles")).where(
        _stretch.node == node, _overlaps(_stretch.since, _stretch.until, span)
    )
    found = {
        (row.workload, row.namespace): row.troubles > 0 for row in connection.execute(query.group_by(*key))
    }
    crashed = select(_crash.workload, _crash.namespace).where(
        _crash.node == node, _crash.happened_at.between(*span)
    )
    return found | dict.fromkeys(connection.execute(crashed.distinct()), True)


def _workload_lane(connection: Connection, span: Span, **key: str) -> RowDict:
    query = select(*_stretch["health", "since", "until", "cause", "planned"]).filter_by(**key)
    query = query.where(_overlaps(_stretch.since, _stretch.until, span)).order_by(_stretch.since)
    stretches = [Stretch(*row) for row in connection.execute(query)]
    # Only a running cloud ends the stretches of a node that goes stale.
    if since := connection.scalar(select(_workload.since).filter_by(**key, health="unknown")):
        stretches = cut_off(stretches, Stretch("unknown", since, None, UNKNOWN_CAUSE))
    crashes = _crashes(connection, span, *(_crash[name] == value for name, value in key.items()))
    return {"namespace": key["namespace"], "workload": key["workload"]} | _lane(stretches, crashes, span)


def workload_lanes(connection: Connection, node: str, span: Span, window: Window) -> Page:
    """Those that were in trouble in the span come first, and then by name."""
    had_trouble = _had_trouble(connection, node, span)
    page = page_of_rows(had_trouble, lambda each: (-had_trouble[each], *each), [int, str, str], window)
    return page.of(
        _workload_lane(connection, span, node=node, namespace=namespace, workload=name)
        for name, namespace in page.items
    )


def pod_lanes(connection: Connection, node: str, uid: str, span: Span) -> Page:
    """One, or none if the pod has no history."""
    has_ended = func.coalesce(_change.phase, "").in_(["Succeeded", "Failed"])
    query = select(*_change["namespace", "workload", "happened_at", "removed", "health", "cause"], has_ended)
    query = query.where(_change.node == node, _change.uid == uid, _change.happened_at.is_not(None))
    if not (rows := connection.execute(query.order_by(_change.id + 0)).all()):
        return Page([], 0, 0, None, None)
    # While only the agent was stopped, the runtime's own times fill history in.
    downtimes = select(*_downtime["kind", "since", "until"]).order_by(_downtime.since)
    downtimes = downtimes.where(
        _downtime.node == node, _downtime.kind != "agent", _downtime.until > rows[0].happened_at
    )
    changes = [Change._make(row[2:]) for row in rows]
    stretches = pod_stretches(changes, [Downtime(*row) for row in connection.execute(downtimes)])

    behind = select(func.coalesce(STALE_SINCE, _node.over_budget_since)).where(_node.node == node)
    if not changes[-1].has_ended and (since := connection.scalar(behind)):
        stretches = cut_off(stretches, Stretch("unknown", since, None, UNKNOWN_CAUSE))
    crashes = _crashes(connection, span, _crash.node == node, _crash.uid == uid)
    names = {"namespace": rows[-1].namespace, "workload": rows[-1].workload}
    return Page([names | _lane(stretches, crashes, span)], 1, 0, None, None)
