"""Fetching a query's rows: as a stream, or a page at a time."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Connection, Row, Select, func, select
from sqlalchemy.exc import OperationalError

from podcourier.cloud.store.database import Database

Query: TypeAlias = "Select[*tuple[Any, ...]]"
NamedRow: TypeAlias = "Row[*tuple[Any, ...]]"
RowDict = dict[str, Any]
FETCH_BATCH_ROWS = 1000
_STEPS_BETWEEN_SIGNAL_CHECKS = 200_000


class Page(NamedTuple):
    items: list[RowDict]
    total: int  # Of all pages.


def count_rows(connection: Connection, query: Query) -> int:
    return connection.execute(select(func.count()).select_from(query.subquery())).scalar_one()


def fetch_all(connection: Connection, query: Query) -> list[RowDict]:
    return [row._asdict() for row in connection.execute(query)]


@contextmanager
def interruptible(database: Database) -> Iterator[Connection]:
    """A reading connection on which Ctrl-C ends a long query."""
    with database.reading() as connection:
        driver = connection.connection.driver_connection
        if isinstance(driver, sqlite3.Connection):
            # Python handles signals only between bytecodes, so have SQLite call into it now and then.
            driver.set_progress_handler(lambda: None, _STEPS_BETWEEN_SIGNAL_CHECKS)
        try:
            yield connection
        except (OperationalError, sqlite3.OperationalError) as error:
            if getattr(getattr(error, "orig", error), "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            raise


def stream(database: Database, query: Query) -> Iterator[RowDict]:
    """Yield the rows, holding only one batch in memory."""
    with (
        interruptible(database) as connection,
        connection.execution_options(yield_per=FETCH_BATCH_ROWS).execute(query) as result,
    ):
        columns = list(result.keys())
        for row in result:
            yield dict(zip(columns, row, strict=True))


def values_with_prefix(database: Database, column: ColumnElement[str], prefix: str, limit: int) -> list[str]:
    query = select(column).where(column.startswith(prefix, autoescape=True)).distinct().limit(limit)
    with database.reading() as connection:
        return sorted(connection.scalars(query))
