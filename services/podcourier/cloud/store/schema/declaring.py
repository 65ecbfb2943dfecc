"""Declares a table from its row type. To add a column, add a field at the end, and a migration."""

from types import NoneType
from typing import Annotated, Any, get_args

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, text

from podcourier.cloud.store.schema.timestamps import Timestamp

Millis = Annotated[int, "Unix milliseconds"]
Int32 = Annotated[int, "32 bits"]
_SQL_TYPES = {str: Text, bool: Boolean, int: BigInteger, Int32: Integer, float: Double, Millis: Timestamp}

metadata = MetaData()


def table_of(name: str, row_type: type, *indexes: Index, key: tuple[str, ...] = (), **options: Any) -> Table:
    """With no `key`, the primary key is an `id` that the database assigns."""
    columns = [] if key else [Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)]
    for field, hint in row_type.__annotations__.items():
        nullable = NoneType in get_args(hint)
        sql_type: Any = _SQL_TYPES[get_args(hint)[0] if nullable else hint]
        columns.append(Column(field, sql_type, nullable=nullable, primary_key=field in key))
    return Table(name, metadata, *columns, *indexes, **options)


def partial_index(name: str, columns: str | tuple[str, ...], condition: str) -> Index:
    """SQLite uses it only if a query repeats the condition exactly."""
    names = [columns] if isinstance(columns, str) else columns
    return Index(name, *names, sqlite_where=text(condition), postgresql_where=text(condition))
