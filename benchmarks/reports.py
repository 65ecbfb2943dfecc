"""`availability` over a month, and one check of `rollout status`, for 10,000 sites.

Ten sites go through the real ingest and assessor, and SQL copies them. Each has three workloads and closes
every night, and its till restarts once a week.
"""

import time
from collections.abc import Callable, Iterator, Sized
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy import Text, cast, insert, literal, select, true

from benchmarks.support.environment import DATABASES, Environment, WrongResult
from benchmarks.support.figures import Figure, at_most
from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.queries.availability.report import availability
from podcourier.cloud.queries.fetching.rows import count_rows
from podcourier.cloud.queries.rollout.gate import Gate
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.database import Database, open_store, read_store
from podcourier.cloud.store.schema import assessor_tables, tables
from tests.support.samples.sites import DAY, FakeSite, assess, record

_RULES = parse_rules("closed: [{time_zone: Europe/Oslo, from: '22:00', to: '06:00'}]")
_NODES = [f"shop-{number}" for number in range(10)]
_DAYS = 30
_TARGET_S = 5
_COPIED = (
    *(tables.node_rows, tables.site_label_rows, tables.pod_rows, tables.history_rows),
    *(assessor_tables.workload_rows, assessor_tables.workload_history_rows),
)


def _simulate_month(database: Database) -> None:
    start, sites = time.time() - _DAYS * DAY, [FakeSite(database, node, heartbeat=DAY) for node in _NODES]
    label_sites(database, {node: {"region": f"r{number % 4}"} for number, node in enumerate(_NODES)})
    for day in range(0, _DAYS, 2):
        at = start + day * DAY
        records = [record(name, at=at) for name in ("till", "db", "printer")]
        restart = [record("till", at=at - 60, waiting="ContainerCreating")] if day % 8 == 2 else []
        for site in sites:
            site.report(*restart, *records, now=at)
        assess(database, at, _RULES)
    assess(database, rules=_RULES)


def _copy(database: Database, copies: int) -> None:
    """In the order of time, so that one site's rows lie apart, as they would."""
    numbers = select(literal(1).label("n")).cte(recursive=True)
    numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < copies - 1))
    with database.writing(patient=True) as connection:
        for table in _COPIED:
            kept = [column for column in table.c if column.name != "id"]
            values = [each + "-" + cast(numbers.c.n, Text) if each.name == "node" else each for each in kept]
            rows = select(*values).select_from(table.join(numbers, true())).order_by(*table.primary_key)
            connection.execute(insert(table).from_select(kept, rows))
        if not database.is_sqlite:
            connection.exec_driver_sql("ANALYZE")  # As autovacuum would, a little later.


def _month(database: Database, wanted: Filter, by: str | None) -> Sized:
    with database.reading() as connection:
        return availability(connection, wanted, datetime.now(UTC) - timedelta(days=_DAYS), None, by).rows


def _time_reports(database: Database, kind: str) -> Iterator[Figure]:
    till = Filter(workload="till")
    reports: dict[str, Callable[[], Sized]] = {
        "availability": partial(_month, database, Filter(), None),
        "availability --by workload": partial(_month, database, Filter(), "workload"),
        "availability --by region": partial(_month, database, Filter(), "region"),
        "availability --by day": partial(_month, database, Filter(), "day"),
        "availability --workload till": partial(_month, database, till, None),
        "rollout status": partial(Gate(till, "shop/pos:1", timedelta(minutes=10)).check, database),
    }
    for what, report in reports.items():
        started = time.perf_counter()
        if not len(report()):
            raise WrongResult(f"{what} has no answer, so its time says nothing")
        yield at_most(f"`{what}`", time.perf_counter() - started, _TARGET_S, "{:,.1f} s", kind)
    with database.reading() as connection:
        stretches = count_rows(connection, select(assessor_tables.workload_history_rows))
    yield Figure("rows of `workload_history`", f"{stretches:,}", kind)


def measure(env: Environment) -> Iterator[Figure]:
    for kind in DATABASES:
        with env.database(kind) as db:
            with closing(open_store(db)) as database:
                _simulate_month(database)
                _copy(database, env.scaled(1000))
            with closing(read_store(db)) as database:
                yield from _time_reports(database, kind)
