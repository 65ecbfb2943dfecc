"""Finds out that the store has failed, or has recovered, even while no site reports."""

import secrets
import threading
import time
from typing import NamedTuple

from sqlalchemy import false

from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.process.store_health import StoreHealth
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database, prepare
from podcourier.cloud.store.errors import StoreError
from podcourier.cloud.store.schema import tables

_EVERY_S = 2.0
_TEST_BYTES = 2**18
_SETTING = "write-check"
_WRITTEN_BY_INGEST = (tables.node_rows, tables.pod_rows, tables.history_rows, tables.node_history_rows)


class _Setting(NamedTuple):
    name: str
    value: str


def _check_access(database: Database) -> None:
    """This writes nothing, but needs what a write needs: a primary that answers, the grants and the locks."""
    with database.writing() as connection:
        for table in _WRITTEN_BY_INGEST:
            connection.execute(table.delete().where(false()))


def _check_writing(database: Database) -> None:
    prepare(database)  # It may have been emptied, or restored from an older backup.
    if database.is_sqlite:
        with database.reading() as connection:  # Lets SQLite reuse its log, which may be what fills the disk.
            connection.connection.cursor().execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    _check_access(database)
    Ingest(database).rehearse()
    with database.writing() as connection:  # Only a commit shows that the disk has room.
        row = _Setting(_SETTING, secrets.token_hex(_TEST_BYTES // 2))
        bulk.insert(connection, tables.settings, [row], if_exists="update")
    with database.writing() as connection:
        connection.execute(tables.settings.delete().where(tables.settings.c.name == _SETTING))


def check_store(database: Database, health: StoreHealth) -> None:
    began_at = health.checking_since = time.monotonic()
    try:
        if health.wants_a_write(began_at):
            _check_writing(database)
            health.check_wrote(began_at)
        else:
            _check_access(database)
    except StoreError as error:
        health.check_failed(error, time.monotonic())
    health.checking_since = None


def keep_checking(database: Database, health: StoreHealth, stop: threading.Event) -> None:
    while not stop.is_set():
        check_store(database, health)
        stop.wait(_EVERY_S)
