"""Follows the store, and keeps `incidents` and their events up to date.

A site gets a step when it is announced as changed, when its `due_at` has come, and when something that mutes
its open incidents changes. A step reads from one snapshot, decides with no lock held, and stores each outcome
with its site's state. All that it knows is in the store, so it may be killed at any moment.
"""

import logging
from collections.abc import Iterable, Sequence
from itertools import islice

from sqlalchemy import Connection, Executable, bindparam, func, or_, select, text

from podcourier.cloud.assess.incidents.decide.cloud import CloudWatch, Problems
from podcourier.cloud.assess.incidents.decide.facts import Cloud, Facts
from podcourier.cloud.assess.incidents.decide.outcome import Outcome
from podcourier.cloud.assess.incidents.decide.site import SiteStep, begin, forget
from podcourier.cloud.assess.incidents.decide.state import State
from podcourier.cloud.assess.incidents.reading import read_facts
from podcourier.cloud.assess.incidents.writing import Result, write
from podcourier.cloud.assess.judge.plan import CLOCK_SET_BACK_MS
from podcourier.cloud.queries.incidents.silences import Silence, read_silences
from podcourier.cloud.store import bulk
from podcourier.cloud.store.backfill_state import Stage, read_progress
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema.assessor_tables import assessed_nodes
from podcourier.cloud.store.schema.incident_tables import (
    INCIDENT_IS_OPEN,
    IncidentStateRow,
    incident_rows,
    incident_states,
)
from podcourier.cloud.store.schema.tables import NodeRow, node_rows
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier_schemas.times import from_milliseconds

log = logging.getLogger(__name__)

_SITES_PER_STEP = 100
_CLOUD = ""  # The cloud's own state is kept under this name, which no site can have.

_node, _assessed, _state = node_rows.c, assessed_nodes.c, incident_states.c
_DUE = select(_state.node).where(_state.due_at <= bindparam("now", type_=Timestamp))
_WITH_INCIDENTS = select(incident_rows.c.node).where(
    text(INCIDENT_IS_OPEN), incident_rows.c.node.is_not(None)
)
_CHANGED = (
    select(_node.node)
    .outerjoin(incident_states, _state.node == _node.node)
    .outerjoin(assessed_nodes, _assessed.node == _node.node)
    .where(
        or_(
            _state.node.is_(None),
            _state.node_version != _node.version,
            _state.assessed_token != func.coalesce(_assessed.token, 0),
            _state.stepped_at > bindparam("future", type_=Timestamp),
        )
    )
    .union_all(
        select(_state.node).outerjoin(node_rows, _state.node == _node.node).where(_node.node.is_(None))
    )
)


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


