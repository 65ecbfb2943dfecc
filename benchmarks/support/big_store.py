"""A store of many sites, made quickly: SQL copies the sample sites.

`python -m benchmarks.support.big_store STORE` makes the one that the `reports` benchmark reads.
Only reading is timed, so the copies are written with no journal, and indexed afterwards.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import repeat
from multiprocessing import get_context
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    NullPool,
    Table,
    Text,
    cast,
    create_engine,
    insert,
    literal,
    select,
    true,
)

from benchmarks.support.environment import DATABASES, Environment
from benchmarks.support.sample_sites import NODES, store_sample
from podcourier.cloud.store.database import database_url, open_store
from podcourier.cloud.store.schema.declaring import metadata

_RENAMED = ("node", "uid", "name", "pod", "stream")
_IDS_AT_ONCE = 50


class Shape(NamedTuple):
    pods_each: int
    days: int
    sites: int = 10_000


MILLION_PODS, A_MONTH = Shape(pods_each=100, days=7), Shape(pods_each=30, days=30)


def _tables_of_sites() -> list[Table]:
    return [table for table in metadata.sorted_tables if "node" in table.c]


def _batches(connection: Connection, table: Table) -> list[ColumnElement[bool]]:
    """Rows that have an id are copied in its order, so that one site's past lies apart, as it would."""
    if "id" not in table.c:
        return [table.c.node == node for node in NODES]
    ids = connection.scalars(select(table.c.id).where(table.c.node.is_not(None)).order_by(table.c.id)).all()
    return [table.c.id.in_(ids[start : start + _IDS_AT_ONCE]) for start in range(0, len(ids), _IDS_AT_ONCE)]


def _copy(connection: Connection, copies: int) -> None:
    numbers = select(literal(1).label("n")).cte(recursive=True)
    numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < copies))
    suffix = "-" + cast(numbers.c.n, Text)
    for table in _tables_of_sites():
        kept = [column for column in table.c if column.name != "id"]
        values = [column + suffix if column.name in _RENAMED else column for column in kept]
        rows = select(*values).select_from(numbers.join(table, true())).order_by(numbers.c.n)
        for index in table.indexes:
            index.drop(connection)
        for batch in _batches(connection, table):
            connection.execute(insert(table).from_select(kept, rows.where(batch)))
        for index in table.indexes:
            index.create(connection)


def _copy_in_sqlite(connection: Connection, copies: int) -> None:
    driver = connection.connection.cursor()
    driver.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
    _copy(connection, copies)
    driver.executescript("PRAGMA journal_mode = WAL")


def _copy_in_postgres(connection: Connection, copies: int) -> None:
    connection.exec_driver_sql("SET enable_seqscan = off")  # Its statistics lag behind the copying.
    connection.exec_driver_sql("SET work_mem = '256MB'; SET maintenance_work_mem = '512MB'; SET jit = off")
    _copy(connection, copies)
    connection.exec_driver_sql("VACUUM ANALYZE")  # As autovacuum would, a little later.


def copy_sites(db: str, copies: int) -> None:
    """Copy number N of a site has `-N` after its name, and after its pods' names and UIDs."""
    # This connection has no deadline and no transaction, and SQLite needs it to be the only one.
    engine = create_engine(database_url(db), poolclass=NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        (_copy_in_sqlite if engine.name == "sqlite" else _copy_in_postgres)(connection, copies)


def fill(db: str, shape: Shape) -> None:
    with closing(open_store(db)) as database:
        store_sample(database, shape.pods_each, shape.days)
        if not database.is_sqlite:
            with database.writing() as connection:
                for table in _tables_of_sites():
                    connection.exec_driver_sql(f"ALTER TABLE {table.name} SET UNLOGGED")
    copy_sites(db, shape.sites // len(NODES) - 1)


@contextmanager
def big_stores(env: Environment, shape: Shape) -> Iterator[dict[str, str]]:
    """A value of --db for each kind of database. They are filled at the same time."""
    scaled = shape._replace(sites=env.scaled(shape.sites, least=2 * len(NODES)))
    with ExitStack() as opened:
        stores = {kind: opened.enter_context(env.database(kind)) for kind in DATABASES}
        # Alembic's state is global, so one process cannot migrate two stores at once.
        with ProcessPoolExecutor(len(stores), get_context("spawn")) as processes:
            list(processes.map(fill, stores.values(), repeat(scaled)))
        yield stores


if __name__ == "__main__":
    fill(sys.argv[1], A_MONTH)
