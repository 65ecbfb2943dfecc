"""What a database's error means, by its SQLSTATE or its SQLite result code."""

import re
import sqlite3

from podcourier.errors import PodcourierError


class StoreError(PodcourierError):
    """Any error of the database. The transaction is rolled back, unless the connection broke as it committed."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause  # The database's own words, without our advice.


class StoreUnavailable(StoreError):
    """The database cannot be used, whatever the data. The same transaction may succeed later."""


class DataRefused(StoreError):
    """The database works, and refuses these values. The same transaction would fail again."""


# By SQLSTATE, or by its class, which is the first two characters.
_POSTGRES = {
    **dict.fromkeys(("08", "57", "25P03", "25P04"), StoreUnavailable),  # Connection, shutdown, time-out.
    **dict.fromkeys(("40", "55"), StoreUnavailable),  # Serialization, deadlock, locks.
    **dict.fromkeys(("53", "58", "XX001", "XX002"), StoreUnavailable),  # Resources, I/O, corruption.
    **dict.fromkeys(("28", "42501", "25006"), StoreUnavailable),  # Login, permission, read-only.
    # A missing database, schema, table or column: the store was emptied, or restored from an old backup.
    **dict.fromkeys(("3D", "3F", "42P01", "42703"), StoreUnavailable),
    **dict.fromkeys(("21", "22", "23", "54"), DataRefused),  # Cardinality, data, constraint, program limit.
}
# By primary result code.
_SQLITE = {
    **dict.fromkeys((sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL), StoreUnavailable),
    **dict.fromkeys((sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN), StoreUnavailable),
    **dict.fromkeys((sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM), StoreUnavailable),
    **dict.fromkeys((sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB), StoreUnavailable),
    **dict.fromkeys((sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_SCHEMA), StoreUnavailable),
    **dict.fromkeys((sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG), DataRefused),
}
# SQLite reports these with its generic code, so only the text tells.
_SQLITE_MISSING_SCHEMA = re.compile(r"no such (table|column)|table \w+ has no column")


def _sqlite_class(error: sqlite3.Error) -> type[StoreError]:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # Absent if Python's driver raised the error itself.
    if code == sqlite3.SQLITE_ERROR and _SQLITE_MISSING_SCHEMA.match(str(error)):
        return StoreUnavailable
    return _SQLITE.get(code, StoreError)


def _postgres_class(error: BaseException) -> type[StoreError]:
    import psycopg  # An optional extra.

    # Postgres stops all writes when it runs out of transaction IDs, with the same code as for too long a value.
    if (
        isinstance(error, psycopg.errors.ProgramLimitExceeded)
        and "wraparound" in str(error).partition("\n")[0]
    ):
        return StoreUnavailable
    if state := getattr(error, "sqlstate", None):
        return _POSTGRES.get(state) or _POSTGRES.get(state[:2], StoreError)
    # With no SQLSTATE, the error is the driver's own: it has no connection, or cannot send a value.
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
        return StoreUnavailable
    return DataRefused if isinstance(error, psycopg.DataError) else StoreError


def classified(error: BaseException, store: str) -> StoreError:
    """Our error for one of the driver's. A code that is not listed gives a plain StoreError."""
    if isinstance(error, sqlite3.Error):
        kind, check = _sqlite_class(error), "the file's permissions and the disk's space"
    else:
        kind, check = _postgres_class(error), "that the server runs"
    cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
    if kind is StoreUnavailable:
        return kind(f"Cannot use the database {store}: {cause}. Check --db, and {check}.", cause)
    refused = "the data" if kind is DataRefused else "a statement"
    cure = "Check --db, and that nobody has altered its tables."
    return kind(f"The database {store} refused {refused}: {cause}. {cure}", cause)
