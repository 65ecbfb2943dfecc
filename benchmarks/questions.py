"""The ten questions of docs/reference/sql.md, exactly as printed there, on a store of 1,000,000 pods."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial

from sqlalchemy import Connection

from benchmarks.support import big_store, pods
from benchmarks.support.environment import DATABASES, Environment, WrongResult
from benchmarks.support.figures import Figure, at_most
from podcourier.cloud.store.database import Database, open_store, read_store
from podcourier.cloud.store.schema.timestamps import sql_time
from tests.support.manual import INDEXED_QUESTIONS, ten_questions

_INDEXED_RUNS = 5
_INDEXED_MS, _FLEET_WIDE_MS = 100, 10_000


def _time_query(connection: Connection, query: str) -> tuple[float, int]:
    """Milliseconds until the last row is fetched, and how many there are."""
    started = time.perf_counter()
    count = len(connection.connection.cursor().execute(query).fetchall())
    return (time.perf_counter() - started) * 1000, count


def _time_questions(database: Database, kind: str) -> Iterator[Figure]:
    subjects = {
        "node": big_store.FAILING_NODE,
        "pod": pods.record(big_store.FAILING_NODE, 0)["Name"],
        "workload": pods.workload(0),
        "at": sql_time(datetime.now(UTC)),
    }
    with database.reading() as connection:
        for number, question in ten_questions(database.is_sqlite, **subjects).items():
            what, is_indexed = f"{number}. {question.title}", number in INDEXED_QUESTIONS
            runs = [_time_query(connection, question.sql) for _ in range(_INDEXED_RUNS if is_indexed else 1)]
            milliseconds, rows = statistics.median_low(runs)
            if not rows:
                raise WrongResult(f"question {number} has no answer, so its time says nothing")
            yield Figure(what, f"{rows:,}", "rows")
            yield at_most(
                what, milliseconds, _INDEXED_MS if is_indexed else _FLEET_WIDE_MS, "{:,.1f} ms", kind
            )


def measure(env: Environment) -> Iterator[Figure]:
    with ExitStack() as opened:
        addresses = [opened.enter_context(env.database(kind)) for kind in DATABASES]
        stores = [opened.enter_context(closing(open_store(db))) for db in addresses]
        with ThreadPoolExecutor() as threads:
            list(threads.map(partial(big_store.fill, copies=env.scaled(100)), stores))
        for kind, db in zip(DATABASES, addresses, strict=True):
            with closing(read_store(db)) as database:
                yield from _time_questions(database, kind)
