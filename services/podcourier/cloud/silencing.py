"""Starts and ends silences. Their times are the database's, so the clock of the user's machine does not count."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import NamedTuple

from sqlalchemy import Connection, func, select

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


def _suggestion(typed: str, known: Iterable[str]) -> str:
    close = get_close_matches(typed, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _matching_sites(connection: Connection, scope: Filter) -> Sequence[str]:
    """The state of each. A scope that matches nothing is refused, since its user would count on being spared."""
    query = select(_node.node, _node.state).where(*scope.sites_only().by_pod(views.nodes))
    states: dict[str, str] = dict(connection.execute(query).all())
    if unknown := [node for node in scope.nodes if node not in states]:
        raise PodcourierError(
            f"The fleet has no node {unknown[0]!r}, so nothing is silenced."
            f"{_suggestion(unknown[0], connection.scalars(select(_node.node)))} "
            "`podcourier get nodes` lists those it has, and `podcourier label` adds one that has not reported."
        )
    if scope.node_selector and not states:
        raise PodcourierError(
            f"No site matches {scope.node_selector!r}, so nothing is silenced. "
            "`podcourier get nodes --show-labels` lists their labels."
        )
    return list(states.values())


def _require_workload(connection: Connection, sites: Filter, pattern: str) -> None:
    """One that is only expected counts, and so does one that ran there and is gone, as during a deployment."""
    known = {
        name
        for table in (pod_rows, workload_rows, assessed_workloads)
        for name in connection.scalars(select(table.c.workload).where(*sites.by_pod(table)).distinct())
    }
    if not any(fits(name, pattern) for name in known):
        raise PodcourierError(
            f"No chosen site has a workload {pattern!r}, so nothing is silenced.{_suggestion(pattern, known)} "
            "`podcourier get workloads` lists those there are."
        )


def start_silence(
    database: Database, scope: Filter, seconds: float, reason: str | None, planned: bool
) -> Started:
    """Of `scope`, only `nodes`, `node_selector` and `workload` count."""
    with database.reading() as connection:
        states = _matching_sites(connection, scope)
        all_sites = connection.execute(select(func.count()).select_from(views.nodes)).scalar_one()
        if scope.workload and set(states) - {"unseen"}:  # What an unseen site runs is not known yet.
            _require_workload(connection, scope.sites_only(), scope.workload)
    with database.writing(patient=True) as connection:
        since = store_time(connection)
        until = since + timedelta(seconds=seconds)
        row = {"node_selector": scope.node_selector, "workload": scope.workload, "reason": reason}
        insert = silence_rows.insert().values(since=since, until=until, planned=planned, **row)
        inserted = [connection.execute(insert.values(node=node)) for node in scope.nodes or [None]]
        ids = [key.id for each in inserted for key in each.inserted_primary_key_rows if key]
    return Started(ids, until, len(states), all_sites)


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