class Tracker:
    """It has no thread and no clock. Times that are passed in are Unix seconds."""

    def __init__(
        self, database: Database, alert_after: float, now: float, *, store_failed: bool = False
    ) -> None:
        self._database, self._wait = database, max(_ms(alert_after), 1)
        self._watch = CloudWatch(_ms(now), store_failed)
        self._cloud: Cloud | None = None  # None until the cloud's own state has been read.
        self._cloud_has_work = True
        self._silences: list[Silence] = []
        self._queue: dict[str, None] = {}  # An ordered set.
        self._failed: set[str] = set()

    @property
    def has_work(self) -> bool:
        return self._cloud is not None and bool(self._queue)

    @property
    def problem(self) -> str | None:
        if not self._failed:
            return None
        return f"The incidents of {min(self._failed)} are not followed: a bug in podcourier. See the log."

    def wake(self, nodes: Iterable[str]) -> None:
        self._queue |= dict.fromkeys(nodes)

    def search(self, now: float) -> None:
        """Find the changes that were not announced. This alone reads a row for each site."""
        with self._database.reading() as connection:
            self._wake_found(connection, _CHANGED, future=_ms(now) + CLOCK_SET_BACK_MS)
        self._cloud_has_work = True  # The store may have been emptied or restored.

    def tick(self, members: Sequence[Problems], now: float) -> None:
        """Take the problems of the cloud's processes, this one's first, and find the sites that are due."""
        at = _ms(now)
        self._cloud_has_work |= self._watch.sample(members, at)
        with self._database.reading() as connection:
            self._cloud_has_work |= _CLOUD in self._wake_found(connection, _DUE, now=at)
            silences = read_silences(connection, at)
        cloud = self._cloud
        if self._cloud_has_work or silences != self._silences:
            self._step_cloud(at)
        if silences != self._silences or cloud != self._cloud:
            with self._database.reading() as connection:
                self._wake_found(connection, _WITH_INCIDENTS)
        self._silences = silences

    def _wake_found(self, connection: Connection, query: Executable, **times: int) -> set[str]:
        found = set(connection.scalars(query, {name: from_milliseconds(at) for name, at in times.items()}))
        self.wake(sorted(found - {_CLOUD}))
        return found

    def _step_cloud(self, now: int) -> None:
        with self._database.reading() as connection:
            stage = read_progress(connection).stage
            cursor = _read_cursors(connection, [_CLOUD])[_CLOUD]
            state = State.from_json(cursor.state_json)
            state.follow_clock(cursor.stepped_at, now)
            counted_until = min((each.until for each in state.troubles.values()), default=now)
            silences = read_silences(connection, counted_until)
        if stage is Stage.PODS:  # The sites of an upgraded store are followed once they can be judged.
            state.first_at = now
        outcome, self._cloud_has_work = self._watch.step(state, silences, now, self._wait), False
        if (state.to_json(), outcome.due_at) != (cursor.state_json, cursor.due_at):
            with self._database.writing() as connection:
                self._cloud_has_work = not write(connection, [Result(cursor, outcome)], now)
        self._cloud = self._watch.for_sites(state)

    def work(self, now: float) -> None:
        if self._cloud is None:
            return
        cloud, at, names = self._cloud, _ms(now), list(islice(self._queue, _SITES_PER_STEP))
        with self._database.reading(snapshot=True) as connection:
            if read_progress(connection).stage is Stage.PODS:
                return self._queue.clear()
            cursors = _read_cursors(connection, names)
            states = {name: State.from_json(cursor.state_json) for name, cursor in cursors.items()}
            nodes = {row.node: row for row in bulk.rows_of_nodes(connection, node_rows, NodeRow, names)}
            for name, node in nodes.items():
                states[name].follow_clock(cursors[name].stepped_at, at)
                if states[name].first_at is None and node.last_seen is not None:
                    begin(states[name], node, cloud, at, self._wait)
            facts = read_facts(connection, nodes, states, at, self._wait)
        results = [
            result
            for name in names
            if (result := self._decide(cursors[name], states[name], facts.get(name), cloud, at))
        ]
        with self._database.writing() as connection:
            stored = write(connection, results, at)
        for name in names:
            del self._queue[name]
        self.wake({each.cursor.node for each in results} - {each.cursor.node for each in stored})

    def _decide(
        self, cursor: IncidentStateRow, state: State, facts: Facts | None, cloud: Cloud, now: int
    ) -> Result | None:
        name = cursor.node
        if facts is None:
            self._failed.discard(name)
            return Result(cursor, forget(name, state, now), is_forgotten=True)
        token = facts.assessed.token if facts.assessed else 0
        cursor = cursor._replace(node_version=facts.node.version, assessed_token=token)
        if state.first_at is None:  # It is enrolled, and has never reported.
            return Result(cursor, Outcome(name, state))
        try:
            outcome = SiteStep(state, facts, cloud, now, self._wait).run()
        except Exception:  # A bug that one site meets must not stop the incidents of the others.
            if name not in self._failed:
                log.exception("The incidents of %s meet a bug. Please report it.", name)
            self._failed.add(name)
            return None
        self._failed.discard(name)
        return Result(cursor, outcome)


def _read_cursors(connection: Connection, names: list[str]) -> dict[str, IncidentStateRow]:
    stored = bulk.rows_of_nodes(connection, incident_states, IncidentStateRow, names)
    return {name: IncidentStateRow(name) for name in names} | {row.node: row for row in stored}
