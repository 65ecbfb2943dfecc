"""Incidents as a person on call reads them: with their site's labels, their crashes and their last lines."""

from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, case, func, select

from podcourier.cloud.queries.crashes.listing import select_newest_crashes, why_no_log, with_no_log
from podcourier.cloud.queries.fetching.paging import Page, Window, page_newest_first
from podcourier.cloud.queries.fetching.rows import Query, RowDict, fetch_all
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.selection.search import has_words
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.incident_tables import silence_rows
from podcourier_schemas.times import EPOCH

_CRASH_BEFORE_START = timedelta(minutes=1)
_CRASHES_SEARCHED = 3
_CRASHES_LISTED = 10

_incident, _node = views.incidents.c, views.nodes.c
_IS_OPEN = _incident.ended_at.is_(None)
_IS_MUTED = _incident.muted_by.is_not(None)


class Choice(NamedTuple):
    """What only incidents are chosen by. They must match every field that is set."""

    is_open: bool | None = None
    is_muted: bool | None = None
    kinds: tuple[str, ...] = ()
    ids: tuple[int, ...] = ()


def _crashes(connection: Connection, incident: RowDict, limit: int) -> list[RowDict]:
    """The newest in the incident's time: of its workload, or of its site if it has no workload."""
    if incident["node"] is None:
        return []
    wanted = Filter(
        nodes=(incident["node"],),
        namespace=incident["namespace"],
        workload=incident["workload"],
        since=max(incident["started_at"] - _CRASH_BEFORE_START, EPOCH),
    )
    query = select_newest_crashes(wanted, limit=limit)
    if incident["ended_at"]:
        query = query.where(views.crashes.c.happened_at <= incident["ended_at"])
    return fetch_all(connection, query)


def last_lines(connection: Connection, incident: RowDict) -> RowDict:
    """`log` and `no_log`. The newest crash's log may still be on its way, so an earlier one stands in."""
    crashes = _crashes(connection, incident, _CRASHES_SEARCHED) if incident["workload"] else []
    log = next((each["log"] for each in crashes if not why_no_log(each["log"])), None)
    return {"log": log, "no_log": why_no_log(crashes[0]["log"]) if crashes and log is None else None}


def _described(connection: Connection, incidents: list[RowDict]) -> list[RowDict]:
    names = {each["node"] for each in incidents if each["node"]}
    query = select(_node.node, _node.labels, _node.stale).where(among(_node.node, names))
    sites = {node: {"labels": labels, "stale": stale} for node, labels, stale in connection.execute(query)}
    no_site: dict[str, Any] = {"labels": {}, "stale": False}
    return [each | sites.get(each["node"], no_site) | last_lines(connection, each) for each in incidents]


def _select(wanted: Filter) -> Query:
    """A failure of the cloud concerns every site, so no `node_selector` hides it."""
    query = select(views.incidents).where(
        *replace(wanted, node_selector=None, since=None, until=None).by_pod(views.incidents)
    )
    for of_sites in Filter(node_selector=wanted.node_selector or None).by_pod(views.incidents):
        query = query.where(_incident.node.is_(None) | of_sites)
    return query


def page(connection: Connection, wanted: Filter, window: Window, choice: Choice) -> Page:
    """Those that lasted into the filter's time. The open ones come first, and then the newest."""
    searched = _incident["kind", "node", "namespace", "workload", "cause"]
    query = _select(wanted).where(has_words(wanted.name_contains or "", *searched))
    if choice.is_open is not None:
        query = query.where(_IS_OPEN if choice.is_open else ~_IS_OPEN)
    if choice.is_muted is not None:
        query = query.where(_IS_MUTED if choice.is_muted else ~_IS_MUTED)
    if choice.kinds:
        query = query.where(among(_incident.kind, choice.kinds))
    if choice.ids:
        query = query.where(among(_incident.id, choice.ids))
    if wanted.since:
        query = query.where(_IS_OPEN | (_incident.ended_at >= wanted.since))
    if wanted.until:
        query = query.where(_incident.started_at < wanted.until)
    order = case((_IS_OPEN, 1), else_=0), _incident.started_at, _incident.id
    found = page_newest_first(connection, query, order, window)
    return found.of(_described(connection, found.items))


def count_open(connection: Connection, wanted: Filter) -> RowDict:
    """`muted` counts a part of `open`, and `kinds` divides it."""
    counts = _incident.kind, func.count().label("open"), func.count(_incident.muted_by).label("muted")
    query = _select(wanted).where(_IS_OPEN).with_only_columns(*counts).group_by(_incident.kind)
    kinds = fetch_all(connection, query)
    totals: RowDict = {name: sum(kind[name] for kind in kinds) for name in ("open", "muted")}
    return totals | {"kinds": {kind["kind"]: kind["open"] for kind in kinds}}


def _mute(connection: Connection, muted_by: str) -> RowDict:
    kind, _, name = muted_by.partition(" ")
    mute = {"kind": kind, "id": int(name) if name.isdecimal() else None, "reason": None, "until": None}
    if kind == "silence":
        silence = select(*silence_rows.c["reason", "until"]).filter_by(id=mute["id"])
        return mute | next(iter(fetch_all(connection, silence)), {})
    return mute


def _outage_kind(connection: Connection, incident: RowDict) -> str | None:
    """Of the last outage in the incident's time, if the site is back from it."""
    outage = views.node_history.c
    kinds = select(outage.outage_kind).where(
        outage.node == incident["node"],
        outage.state == "offline",
        outage.until.is_(None) | (outage.until > incident["started_at"]),
    )
    if incident["ended_at"]:
        kinds = kinds.where(outage.since < incident["ended_at"])
    kind: str | None = connection.scalar(kinds.order_by(outage.since.desc()).limit(1))
    return kind


def find(connection: Connection, incident_id: int) -> RowDict | None:
    query = select(views.incidents).where(_incident.id == incident_id)
    for incident in _described(connection, fetch_all(connection, query)):
        return incident | {
            "crashes": list(map(with_no_log, _crashes(connection, incident, _CRASHES_LISTED))),
            "outage_kind": _outage_kind(connection, incident) if incident["kind"] == "node-offline" else None,
            "mute": _mute(connection, incident["muted_by"]) if incident["muted_by"] else None,
        }
    return None
