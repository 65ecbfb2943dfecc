"""Starts and ends silences. Their times are the database's, so the clock of the user's machine does not count."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import NamedTuple

from sqlalchemy import Connection, select

from podcourier.cloud.queries.fetching.rows import count_rows
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.selection.patterns import fits
from podcourier.cloud.queries.staleness import store_time
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.assessor_tables import assessed_workloads, workload_rows
from podcourier.cloud.store.schema.incident_tables import silence_rows
from podcourier.cloud.store.schema.tables import pod_rows
from podcourier.errors import PodcourierError

_node, _silence = views.nodes.c, silence_rows.c


class Started(NamedTuple):
    ids: list[int]  # One for each named node, or else one.
    until: datetime
    matching_sites: int
    all_sites: int
    warnings: list[str]  # One for each part of the scope that matches nothing.


def _suggestion(typed: Iterable[str], known: Collection[str]) -> str:
    close = (near for each in typed if each not in known for near in get_close_matches(each, known, n=1))
    return next((f" Did you mean {near!r}?" for near in close), "")


def _workload_names(connection: Connection, sites: Filter) -> set[str]:
    """One that is only expected counts, and so does one that ran there and is gone, as during a deployment."""
    return {
        name
        for table in (pod_rows, workload_rows, assessed_workloads)
        for name in connection.scalars(select(table.c.workload).where(*sites.by_pod(table)).distinct())
    }


def _warnings(connection: Connection, scope: Filter, states: dict[str, str]) -> Iterator[str]:
    """`states` are those of the sites that the scope matches."""
    if unknown := [node for node in scope.nodes if node not in states]:
        known = set(connection.scalars(select(_node.node)))
        yield from (f"The fleet has no node {node!r} yet.{_suggestion([node], known)}" for node in unknown)
    if scope.node_selector and not states:
        labels = {pair for each in connection.scalars(select(_node.labels)) for pair in each.items()}
        known = {term for key, value in labels for term in (key, f"{key}={value}")}
        terms = map(str.strip, scope.node_selector.split(","))
        yield f"No site matches {scope.node_selector!r} yet.{_suggestion(terms, known)}"
    if isinstance(scope.workload, str) and scope.workload:
        # What a site runs is unknown until it reports, so the rest of the fleet is the best guide.
        has_reported = any(state != "unseen" for state in states.values())
        known = _workload_names(connection, scope.sites_only() if has_reported else Filter())
        if not any(fits(name, scope.workload) for name in known):
            yield f"No chosen site has a workload {scope.workload!r} yet.{_suggestion([scope.workload], known)}"


def start_silence(
    database: Database, scope: Filter, seconds: float, reason: str | None, planned: bool
) -> Started:
    """Of `scope`, only `nodes`, `node_selector` and `workload` count. They need not match anything yet."""
    with database.reading() as connection:
        chosen = select(_node.node, _node.state).where(*scope.sites_only().by_pod(views.nodes))
        states: dict[str, str] = dict(connection.execute(chosen).all())
        all_sites = count_rows(connection, select(_node.node))
        warnings = list(_warnings(connection, scope, states))
    with database.writing(patient=True) as connection:
        since = store_time(connection)
        until = since + timedelta(seconds=seconds)
        row = {"node_selector": scope.node_selector, "workload": scope.workload, "reason": reason}
        insert = silence_rows.insert().values(since=since, until=until, planned=planned, **row)
        inserted = [connection.execute(insert.values(node=node)) for node in scope.nodes or [None]]
        ids = [key.id for each in inserted for key in each.inserted_primary_key_rows if key]
    return Started(ids, until, len(states), all_sites, warnings)


def end_silence(database: Database, silence_id: int) -> datetime | None:
    """Return when it ended, if it was over already."""
    with database.writing(patient=True) as connection:
        now, this = store_time(connection), _silence.id == silence_id
        until: datetime | None = connection.scalar(select(_silence.until).where(this))
        if until is None:
            raise PodcourierError(
                f"There is no silence {silence_id}. `podcourier silence --list` has their ids."
            )
        if until <= now:
            return until
        connection.execute(silence_rows.update().where(this).values(until=now))
    return None
