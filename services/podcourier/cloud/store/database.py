"""Opens the store, and gives out its connections and transactions. Every call on them has a deadline."""

import copy
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from podcourier.cloud.store.drivers import sqlite
from podcourier.cloud.store.drivers.deadlines import Deadlines
from podcourier.cloud.store.drivers.urls import database_url, describe
from podcourier.cloud.store.errors import StoreLocked, StoreUnavailable, classified
from podcourier.cloud.store.schema.version import migrate, require_current
from podcourier.errors import MissingExtra, PodcourierError

__all__ = ["Database", "database_url", "open_store", "prepare", "read_store"]
_DEADLINES = Deadlines()


class Database:
    """The store's connections. Safe to share between threads."""

    def __init__(
        self,
        db: str | None,
        *,
        read_only: bool = False,
        needs_sessions: bool = False,
        deadlines: Deadlines = _DEADLINES,
    ) -> None:
        """Connects to nothing yet; `open_store` and `read_store` also check the schema.

        `needs_sessions` is for the cloud, which holds session locks and so refuses a pooler in transaction mode.
        """
        self.url, self.deadlines = database_url(db), deadlines
        self.is_sqlite = self.url.drivername == "sqlite"
        self._commits = True
        # SQLite polls for its own lock, so a busy writer would starve the other threads.
        self._write_lock = threading.Lock()
        if self.is_sqlite:
            self.engine = sqlite.sqlite_engine(self.url, read_only, deadlines)
            return
        try:
            from podcourier.cloud.store.drivers import postgres
        except ImportError:
            raise MissingExtra("postgres", "A Postgres store") from None
        self.engine = postgres.postgres_engine(self.url, read_only, needs_sessions, deadlines)
        self._begin_on_postgres = postgres.begin

    def __str__(self) -> str:
        return describe(self.url)

    def close(self) -> None:
        self.engine.dispose()

    def dry_run(self) -> Self:
        """The same connections, on which `writing` ends in a rollback."""
        twin = copy.copy(self)
        twin._commits = False
        return twin

    def reading(self, *, patient: bool = False, snapshot: bool = False) -> AbstractContextManager[Connection]:
        """`patient` lifts the deadline for work. With `snapshot`, all the block's queries see the same data."""
        deadlines = self.deadlines.for_long_work() if patient else self.deadlines
        return self._transaction(deadlines.for_reading(), writing=False, snapshot=snapshot)

    @contextmanager
    def writing(self, *, patient: bool = False) -> Iterator[Connection]:
        """One transaction, committed at the end of the block."""
        deadlines = self.deadlines.for_long_work() if patient else self.deadlines
        with (
            self._sole_writer() if self.is_sqlite else nullcontext(),
            self._transaction(deadlines, writing=True) as connection,
            connection.begin() as transaction,
        ):
            yield connection
            if not self._commits:
                transaction.rollback()

    @contextmanager
    def dedicated(self) -> Iterator[Connection]:
        """A Postgres session for quick calls. It is closed afterwards, with any lock or setting that it holds."""
        with self._connection() as connection:
            driver: Any = connection.connection.driver_connection
            driver.deadlines, driver.server_pid = self.deadlines, None
            try:
                yield connection
            finally:
                connection.invalidate()

    @contextmanager
    def _sole_writer(self) -> Iterator[None]:
        if not self._write_lock.acquire(timeout=self.deadlines.sqlite_lock):
            raise StoreLocked.of(str(self), "database is locked")
        try:
            yield
        finally:
            self._write_lock.release()

    @contextmanager
    def _transaction(
        self, deadlines: Deadlines, writing: bool, snapshot: bool = False
    ) -> Iterator[Connection]:
        with self._connection() as connection:
            connection.info["writing"] = writing
            driver: Any = connection.connection.driver_connection
            if not self.is_sqlite:
                self._begin_on_postgres(driver, deadlines, writing, snapshot)
                yield connection
                return
            with sqlite.interrupting(driver, str(self), writing, deadlines.work):
                if snapshot:
                    connection.begin()
                yield connection

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            failure = classified(getattr(error, "orig", None) or error, str(self))
            if isinstance(failure, StoreUnavailable) and not isinstance(failure, StoreLocked):
                self.engine.dispose()  # The other connections may be dead too, or lead to a standby.
            raise failure from error
        except MemoryError as error:  # This is how sqlite3 reports SQLITE_NOMEM.
            raise StoreUnavailable.of(str(self), "out of memory", "Give this process more memory") from error


def prepare(database: Database) -> None:
    """Create the store, or bring it to this release's format."""
    if database.is_sqlite:
        try:
            Path(str(database)).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot create the folder of {database}: {error.strerror}. Choose another --db."
            ) from error
    with database.writing(patient=True) as connection:
        migrate(connection, str(database))
    if database.is_sqlite:
        # This comes last so that another program's file is left untouched. It cannot run in a transaction.
        with database.reading() as connection:
            sqlite.switch_to_wal(connection, database.deadlines.sqlite_lock)


def open_store(db: str | None) -> Database:
    """For writers: creates or migrates the store."""
    database = Database(db)
    prepare(database)
    return database


def _require_file(path: str) -> None:
    try:
        os.stat(path)
    except FileNotFoundError:
        raise PodcourierError(
            f"There is no store at {path}. Give --db, or start `podcourier cloud` to create it."
        ) from None
    except OSError as error:
        raise PodcourierError(
            f"Cannot reach the store {path}: {error.strerror}. Check --db, or run as the cloud's user."
        ) from None


def read_store(db: str | None) -> Database:
    """For commands that read: the store must exist, nothing is written, and a query may take any time."""
    deadlines = _DEADLINES._replace(silence=2 * _DEADLINES.silence, lock=3 * _DEADLINES.lock, work=None)
    database = Database(db, read_only=True, deadlines=deadlines)
    if database.is_sqlite:
        _require_file(str(database))
    with database.reading() as connection:
        require_current(connection, str(database))
    return database
