"""What can go wrong with the state file.

| error                   | is                                 | and the agent                          |
|-------------------------|------------------------------------|----------------------------------------|
| DiskFault               | a disk that is full or failing     | goes on in memory, and retries         |
| StateDamaged            | corruption                         | sets the file aside, and starts afresh |
| any other sqlite3.Error | a bug that a new file cannot cure  | leaves the file where it is, and exits |
"""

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
_CORRUPTION = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_BAD_HEADER = "unsupported file format"  # SQLite gives this one only the generic code SQLITE_ERROR.


class StateDamaged(PodcourierError):
    pass


class StateGone(StateDamaged):
    """The file was deleted. SQLite would go on writing to it, unseen by `status` and by the next start."""


class DiskFault(PodcourierError):
    """A write failed and changed nothing. It may work later."""


def cannot_write(cause: str) -> DiskFault:
    return DiskFault(f"Cannot write the edge's state: {cause}. Free some disk space, or mend --state-dir.")


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn SQLite's disk errors into DiskFault, and corruption into StateDamaged. Others pass unchanged."""
    try:
        yield
    except UnicodeDecodeError as error:  # Also raised when SQLite's own message quotes a damaged schema.
        raise StateDamaged("stored text is not UTF-8") from error
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The low byte is the primary result code.
        if code in _DISK_FAULTS:
            raise cannot_write(str(error)) from error
        if code in _CORRUPTION or str(error) == _BAD_HEADER:
            raise StateDamaged(str(error)) from error
        raise
