"""A user's own SQL, which may only read.

A read-only transaction is not enough: in one, SQLite still attaches and so creates files, and Postgres
still runs COPY TO PROGRAM and functions such as lo_export. So each database's own parser is also
used to refuse anything but a single query.
"""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
from sqlalchemy import JSON, Boolean, Text

from podcourier.cloud.queries.fetching.rows import FETCH_BATCH_ROWS
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema import views
from podcourier.errors import PodcourierError, UsageError
from podcourier.text.regex import repeated

_ONLY_READS = "`sql` only reads: give it one SELECT, WITH, VALUES or EXPLAIN statement."
_VIEW_NAMES = ", ".join(view.name for view in views.ALL)
_WHAT_EXISTS = f"The store has {_VIEW_NAMES}; docs/reference/sql.md lists their columns."
_FIRST_WORD = re.compile(repeated(r"[\s(]|--[^\n]*|/\*.*?\*/") + r"(\w*)", re.DOTALL)
_QUERY_WORDS = frozenset({"select", "with", "values", "table", "explain"})

_COLUMN_TYPES = {column.name: column.type for view in views.ALL for column in view.c}
_SQLITE_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}")
_SQLITE_READS = frozenset(
    {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_FUNCTION}
)

# Postgres marks each function with side effects as volatile. Those that take `internal` cannot be called.
_VOLATILE_FUNCTIONS = """
    SELECT lower(proname) FROM pg_proc
    WHERE provolatile = 'v' AND NOT 'internal'::regtype = ANY (proargtypes) AND lower(proname) = ANY (%s)
"""
_HARMLESS_FUNCTIONS = re.compile(r"random|clock_timestamp|timeofday|gen_random_uuid|pg_sleep|pg_\w+_size")


class QueryResult(NamedTuple):
    columns: list[str]
    rows: Iterator[Sequence[object]]


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_FUNCTION and second in ("load_extension", "fts3_tokenizer"):
        return sqlite3.SQLITE_DENY
    # SQLite requests this when a connection first uses json_each. `query_only` stops a real update.
    declares_function = action == sqlite3.SQLITE_UPDATE and first == "sqlite_master"
    lists_columns = action == sqlite3.SQLITE_PRAGMA and first == "table_info"
    allowed = action in _SQLITE_READS or declares_function or lists_columns
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _as_time(value: Any) -> object:
    if isinstance(value, str) and _SQLITE_TIME.fullmatch(value):
        with suppress(ValueError):
            return datetime.fromisoformat(value).replace(tzinfo=UTC)
    return value


def _as_json(value: Any) -> object:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(value)
    return value


def _sqlite_converter(column: str, statement: str) -> Callable[[Any], object]:
    """SQLite has no booleans, times or JSON, so infer the type from the column's name, unless it is an alias."""
    is_alias = re.search(rf'(?:\bas\s|\))\s*"?{re.escape(column)}\b', statement, re.IGNORECASE)
    match None if is_alias else _COLUMN_TYPES.get(column):
        case Boolean():
            return lambda value: bool(value) if value in (0, 1) else value
        case JSON():
            return _as_json
        case Text():
            return lambda value: value
    return _as_time


@contextmanager
def _run_on_sqlite(connection: sqlite3.Connection, statement: str) -> Iterator[QueryResult]:
    connection.text_factory = lambda text: text.decode(errors="replace")
    connection.set_authorizer(_authorize)
    try:
        with closing(connection.execute(statement)) as cursor:
            columns = [column[0] for column in cursor.description or ()]
            converters = [_sqlite_converter(column, statement) for column in columns]
            rows = (
                [convert(value) for convert, value in zip(converters, row, strict=True)] for row in cursor
            )
            yield QueryResult(columns, rows)
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            raise
        raise _query_error(error, code == sqlite3.SQLITE_AUTH or "one statement" in str(error)) from None
    finally:
        connection.set_authorizer(None)


def _refuse_side_effects(connection: Any, statement: str) -> None:
    """Check every word, even inside strings, so that no way of writing a call is missed."""
    if 'u&"' in statement.lower():
        raise PodcourierError(f"Write names without U& escapes. {_ONLY_READS}")
    words = list(set(re.findall(r"\w+", statement.lower())))
    for (function,) in connection.execute(_VOLATILE_FUNCTIONS, [words]):
        if not _HARMLESS_FUNCTIONS.fullmatch(function):
            raise PodcourierError(f"The function {function} may have side effects. {_ONLY_READS}")


@contextmanager
def _run_on_postgres(connection: Any, statement: str) -> Iterator[QueryResult]:
    import psycopg
    from psycopg.types.json import set_json_loads

    _refuse_side_effects(connection, statement)
    connection.execute("SET LOCAL cursor_tuple_fraction = 1")  # Plan for all rows, not for the first.
    # A named cursor uses DECLARE, which accepts only a single query. EXPLAIN cannot be declared, but
    # requesting binary results also limits it to one statement.
    explains = statement.lstrip().lower().startswith("explain")
    try:
        with connection.cursor(binary=True) if explains else connection.cursor("result") as cursor:
            set_json_loads(orjson.loads, cursor)
            cursor.execute(statement)
            batches = iter(lambda: cursor.fetchmany(FETCH_BATCH_ROWS), [])
            columns = [column.name for column in cursor.description or ()]
            yield QueryResult(columns, (row for batch in batches for row in batch))
    except psycopg.Error as error:
        if connection.closed or error.sqlstate in ("42501", "55P03"):  # No connection, no grant, or a lock.
            raise
        writes = error.sqlstate == "25006" or re.search("multiple commands|data-modifying|INTO", str(error))
        raise _query_error(error, bool(writes)) from None


def _query_error(error: Exception, not_a_query: bool) -> PodcourierError:
    cause = str(error).partition("\n")[0].rstrip(".")
    return PodcourierError(f"The query failed: {cause}. {_ONLY_READS if not_a_query else _WHAT_EXISTS}")


@contextmanager
def run_query(database: Database, statement: str) -> Iterator[QueryResult]:
    """`database` must come from `read_store`. The transaction is never committed."""
    start = _FIRST_WORD.match(statement)
    if not statement.strip() or re.search("[\x00\ud800-\udfff]", statement):
        raise UsageError('The query is empty, or is not text. Try: podcourier sql "SELECT * FROM nodes"')
    if start is None or start[1].lower() not in _QUERY_WORDS:
        raise PodcourierError(f"{statement.strip()[:40]!r} is not a query. {_ONLY_READS}")
    run = _run_on_sqlite if database.is_sqlite else _run_on_postgres
    with database.reading() as connection:
        driver: Any = connection.connection.driver_connection
        with run(driver, statement) as result:
            yield result
