"""Connections to a SQLite store."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, DisconnectionError

from podcourier.cloud.store.drivers.deadlines import Deadlines
from podcourier.cloud.store.errors import StoreUnavailable

# A checkpoint cuts the write-ahead log (WAL) back to this size. It can do so only while no read is older than it.
WAL_LIMIT = 128 * 2**20
_MAX_WAL_GROWTH = 8 * WAL_LIMIT  # During one read.
_STEPS_BETWEEN_CHECKS = 200_000


def wal_size(path: str) -> int:
    with suppress(OSError):
        return os.stat(f"{os.path.realpath(path)}-wal").st_size
    return 0


def sqlite_engine(url: URL, read_only: bool, deadlines: Deadlines) -> Engine:
    arguments = {"timeout": deadlines.sqlite_lock, "isolation_level": None}
    engine = create_engine(url, connect_args=arguments, json_deserializer=orjson.loads, max_overflow=-1)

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
        connection.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A writer locks at once: upgrading a read transaction can fail without waiting for the lock.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.info.get("writing") else "BEGIN")

    return engine


@contextmanager
def interrupting(
    driver: sqlite3.Connection, path: str, writing: bool, work_s: float | None
) -> Iterator[None]:
    """End a statement at the deadline, on Ctrl-C, or when its snapshot has made the WAL grow too far."""
    started = time.monotonic()
    first_wal_size: int | None = None
    reason: tuple[str, str] | None = None  # The cause and the cure.

    def must_stop() -> bool:
        nonlocal first_wal_size, reason
        if work_s is not None and time.monotonic() - started > work_s:
            reason = f"a transaction took over {work_s:g} s", "Check the machine's load and its disk"
        elif not writing:
            size = wal_size(path)
            first_wal_size = size if first_wal_size is None else first_wal_size
            if size - first_wal_size > _MAX_WAL_GROWTH:
                reason = (
                    f"its write-ahead log grew by {_MAX_WAL_GROWTH >> 20} MiB during one query",
                    "Narrow the query, or run it on a backup",
                )
        return reason is not None

    # Python handles signals only between bytecodes, so this handler is also what lets Ctrl-C through.
    driver.set_progress_handler(must_stop, _STEPS_BETWEEN_CHECKS)
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        if getattr(getattr(error, "orig", error), "sqlite_errorcode", None) != sqlite3.SQLITE_INTERRUPT:
            raise
        if reason is None:  # sqlite3 discards the exception that the handler raised.
            raise KeyboardInterrupt from None
        raise StoreUnavailable.of(path, *reason) from error


def switch_to_wal(connection: Connection, wait_s: float) -> None:
    """Unlike other statements, this one does not wait for a lock that another process holds."""
    deadline = time.monotonic() + wait_s
    while True:
        try:
            connection.connection.cursor().execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
