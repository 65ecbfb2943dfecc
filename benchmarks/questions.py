"""The ten questions of docs/reference/sql.md, exactly as printed there, on a store of 1,000,000 pods."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime

from sqlalchemy import Connection

from benchmarks.support import pods
from benchmarks.support.big_store import MILLION_PODS, big_stores
from benchmarks.support.environment import EARLIER, Environment, WrongResult
from benchmarks.support.figures import Figure, at_most
from benchmarks.support.sample_sites import FAILING_NODE
from podcourier.cloud.store.database import Database, read_store
from podcourier.cloud.store.schema.timestamps import sql_time
from tests.support.manual import INDEXED_QUESTIONS, query_in, ten_questions
from tests.support.programs import ROOT
from tests.support.releases import RELEASES

_CRASHED_MOST = 4
_TARGETS_MS = dict.fromkeys(INDEXED_QUESTIONS, 100) | {_CRASHED_MOST: 1000}
_FLEET_WIDE_MS = 10_000
_QUICK_RUNS = 5
_FORM = "{:,.1f} ms"


def _time_query(connection: Connection, query: str) -> tuple[float, int]:
    """Milliseconds until the last row is fetched, and how many there are."""
    started = time.perf_counter()
    count = len(connection.connection.cursor().execute(query).fetchall())
    if not count:
        raise WrongResult(f"this query has no answer, so its time says nothing: {query}")
    return (time.perf_counter() - started) * 1000, count


def _earlier_query(is_sqlite: bool) -> str:
    """That release had no `crashes`, and compared restart counts in `history`."""
    show = ["git", "-C", str(ROOT), "show", f"{RELEASES[EARLIER]}:docs/sql.md"]
    _, _, rest = subprocess.check_output(show, text=True).partition(f"\n### {_CRASHED_MOST}. ")
    return query_in(rest.partition("\n### ")[0], is_sqlite)


def _time_questions(database: Database, kind: str) -> Iterator[Figure]:
    subjects = {
        "node": FAILING_NODE,
        "pod": pods.record(FAILING_NODE, 0)["Name"],
        "workload": pods.workload(0),
        "at": sql_time(datetime.now(UTC)),
    }
    with database.reading() as connection:
        for number, question in ten_questions(database.is_sqlite, **subjects).items():
            what, runs = f"{number}. {question.title}", _QUICK_RUNS if number in _TARGETS_MS else 1
            milliseconds, rows = statistics.median_low(
                _time_query(connection, question.sql) for _ in range(runs)
            )
            yield Figure(what, f"{rows:,}", "rows")
            yield at_most(what, milliseconds, _TARGETS_MS.get(number, _FLEET_WIDE_MS), _FORM, kind)
        milliseconds, _ = _time_query(connection, _earlier_query(database.is_sqlite))
        yield Figure(
            f"Question {_CRASHED_MOST}, with the query of {EARLIER}", _FORM.format(milliseconds), kind
        )


def measure(env: Environment) -> Iterator[Figure]:
    with big_stores(env, MILLION_PODS) as stores:
        for kind, db in stores.items():
            with closing(read_store(db)) as database:
                yield from _time_questions(database, kind)
