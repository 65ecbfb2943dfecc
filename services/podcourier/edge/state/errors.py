"""What can go wrong with the state file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from podcourier.errors import PodcourierError

_DISK_FAULTS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_PROTOCOL,
)


class StateDamaged(PodcourierError):
    pass


class StateGone(StateDamaged):
    """SQLite would go on writing to the deleted file, where neither `status` nor the next start finds it."""


class DiskFault(PodcourierError):
    """A write failed and changed nothing. It may work later."""


@contextmanager
def translate_errors() -> Iterator[None]:
    """Tell a disk that refuses from a file that is damaged."""
    try:
        yield
    except (sqlite3.ProgrammingError, sqlite3.InterfaceError):
        raise
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DISK_FAULTS:
            raise DiskFault(
                f"Cannot write the edge's state: {error}. Free some disk space, or mend --state-dir."
            ) from error
        raise StateDamaged(str(error)) from error
