"""Opens the store, and gives out its connections and transactions."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import orjson
import platformdirs
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError

from podcourier.cloud.store.errors import DataRefused, classified
from podcourier.cloud.store.schema import migrate, require_current
from podcourier.errors import MissingExtra, PodcourierError, UsageError

_LOOKS_LIKE_A_URL = re.compile(r"://|^postgres(ql)?:|\b(host|dbname|password)=")
_SQLITE_BUSY_S = 15
_POSTGRES_DEFAULTS = {
    "connect_timeout": "10",
    "application_name": "podcourier",
    # Without these, a query to a server that has vanished hangs for many minutes.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}


def database_url(db: str | None) -> URL:
    """What `--db` means: a path, a URL, or by default a file in the user's data folder."""
    if db is None:
        db = str(platformdirs.user_data_path("podcourier") / "podcourier.db")
    # These errors never quote the value, which may hold a password.
    cure = "Give a path, sqlite:///PATH or postgres://USER@HOST/NAME."
    try:
        url = make_url(db) if _LOOKS_LIKE_A_URL.search(db) else URL.create("sqlite", database=db)
    except (ArgumentError, ValueError):
        raise UsageError(f"--db is not a database URL. {cure}") from None
    if "@" in f"{url.host}" or (url.host and "@" in f"{url.database}"):
        raise UsageError(f"--db has a password with @ or / in it: write those as %40 and %2F. {cure}")
    backend = url.drivername.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite":
        raise UsageError(f"--db names {backend}, and the store is SQLite or Postgres. {cure}")
    if url.database in (None, "", ":memory:"):
        raise UsageError(f"--db names no file, and the store must outlive the process. {cure}")
    return URL.create("sqlite", database=str(Path(os.path.expanduser(url.database or "")).absolute()))


def _sqlite_engine(url: URL, read_only: bool) -> Engine:
    engine = create_engine(url, connect_args={"timeout": _SQLITE_BUSY_S, "isolation_level": None})

    def inode() -> int | None:
        with suppress(OSError):
            return os.stat(str(url.database)).st_ino
        return None

    @event.listens_for(engine, "checkout")
    def drop_if_file_is_gone(_: Any, pooled: Any, __: Any) -> None:
        # SQLite would go on committing to a deleted file, which nobody can read.
        if pooled.info["inode"] != inode():
            raise DisconnectionError

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, pooled: Any) -> None:
        pooled.info["inode"] = inode()
        if read_only:
            connection.execute("PRAGMA query_only = ON")
        else:
            connection.execute("PRAGMA page_size = 8192")  # Pods' rows would leave 4 KiB pages 40% empty.
            connection.execute("PRAGMA temp_store = MEMORY")  # Keeps each upsert's undo log off the disk.
        connection.execute("PRAGMA synchronous = FULL")  # An ack promises that the commit is on disk.
        connection.execute("PRAGMA cache_size = -65536")
        # By default every batch would end in a checkpoint, and write each of its pages twice.
        connection.execute("PRAGMA wal_autocheckpoint = 8192")
        connection.execute("PRAGMA journal_size_limit = 134217728")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A writer locks at once: upgrading a read transaction can fail without waiting for the lock.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.info.get("writing") else "BEGIN")

    return engine


def _postgres_engine(url: URL, read_only: bool) -> Engine:
    defaults = {name: value for name, value in _POSTGRES_DEFAULTS.items() if name not in url.query}
    try:
        # jsonb prints 1e30 as a huge integer, which orjson cannot write. orjson.loads reads it as a float.
        engine = create_engine(
            url, connect_args=defaults | {"client_encoding": "utf8"}, json_deserializer=orjson.loads
        )
    except ArgumentError:
        raise UsageError("--db has a wrong host or port. Write postgres://USER@HOST:PORT/NAME.") from None
    except ImportError:
        raise MissingExtra("postgres", "A Postgres store") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("SET TIME ZONE 'UTC'")
        connection.execute("SET jit = off")  # It takes longer to compile these queries than to run them.
        if read_only:
            connection.execute("SET default_transaction_read_only = on")
        else:  # A frozen consumer must not keep its nodes' rows locked.
            connection.execute("SET idle_in_transaction_session_timeout = '30s'")
        connection.commit()

    return engine


class Database:
    """The store's connections. Safe to share between threads."""

    def __init__(self, db: str | None, *, read_only: bool = False) -> None:
        """Connects to nothing yet; `open_store` and `read_store` also check the schema."""
        self.url = database_url(db)
        self.is_sqlite = self.url.drivername == "sqlite"
        self.engine = (_sqlite_engine if self.is_sqlite else _postgres_engine)(self.url, read_only)
        # SQLite polls for its own lock, so a busy writer would starve the other threads.
        self._write_lock = threading.Lock() if self.is_sqlite else nullcontext()

    def __str__(self) -> str:
        if self.is_sqlite:
            return str(self.url.database)
        return self.url.set(drivername="postgres", query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._connection(writing=False) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, committed at the end of the block."""
        with self._write_lock, self._connection(writing=True) as connection, connection.begin():
            yield connection

    @contextmanager
    def dedicated(self) -> Iterator[Connection]:
        """A connection that is closed afterwards, with any lock or setting that it holds."""
        with self._connection(writing=False) as connection:
            try:
                yield connection
            finally:
                connection.invalidate()

    @contextmanager
    def _connection(self, writing: bool) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                connection.info["writing"] = writing
                yield connection
        except DBAPIError as error:
            raise classified(error.orig or error, str(self)) from error
        except self.engine.dialect.loaded_dbapi.Error as error:  # From code that uses the driver itself.
            if not isinstance(failure := classified(error, str(self)), DataRefused):
                self.engine.dispose()  # SQLAlchemy did not see the error, and would reuse dead connections.
            raise failure from error


def prepare(database: Database) -> None:
    """Create the store, or bring it to this release's format."""
    if database.is_sqlite:
        try:
            Path(str(database)).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise PodcourierError(
                f"Cannot create the folder of {database}: {error.strerror}. Choose another --db."
            ) from error
    with database.writing() as connection:
        migrate(connection, str(database))
    if database.is_sqlite:
        # This comes last so that another program's file is left untouched. It cannot run in a transaction.
        with database.reading() as connection:
            _switch_to_wal(connection)


def _switch_to_wal(connection: Connection) -> None:
    """Unlike other statements, this one does not wait for a lock that another process holds."""
    deadline = time.monotonic() + _SQLITE_BUSY_S
    while True:
        try:
            connection.connection.cursor().execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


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
    """For readers: the store must exist, and nothing is written."""
    database = Database(db, read_only=True)
    if database.is_sqlite:
        _require_file(str(database))
    with database.reading() as connection:
        require_current(connection, str(database))
    return database
