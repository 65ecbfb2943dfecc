"""What a database's error means, by its SQLSTATE or its SQLite result code."""

import re
import sqlite3
from typing import Self

from podcourier.errors import PodcourierError


class StoreError(PodcourierError):
    """Any error of the database. The transaction is rolled back, unless the connection broke as it committed."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause  # The database's own words, without our advice.


class StoreUnavailable(StoreError):
    """The database cannot be used, whatever the data. The same transaction may succeed later."""

    cure = "Check --db, and that the server runs"

    @classmethod
    def of(cls, store: str, cause: str, cure: str | None = None) -> Self:
        return cls(f"Cannot use the database {store}: {cause}. {cure or cls.cure}.", cause)


class StoreLocked(StoreUnavailable):
    cure = "Look for a long transaction that holds a lock, such as a CREATE INDEX or a migration"


class StoreFull(StoreUnavailable):
    cure = "Free some space on its disk"


class DataRefused(StoreError):
    """The database works, and refuses these values. The same transaction would fail again."""


# By SQLSTATE, or by its class, which is the first two characters.
_POSTGRES = {
    **dict.fromkeys(("08", "57", "25P03", "25P04"), StoreUnavailable),  # Connection, shutdown, time-out.
    **dict.fromkeys(("40", "55"), StoreUnavailable),  # Serialization, deadlock, locks.
    "55P03": StoreLocked,
    "53100": StoreFull,
    **dict.fromkeys(("53", "58", "XX001", "XX002"), StoreUnavailable),  # Resources, I/O, corruption.
    **dict.fromkeys(("28", "42501", "25006"), StoreUnavailable),  # Login, permission, read-only.
    # A missing database, schema, table or column: the store was emptied, or restored from an old backup.
    **dict.fromkeys(("3D", "3F", "42P01", "42703"), StoreUnavailable),
    **dict.fromkeys(("21", "22", "23", "54"), DataRefused),  # Cardinality, data, constraint, program limit.
}
_POSTGRES_CURES = {
    "25006": "Give --db the primary server, not a standby, and check default_transaction_read_only",
    "42501": "Check the login's grants: docs/guides/operations.md lists those it needs",
    "57014": "Check the server's load, and its statement_timeout",
}
# By primary result code.
_SQLITE = {
    **dict.fromkeys((sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED), StoreLocked),
    sqlite3.SQLITE_FULL: StoreFull,
    **dict.fromkeys(
        (sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN), StoreUnavailable
    ),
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
    cure: str | None
    if isinstance(error, sqlite3.Error):
        kind, cure = _sqlite_class(error), "Check --db, and the file's permissions and the disk's space"
    else:
        kind, cure = _postgres_class(error), _POSTGRES_CURES.get(getattr(error, "sqlstate", ""))
    cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
    if issubclass(kind, StoreUnavailable):
        return kind.of(store, cause, cure if kind is StoreUnavailable else None)
    refused = "the data" if kind is DataRefused else "a statement"
    cure = "Check --db, and that nobody has altered its tables."
    return kind(f"The database {store} refused {refused}: {cause}. {cure}", cause)
