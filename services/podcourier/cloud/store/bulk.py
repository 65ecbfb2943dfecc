"""Reads and writes many rows in one statement, in each database's quickest form.

A row is a named tuple or a dataclass. The parameters of its constructor name the columns, in any order.
Times are Unix milliseconds.

Core's executemany would cost more than the database's own work, so this module uses the driver's cursor.
sqlite3 releases the GIL for each statement and each fetched row, and can wait long to get it back from a
busy thread. So an INSERT holds many rows, and a SELECT returns all its rows as one JSON value.

On Postgres each call is one statement. A COPY would keep its locks if the client went mute, since no time-out of
the server ends it.
"""

import inspect
import sqlite3
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import chain, starmap
from operator import attrgetter
from typing import Any, Literal, TypeVar

import orjson
from sqlalchemy import Connection, Table

from podcourier.cloud.store.schema.timestamps import Timestamp, sql_milliseconds

_Row = TypeVar("_Row")
_IfExists = Literal["fail", "skip", "update"]

# Rows in one INSERT. With a few fixed sizes, the driver's cache of prepared statements stays small.
_SQLITE_CHUNKS = (256, 32, 4, 1)


def _is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


@cache
def _columns(row_type: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(row_type).parameters)


@cache
def _time_positions(table: Table, names: tuple[str, ...]) -> list[int]:
    return [position for position, name in enumerate(names) if isinstance(table.c[name].type, Timestamp)]


def _sql_values(table: Table, names: tuple[str, ...], rows: Sequence[Any]) -> list[list[Any]]:
    values = list(map(list, rows if isinstance(rows[0], tuple) else map(attrgetter(*names), rows)))
    for position in _time_positions(table, names):
        for row in values:
            if row[position] is not None:
                row[position] = sql_milliseconds(row[position])
    return values


@cache
def _on_conflict(
    table: Table, names: tuple[str, ...], if_exists: _IfExists, unchanged: tuple[str, ...]
) -> str:
    keys = table.primary_key.columns.keys()
    updates = ", ".join(f"{name} = excluded.{name}" for name in names if name not in (*keys, *unchanged))
    action = f"DO UPDATE SET {updates}" if if_exists == "update" else "DO NOTHING"
    return "" if if_exists == "fail" else f"ON CONFLICT ({', '.join(keys)}) {action}"


@cache
def _sqlite_insert(table: Table, names: tuple[str, ...], count: int, on_conflict: str) -> str:
    values = ", ".join([f"({', '.join('?' * len(names))})"] * count)
    # With OR ROLLBACK, SQLite keeps no journal for undoing this one statement.
    return f"INSERT OR ROLLBACK INTO {table.name} ({', '.join(names)}) VALUES {values} {on_conflict}"


def insert(
    connection: Connection,
    table: Table,
    rows: Sequence[Any],
    if_exists: _IfExists = "fail",
    unchanged: tuple[str, ...] = (),
) -> None:
    """Insert rows of one type, in order.

    An update leaves out the columns in `unchanged`: SQLite rewrites the index of every column that is set.
    """
    if not rows:
        return
    names = _columns(rows[0].__class__)
    values, on_conflict = _sql_values(table, names, rows), _on_conflict(table, names, if_exists, unchanged)
    listed = ", ".join(names)
    cursor: Any = connection.connection.cursor()
    if _is_sqlite(connection):
        start = 0
        max_rows = cursor.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // len(names)
        for count in _SQLITE_CHUNKS:
            while count <= max_rows and len(values) - start >= count:
                flat = list(chain.from_iterable(values[start : start + count]))
                cursor.execute(_sqlite_insert(table, names, count, on_conflict), flat)
                start += count
    else:
        source = f"SELECT {listed} FROM json_populate_recordset(NULL::{table.name}, %b::json)"
        document = orjson.dumps([dict(zip(names, row, strict=True)) for row in values]).decode()
        cursor.execute(f"INSERT INTO {table.name} ({listed}) {source} {on_conflict}", [document])


@cache
def _select_list(table: Table, names: tuple[str, ...], sqlite: bool) -> str:
    as_milliseconds = (
        "CAST(round((julianday(t.{}) - 2440587.5) * 86400000) AS INTEGER)"
        if sqlite
        else "(extract(epoch FROM t.{}) * 1000)::bigint"
    )
    selected = ", ".join(
        (as_milliseconds if isinstance(table.c[name].type, Timestamp) else "t.{}").format(name)
        for name in names
    )
    return f"json_group_array(json_array({selected}))" if sqlite else selected


def select(
    connection: Connection, table: Table, row_type: Callable[..., _Row], source: str, keys: Collection[Any]
) -> list[_Row]:
    """`source` is the query from FROM on. It calls the table `t`, and takes `keys` as one JSON parameter."""
    if not keys:
        return []
    sqlite = _is_sqlite(connection)
    query = f"SELECT {_select_list(table, _columns(row_type), sqlite)} FROM {source}"
    rows = connection.connection.cursor().execute(query, [orjson.dumps(list(keys)).decode()]).fetchall()
    return list(starmap(row_type, orjson.loads(rows[0][0]) if sqlite else rows))


def rows_of_nodes(
    connection: Connection, table: Table, row_type: type[_Row], nodes: Collection[str], lock: bool = False
) -> list[_Row]:
    """`lock` locks the rows until the commit. It does so in order, so that no two writers deadlock."""
    if _is_sqlite(connection):
        match = "IN (SELECT value FROM json_each(?))"
    else:
        match = "= ANY (ARRAY(SELECT json_array_elements_text(%b::json)))"
        match += " ORDER BY t.node FOR UPDATE" if lock else ""
    return select(connection, table, row_type, f"{table.name} t WHERE t.node {match}", nodes)


def rows_by_key(
    connection: Connection,
    table: Table,
    row_type: type[_Row],
    keys: Collection[tuple[str, ...]],
    key: tuple[str, ...] = ("node", "uid"),
) -> list[_Row]:
    """One row for each key that exists. Where there are several, as in history, the newest.

    Unlike `keyed.rows`, it can read a view.
    """
    if _is_sqlite(connection):
        match = " AND ".join(f"{name} = json_extract(k.value, '$[{at}]')" for at, name in enumerate(key))
        if "id" in table.c:
            match = f"t.id = (SELECT max(id) FROM {table.name} WHERE {match})"
        source = f"json_each(?) k CROSS JOIN {table.name} t ON {match}"
    else:
        match = " AND ".join(f"{name} = k.value ->> {at}" for at, name in enumerate(key))
        if "id" in table.c:  # Ordering by the whole index keeps the planner from scanning history by `id`.
            match = "node = k.value ->> 0 AND uid = ANY (ARRAY[k.value ->> 1]) ORDER BY uid DESC, id DESC"
        source = (
            f"jsonb_array_elements(%b::jsonb) k, LATERAL (SELECT * FROM {table.name} WHERE {match} LIMIT 1) t"
        )
    return select(connection, table, row_type, source, keys)
