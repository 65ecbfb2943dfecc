"""Leader election: one lock for each job, which is released when its process dies."""

import fcntl
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from sqlalchemy import func, select

from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreUnavailable

_LOCK_CLASS = 0x706F64
_IDLE_SESSION_TIMEOUT_SINCE = (14,)  # The first version of Postgres that has the setting.


class LeaderLock(NamedTuple):
    try_acquire: Callable[[], bool]
    # Call it every second or two. It raises StoreUnavailable once the lock is lost.
    renew: Callable[[], object]


def leader_lock(database: Database, job: str) -> AbstractContextManager[LeaderLock]:
    return (_file_lock if database.is_sqlite else _advisory_lock)(database, job)


@contextmanager
def _file_lock(database: Database, job: str) -> Iterator[LeaderLock]:
    try:
        file = open(f"{database}.{job}.lock", "ab")  # noqa: SIM115 - closed below.
    except OSError as error:
        raise StoreUnavailable(f"Cannot create {error.filename}: {error.strerror}. Check --db.") from error

    def try_acquire() -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    with file:
        yield LeaderLock(try_acquire, lambda: None)


@contextmanager
def _advisory_lock(database: Database, job: str) -> Iterator[LeaderLock]:
    with database.dedicated() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        if (connection.dialect.server_version_info or ()) >= _IDLE_SESSION_TIMEOUT_SINCE:
            # A leader that freezes or loses power does not close its connection, so the server must.
            connection.exec_driver_sql("SET idle_session_timeout = '10s'")
        try_lock = select(func.pg_try_advisory_lock(_LOCK_CLASS, zlib.crc32(job.encode()) >> 1))
        yield LeaderLock(lambda: bool(connection.scalar(try_lock)), lambda: connection.scalar(select(1)))
