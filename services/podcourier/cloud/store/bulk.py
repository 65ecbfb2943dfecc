"""Many rows in one statement, in each database's quickest form. Times here are Unix milliseconds.

Core's executemany would cost more than the database's own work, so these use the driver's cursor.
sqlite3 lets go of the GIL for each statement and each row that it fetches, and can wait long to get it
back from a busy thread. So it is given many rows in a statement, and answers with one JSON value.
"""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import chain
from typing import Any

import orjson
from sqlalchemy import Connection, Table

from podcourier.cloud.store.timestamps import Timestamp, sql_milliseconds

Row = Sequence[Any]

# A few fixed sizes keep both the statements and their prepared forms few.
_SQLITE_CHUNKS = (256, 32, 4, 1)


def _is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def _cursor(connection: Connection) -> Any:
    return connection.connection.cursor()


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


@cache
def written_columns(table: Table) -> tuple[str, ...]:
    """The order of the values in a row that is written. The database gives out `id`."""
    return tuple(str(column.name) for column in table.c if column.name != "id")


@cache
def _time_positions(table: Table) -> tuple[int, ...]:
    names = written_columns(table)
    return tuple(index for index, name in enumerate(names) if isinstance(table.c[name].type, Timestamp))


def _with_sql_times(table: Table, rows: Collection[Row]) -> list[list[Any]]:
    converted = list(map(list, rows))
    for position in _time_positions(table):
        for row in converted:
            if row[position] is not None:
                row[position] = sql_milliseconds(row[position])
    return converted


@cache
def _selected(table: Table, columns: str, sqlite: bool) -> str:
    as_milliseconds = (
        "CAST(round((julianday(t.{}) - 2440587.5) * 86400000) AS INTEGER)"
        if sqlite
        else "(extract(epoch FROM t.{}) * 1000)::bigint"
    )
    selected = ", ".join(
        (as_milliseconds if isinstance(table.c[name].type, Timestamp) else "t.{}").format(name)
        for name in columns.split()
    )
    return f"json_group_array(json_array({selected}))" if sqlite else selected


def _fetch(connection: Connection, query: str, wanted: Collection[Any]) -> list[Row]:
    rows = _cursor(connection).execute(query, [_json(list(wanted))]).fetchall()
    return list(orjson.loads(rows[0][0]) if _is_sqlite(connection) else rows)


@cache
def _on_conflict(table: Table, overwrite: bool | None, same: tuple[str, ...]) -> str:
    if overwrite is None:
        return ""
    keys = table.primary_key.columns.keys()
    changed = (name for name in written_columns(table) if name not in (*keys, *same))
    updates = ", ".join(f"{name} = excluded.{name}" for name in changed)
    return f"ON CONFLICT ({', '.join(keys)}) " + (f"DO UPDATE SET {updates}" if overwrite else "DO NOTHING")


@cache
def _sqlite_insert(table: Table, count: int, on_conflict: str) -> str:
    names = written_columns(table)
    values = ", ".join([f"({', '.join('?' * len(names))})"] * count)
    # OR ROLLBACK spares SQLite a journal for undoing just this statement.
    verb = f"INSERT OR ROLLBACK INTO {table.name} ({', '.join(names)})"
    return f"{verb} VALUES {values} {on_conflict}"


def insert(
    connection: Connection,
    table: Table,
    rows: Collection[Row],
    overwrite: bool | None = None,
    same: tuple[str, ...] = (),
) -> None:
    """Insert in order. A row whose key exists replaces it if `overwrite`, and is skipped if that is False.

    `same` names columns that the old rows already have right. SQLite would rewrite their indexes all the same.
    """
    if not rows:
        return
    values = _with_sql_times(table, rows)
    names, on_conflict = written_columns(table), _on_conflict(table, overwrite, same)
    cursor = _cursor(connection)
    if _is_sqlite(connection):
        start = 0
        for count in _SQLITE_CHUNKS:
            while len(values) - start >= count:
                flat = list(chain.from_iterable(values[start : start + count]))
                cursor.execute(_sqlite_insert(table, count, on_conflict), flat)
                start += count
    elif overwrite is None:
        with cursor.copy(f"COPY {table.name} ({', '.join(names)}) FROM STDIN") as copy:
            for row in values:
                copy.write_row(row)
    else:
        cursor.execute(
            f"INSERT INTO {table.name} SELECT * FROM json_populate_recordset(NULL::{table.name}, %b::json) "
            + on_conflict,
            [_json([dict(zip(names, row, strict=True)) for row in values])],
        )


def rows_of_nodes(
    connection: Connection, table: Table, columns: str, nodes: Collection[str], lock: bool = False
) -> list[Row]:
    """`lock` holds the rows until the commit. It takes them in order, so that no two writers deadlock."""
    if not nodes:
        return []
    sqlite = _is_sqlite(connection)
    query = f"SELECT {_selected(table, columns, sqlite)} FROM {table.name} t WHERE t.node "
    if sqlite:
        query += "IN (SELECT value FROM json_each(?))"
    else:
        query += "= ANY (ARRAY(SELECT json_array_elements_text(%b::json)))"
        query += " ORDER BY t.node FOR UPDATE" if lock else ""
    return _fetch(connection, query, nodes)


def rows_by_key(
    connection: Connection, table: Table, columns: str, keys: Collection[tuple[str, str]]
) -> list[Row]:
    """The row of each (node, uid) that has one. In a table with an `id`, its newest."""
    if not keys:
        return []
    sqlite = _is_sqlite(connection)
    selected = _selected(table, columns, sqlite)
    if sqlite:
        match = "node = json_extract(k.value, '$[0]') AND uid = json_extract(k.value, '$[1]')"
        if "id" in table.c:
            match = f"t.id = (SELECT max(id) FROM {table.name} WHERE {match})"
        query = f"SELECT {selected} FROM json_each(?) k CROSS JOIN {table.name} t ON {match}"
    else:
        # Ordering by the whole index keeps the planner from walking all of history by `id`.
        match = "node = k.value ->> 0 AND uid = k.value ->> 1"
        if "id" in table.c:
            match = "node = k.value ->> 0 AND uid = ANY (ARRAY[k.value ->> 1]) ORDER BY uid DESC, id DESC"
        found = f"SELECT * FROM {table.name} WHERE {match} LIMIT 1"
        query = f"SELECT {selected} FROM jsonb_array_elements(%b::jsonb) k, LATERAL ({found}) t"
    return _fetch(connection, query, keys)
