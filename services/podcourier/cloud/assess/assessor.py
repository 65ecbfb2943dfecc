"""Follows the store, and keeps `workloads`, `workload_history`, `crashes` and the done pods up to date.

A step reads a few nodes from one snapshot, judges them with no lock held, and stores the results with each
node's cursor in one short transaction. All that it knows is in the store, so it may be killed at any moment.
Nodes with a fresh change go first, and those with a backlog take turns with what room is left.
It keeps moving a deadline in the store. Past that, the views do not trust the verdicts on a node that has changed.
"""

import logging
import traceback
import zlib
from collections.abc import Iterable
from itertools import islice

from sqlalchemy import ColumnElement, Connection, bindparam, false, func, or_, select

from podcourier.cloud.assess.judge.plan import CLOCK_SET_BACK_MS, LATE_MS, plan_step
from podcourier.cloud.assess.judge.step import judge
from podcourier.cloud.assess.planned import add_silences, silences_mark
from podcourier.cloud.assess.reading import read_news, read_workloads
from podcourier.cloud.assess.rules import Rules
from podcourier.cloud.assess.writing import write, write_problem, write_progress
from podcourier.cloud.store.backfill_state import Stage, read_progress
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError, StoreUnavailable
from podcourier.cloud.store.schema.assessor_tables import assessed_nodes
from podcourier.cloud.store.schema.tables import node_rows
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier.cloud.store.watch import notify_group
from podcourier_schemas.times import from_milliseconds

log = logging.getLogger(__name__)

_MOST_NODES = 50  # In one step.
_RETRY_MS = 10_000
_PROGRESS_EVERY_MS = 10_000

_node, _cursor = node_rows.c, assessed_nodes.c
_now, _late, _future = (bindparam(name, type_=Timestamp) for name in ("now", "late", "future"))
_is_stale: ColumnElement[bool] = or_(
    _node.state != "online",
    func.coalesce(_node.overdue_at < _now, false()),
    _node.stuck_since.is_not(None),
    _node.source_error.is_not(None),
)
_is_unknown = _cursor.unknown_from.is_not(None)
_is_behind = (_cursor.behind & bindparam("reads_history")) | (_cursor.pending_json != "[]")
_WITH_WORK = (
    select(_node.node, _cursor.behind)
    .outerjoin(assessed_nodes, _cursor.node == _node.node)
    .where(
        or_(
            _cursor.node.is_(None),
            _is_behind,
            _cursor.problem.is_not(None),
            _cursor.node_version != _node.version,
            _cursor.node_seq != _node.seq,
            _cursor.rules_digest != bindparam("rules_digest"),
            _cursor.due_at <= _now,
            _cursor.assessed_at > _future,
            _cursor.stale != _is_stale,
            _is_unknown
            & ~_is_stale
            & ~_cursor.behind
            & (_node.backlog == 0)
            & _node.over_budget_since.is_(None),
            ~_is_unknown & (_node.backlog > 0) & (_node.current_at < _late),
        )
    )
    .union_all(
        select(_cursor.node, _cursor.behind)
        .outerjoin(node_rows, _cursor.node == _node.node)
        .where(_node.node.is_(None), ~_cursor.forgotten | _is_behind | _cursor.problem.is_not(None))
    )
)


def _describe(error: Exception) -> str:
    if isinstance(error, StoreError):
        return f"the database refused its health ({error.cause[:160]}): check what was added to the tables"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{type(error).__name__} in {frame.name}, line {frame.lineno}"
    return f"judging its health meets a bug in podcourier ({where}): please report it"


def _take(queue: dict[str, None], count: int) -> list[str]:
    names = list(islice(queue, count))
    for name in names:
        del queue[name]
    return names


