"""Locks that let one process at a time do a duty, and pass on when it dies."""

import fcntl
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import func, select

from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreUnavailable

_LOCK_CLASS = 0x706F64
_IDLE_SESSION_TIMEOUT_SINCE = (14,)


class Claim(NamedTuple):
    take: Callable[[], bool]
    # Call it every second or two. It raises StoreUnavailable once the lock is lost.
    renew: Callable[[], object]


@contextmanager
def claim(database: Database, duty: str) -> Iterator[Claim]:
    with (_file_claim if database.is_sqlite else _postgres_claim)(database, duty) as held:
        yield held


@contextmanager
def _file_claim(database: Database, duty: str) -> Iterator[Claim]:
    try:
        file = open(f"{database}.{duty}.lock", "ab")  # noqa: SIM115 - closed below.
    except OSError as error:
        raise StoreUnavailable(f"Cannot create {error.filename}: {error.strerror}. Check --db.") from error

    def take() -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    with file:
        yield Claim(take, lambda: None)


@contextmanager
def _postgres_claim(database: Database, duty: str) -> Iterator[Claim]:
    with database.dedicated() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        if (connection.dialect.server_version_info or ()) >= _IDLE_SESSION_TIMEOUT_SINCE:
            # A holder that freezes or loses power closes no connection, so the server must.
            connection.exec_driver_sql("SET idle_session_timeout = '10s'")
        try_lock = select(func.pg_try_advisory_lock(_LOCK_CLASS, zlib.crc32(duty.encode()) >> 1))
        yield Claim(lambda: bool(connection.scalar(try_lock)), lambda: connection.scalar(select(1)))
