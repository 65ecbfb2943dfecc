"""Fetching a query's rows: all at once, or as a stream."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, Row, Select, func, select

from podcourier.cloud.store.database import Database

Query: TypeAlias = "Select[*tuple[Any, ...]]"
NamedRow: TypeAlias = "Row[*tuple[Any, ...]]"
RowDict = dict[str, Any]
FETCH_BATCH_ROWS = 1000


def count_rows(connection: Connection, query: Query) -> int:
    return connection.execute(select(func.count()).select_from(query.subquery())).scalar_one()


def fetch_all(connection: Connection, query: Query) -> list[RowDict]:
    result = connection.execute(query)
    columns = list(result.keys())
    return [dict(zip(columns, row, strict=True)) for row in result.all()]


def stream(database: Database, query: Query) -> Iterator[RowDict]:
    """Yield the rows, holding only one batch in memory."""
    with (
        database.reading() as connection,
        connection.execution_options(yield_per=FETCH_BATCH_ROWS).execute(query) as result,
    ):
        columns = list(result.keys())
        for row in result:
            yield dict(zip(columns, row, strict=True))


def values_with_prefix(database: Database, column: ColumnElement[str], prefix: str, limit: int) -> list[str]:
    query = select(column).where(column.startswith(prefix, autoescape=True)).distinct().limit(limit)
    with database.reading() as connection:
        return sorted(connection.scalars(query))
