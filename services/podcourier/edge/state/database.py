"""Opens the edge's SQLite file, for the agent or for a reader."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import platformdirs

from podcourier.edge.state.errors import StateDamaged, StateGone, translate_errors
from podcourier.edge.state.migrations import MIGRATIONS, Migrations, check_format, migrate, read_pragma

STATE_FILE = "state.db"
_LIMIT_CACHE = "PRAGMA cache_size = -512"  # A negative size is in KiB.
_WRITE_VERSION_OFFSET = 18  # A byte of SQLite's file header, whose valid values are 1 and 2.


def default_state_dir(node: str) -> Path:
    return platformdirs.user_state_path("podcourier") / node


def require_state(state_dir: Path) -> None:
    if not os.path.exists(state_dir / STATE_FILE):
        raise StateGone(f"The state in {state_dir} was deleted")


def prepare(connection: sqlite3.Connection, migrations: Migrations = MIGRATIONS) -> None:
    """Set up a connection for writing, and bring a new or older file to the current format."""
    if read_pragma(connection, "user_version") == 0:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        # A kill during the switch to WAL must leave no rollback journal: a reader could not recover it.
        connection.execute("PRAGMA journal_mode = MEMORY")
        connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA wal_autocheckpoint = 256")
    connection.execute("PRAGMA journal_size_limit = 2097152")
    migrate(connection, migrations)


def _connect(path: Path, options: str) -> closing[sqlite3.Connection]:
    with translate_errors():
        connection = sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True, isolation_level=None)
    connection.text_factory = bytes.decode  # The default reports damaged text as an error with no code.
    return closing(connection)


@contextmanager
def _read_only(path: Path) -> Iterator[sqlite3.Connection]:
    # Without a WAL the file is complete, and `immutable` keeps SQLite from creating one.
    has_wal = path.with_name(f"{path.name}-wal").exists()
    with _connect(path, f"mode=ro&immutable={int(not has_wal)}") as connection, translate_errors():
        connection.execute(_LIMIT_CACHE)
        connection.execute("BEGIN")
        yield connection


def check_file(path: Path, migrations: Migrations = MIGRATIONS) -> None:
    """Check read-only: opening for writing would checkpoint the WAL of a damaged file or a newer release."""
    if not path.exists():
        return
    with _read_only(path) as connection:
        check_format(connection, path, migrations)
        (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise StateDamaged(verdict.splitlines()[-1])
    with path.open("rb") as file:
        file.seek(_WRITE_VERSION_OFFSET)
        if file.read(1) > b"\x02":  # SQLite would refuse every write, as it does on a read-only disk.
            raise StateDamaged("its header forbids writing")


@contextmanager
def open_state(state_dir: Path, migrations: Migrations = MIGRATIONS) -> Iterator[sqlite3.Connection]:
    """The agent's connection, to a file that has been checked and migrated."""
    path = state_dir / STATE_FILE
    check_file(path, migrations)
    try:
        with _connect(path, "mode=rwc") as connection:
            with translate_errors():
                connection.execute(_LIMIT_CACHE)
                prepare(connection, migrations)
            yield connection
    except sqlite3.Error as error:
        check_file(path, migrations)  # Damage to an open file can show as any error.
        error.add_note(f"This is a bug in podcourier. {path} is not damaged, and keeps its records.")
        raise


@contextmanager
def read_state(state_dir: Path, migrations: Migrations = MIGRATIONS) -> Iterator[sqlite3.Connection]:
    """One consistent view in the current format, whether or not the agent runs. It changes nothing."""
    path = state_dir / STATE_FILE
    with _read_only(path) as connection:
        if check_format(connection, path, migrations) == len(migrations):
            yield connection
            return
        # An older agent may still be running on the file, so migrate a copy.
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
            copy.text_factory = connection.text_factory
            connection.backup(copy)
            migrate(copy, migrations)
            yield copy