class Assessor:
    """It has no thread and no clock. Times that are passed in are Unix seconds."""

    def __init__(
        self,
        database: Database,
        changes: Changes | None = None,
        *,
        in_group: bool = False,
        rows_per_step: int = 500,
    ) -> None:
        self._database, self._changes, self._in_group = database, changes or Changes(), in_group
        self._rows_per_step = rows_per_step
        self._fresh: dict[str, None] = {}  # Ordered sets.
        self._behind: dict[str, None] = {}
        self._behind_per_step = 1
        self._failed: dict[str, tuple[int, str]] = {}  # When, and why.
        self._rules, self._rules_digest = Rules(), 0
        self._searched_at = 0
        self._awaited: set[str] | None = None  # The fresh nodes of that search which have had no step yet.
        self._judged_until = 0

    def start(self, now: float) -> None:
        """Store a first deadline, so that an assessor that never finishes a step is overdue too."""
        with self._database.writing() as connection:
            write_progress(connection, round(now * 1000), if_exists="skip")

    def store_progress(self) -> None:
        """Move the deadline, once every change that a search found has been judged."""
        if self._awaited is None or self._awaited:
            return
        if abs(self._searched_at - self._judged_until) >= _PROGRESS_EVERY_MS:
            with self._database.writing() as connection:
                write_progress(connection, self._searched_at, if_exists="update")
            self._judged_until = self._searched_at
        self._awaited = None

    @property
    def problem(self) -> str | None:
        for node, (_, why) in self._failed.items():
            others = f" and {len(self._failed) - 1} more" if len(self._failed) > 1 else ""
            return f"The workloads of {node}{others} are unknown, because {why}."
        return None

    @property
    def has_work(self) -> bool:
        return bool(self._fresh or self._behind)

    def wake(self, nodes: Iterable[str]) -> None:
        """These have changed. One that failed waits for `find_work`, which tries it again after a while."""
        self._fresh |= dict.fromkeys(node for node in nodes if node not in self._failed)

    def step(self, rules: Rules, now: float) -> bool:
        """Do some work. Return False if the store has none."""
        if not self.has_work:
            self.find_work(rules, now)
        had_work = self.has_work
        self.work(rules, now)
        return had_work

    def find_work(self, rules: Rules, now: float) -> None:
        """Ask the store which nodes need a step. Not every reason for one is announced, such as the time."""
        at = round(now * 1000)
        times = {"now": at, "late": at - LATE_MS, "future": at + CLOCK_SET_BACK_MS}
        with self._database.reading() as connection:
            if (stage := read_progress(connection).stage) is Stage.PODS:
                return
            values = {name: from_milliseconds(time) for name, time in times.items()}
            others = {
                "rules_digest": self._digest(connection, rules, at),
                "reads_history": stage is Stage.DONE,
            }
            found = dict(connection.execute(_WITH_WORK, values | others).all())
        self._failed = {node: failure for node, failure in self._failed.items() if node in found}
        for node, is_behind in found.items():
            if node not in self._failed or abs(at - self._failed[node][0]) >= _RETRY_MS:
                (self._behind if is_behind and stage is Stage.DONE else self._fresh)[node] = None
        if self._awaited is None:
            self._searched_at, self._awaited = at, set(self._fresh)

    def work(self, rules: Rules, now: float) -> None:
        self._work_on(_take(self._fresh, _MOST_NODES), rules, now)
        if names := _take(self._behind, self._behind_per_step):
            self._work_on(names, rules, now)
            # A step reads and writes each workload that it touches, so long backlogs get fewer nodes a step.
            are_short = self._behind.keys().isdisjoint(names)
            self._behind_per_step = min(len(names) + 1, _MOST_NODES) if are_short else max(len(names) // 2, 1)

    def _work_on(self, names: list[str], rules: Rules, now: float) -> None:
        if names:
            self._isolating(names, rules, round(now * 1000))
            if self._awaited:
                self._awaited.difference_update(names)

    def _digest(self, connection: Connection, rules: Rules, now: int) -> int:
        """It changes with the rules, and when a planned silence starts or ends. Every node then takes a step."""
        if rules is not self._rules or not self._rules_digest:
            self._rules, self._rules_digest = rules, zlib.crc32(repr(rules).encode()) + 1
        return self._rules_digest + silences_mark(connection, now)

    def _isolating(self, names: list[str], rules: Rules, now: int) -> None:
        """If the step fails, bisect, so that one node cannot stop the others."""
        try:
            return self._assess(names, rules, now)
        except StoreUnavailable:
            raise
        except Exception as error:  # noqa: BLE001 - a bug, or data that the database refuses.
            if len(names) == 1:
                return self._fail(names[0], error, now)
        half = len(names) // 2
        self._isolating(names[:half], rules, now)
        self._isolating(names[half:], rules, now)

    def _fail(self, node: str, error: Exception, now: int) -> None:
        why = _describe(error)
        if node not in self._failed or self._failed[node][1] != why:
            log.error("The workloads of %s are unknown, because %s.", node, why)
            log.debug("where it failed", exc_info=error)
        self._failed[node] = now, why
        with self._database.writing() as connection:
            commits = [write_problem(connection, node, why, now)]
            if self._in_group:
                notify_group(connection, commits, assessed=True)
        self._changes.announce(commits, assessed=True)

    def _assess(self, names: list[str], rules: Rules, now: int) -> None:
        with self._database.reading(snapshot=True) as connection:
            if (stage := read_progress(connection).stage) is Stage.PODS:
                return
            share = max(self._rows_per_step // len(names), 1)
            news = read_news(connection, names, share if stage is Stage.DONE else 0)
            digest = self._digest(connection, rules, now)
            add_silences(connection, news, digest, now)
            planned = [(each, plan_step(each, rules, digest, now)) for each in news]
            readings = read_workloads(
                connection, [(each, plan) for each, plan in planned if plan.has_work], share, now
            )
        results = [judge(reading, now) for reading in readings]
        if not results:
            return
        with self._database.writing() as connection:
            stored = write(connection, results, now)
            commits = [commit for each in stored if (commit := each.commit)]
            if self._in_group:
                notify_group(connection, commits, assessed=True)
        self._changes.announce(commits, assessed=True)
        for name in names:
            self._failed.pop(name, None)
        for cursor in (each.cursor for each in stored):
            if cursor.behind and (stage is Stage.DONE or cursor.pending_json != "[]"):
                self._behind[cursor.node] = None
