"""Reads or deletes the rows of many keys in one statement, in the manner of `bulk.py`.

A condition is SQL on the table's columns, in which `{0}` stands for a key's first value, which is text.
Write `{1:int}` for a number and `{1:time}` for Unix milliseconds. `{0:leading}` is `= {0}`, in the form that
keeps Postgres on the index which the `ORDER BY` names.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple, TypeVar

import orjson
from sqlalchemy import Connection, Table

from podcourier.cloud.store import bulk

_Row = TypeVar("_Row")
_Keys = Collection[tuple[Any, ...]]
_MAX_VALUES = 6
_SQLITE = {
    "": "{}",
    "int": "{}",
    "leading": "= {}",
    "time": "strftime('%Y-%m-%d %H:%M:%S', {0} / 1000, 'unixepoch') || printf('.%03d', {0} % 1000)",
}
_POSTGRES = {
    "": "{}",
    "int": "{}::bigint",
    "leading": "= ANY (ARRAY[{}])",
    "time": "('epoch'::timestamptz + ({} || ' ms')::interval)",
}


class _Value(NamedTuple):
    position: int
    sqlite: bool

    def __format__(self, kind: str) -> str:
        if self.sqlite:
            return _SQLITE[kind].format(f"json_extract(k.value, '$[{self.position}]')")
        return _POSTGRES[kind].format(f"(k.value ->> {self.position})")


@cache
def _source(table: Table, condition: str, sqlite: bool) -> str:
    """The query from FROM on. It looks up each key by itself, whatever the planner's statistics say."""
    where = condition.format(*(_Value(position, sqlite) for position in range(_MAX_VALUES)))
    if sqlite:
        matches = f"SELECT rowid FROM {table.name} WHERE {where}"
        return f"json_each(?) k CROSS JOIN {table.name} t ON t.rowid IN ({matches})"
    matches = f"SELECT *, ctid FROM {table.name} WHERE {where} OFFSET 0"
    return f"jsonb_array_elements(%b::jsonb) k, LATERAL ({matches}) t"


def rows(
    connection: Connection, table: Table, row_type: Callable[..., _Row], condition: str, keys: _Keys
) -> list[_Row]:
    """They come in no order. An `ORDER BY` and a `LIMIT` in `condition` choose among one key's rows."""
    source = _source(table, condition, connection.dialect.name == "sqlite")
    return bulk.select(connection, table, row_type, source, keys)


def delete(connection: Connection, table: Table, condition: str, keys: _Keys) -> None:
    if not keys:
        return
    sqlite = connection.dialect.name == "sqlite"
    source = _source(table, condition, sqlite)
    chosen = (
        f"rowid IN (SELECT t.rowid FROM {source})"
        if sqlite
        else f"ctid = ANY (ARRAY(SELECT t.ctid FROM {source}))"
    )
    document = orjson.dumps(list(keys), default=tuple).decode()
    connection.connection.cursor().execute(f"DELETE FROM {table.name} WHERE {chosen}", [document])
