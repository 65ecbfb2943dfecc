"""The ten questions of docs/sql.md, as they stand there, on a store of 1,000,000 pods."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime

from sqlalchemy import Connection

from benchmarks import big_store, pods
from benchmarks.figures import Figure, at_most
from benchmarks.rig import DATABASES, Rig, WrongResult
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.timestamps import sql_time
from tests.support.manual import INDEXED_QUESTIONS, ten_questions

_RUNS = 3
_INDEXED_MS, _FLEET_WIDE_MS = 100, 10_000


def _ask(connection: Connection, query: str) -> tuple[float, int]:
    """Milliseconds until the last row is fetched, and how many there are."""
    started = time.perf_counter()
    count = len(connection.connection.cursor().execute(query).fetchall())
    return (time.perf_counter() - started) * 1000, count


def measure(rig: Rig) -> Iterator[Figure]:
    subjects = {
        "node": big_store.TROUBLED_NODE,
        "pod": pods.record(big_store.TROUBLED_NODE, 0)["Name"],
        "workload": pods.workload(0),
        "at": sql_time(datetime.now(UTC)),
    }
    for kind in DATABASES:
        with rig.database(kind) as db, closing(open_store(db)) as database:
            big_store.fill(database, copies=rig.scaled(100))
            with database.reading() as connection:
                for number, question in ten_questions(database.is_sqlite, **subjects).items():
                    times, counts = zip(*(_ask(connection, question.sql) for _ in range(_RUNS)), strict=True)
                    if not counts[0]:
                        raise WrongResult(f"question {number} has no answer, so its time says nothing")
                    what = f"{number}. {question.title}"
                    bound = _INDEXED_MS if number in INDEXED_QUESTIONS else _FLEET_WIDE_MS
                    yield at_most(what, statistics.median(times), bound, "{:,.1f} ms", kind)
                    if kind == DATABASES[-1]:
                        yield Figure(what, f"{counts[0]:,}", "rows")
