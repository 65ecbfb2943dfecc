"""Opens the edge's SQLite file, for the agent or for a reader."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from podcourier.edge.state.errors import StateDamaged, StateGone, translate_errors
from podcourier.edge.state.migrations import MIGRATIONS, Migrations, check_format, migrate, read_pragma

STATE_FILE = "state.db"
SQLITE_SUFFIXES = ("", "-wal", "-shm")
_LIMIT_CACHE = "PRAGMA cache_size = -128"  # A negative size is in KiB.
_WRITE_VERSION_OFFSET = 18  # A byte of SQLite's file header, whose valid values are 1 and 2.


def default_state_dir(node: str) -> Path:
    import platformdirs  # An installed edge has a --state-dir, and saves this memory.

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


def delete_file(path: Path) -> None:
    for suffix in SQLITE_SUFFIXES:
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def file_bytes(path: Path) -> int:
    """With its WAL."""
    files = (Path(f"{path}{suffix}") for suffix in SQLITE_SUFFIXES)
    return sum(file.stat().st_size for file in files if file.exists())


def used_bytes(connection: sqlite3.Connection) -> int:
    pages = read_pragma(connection, "page_count") - read_pragma(connection, "freelist_count")
    return pages * read_pragma(connection, "page_size")


def in_memory() -> sqlite3.Connection:
    """An empty state in the current format."""
    connection = sqlite3.connect(":memory:", isolation_level=None)
    prepare(connection)
    return connection


def _tables(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def copy_rows(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """Make the target equal the source in one transaction, which writes only the rows that differ."""
    tables = _tables(source) & _tables(target)  # The file may have others, as ANALYZE makes.
    target.execute("PRAGMA synchronous = FULL")
    target.execute("PRAGMA secure_delete = OFF")  # Else deleting a backlog needs as much room again.
    target.execute("BEGIN IMMEDIATE")
    with target:
        # Inserting into the outbox changes sqlite_sequence, so that comes last.
        for table in sorted(tables, key=lambda name: name == "sqlite_sequence"):
            select = f"SELECT rowid, * FROM {table}"
            differing, same = [], set()
            for row in target.execute(select):
                if source.execute(f"{select} WHERE rowid = ?", row[:1]).fetchone() == row:
                    same.add(row[0])
                else:
                    differing.append(row[:1])
            target.executemany(f"DELETE FROM {table} WHERE rowid = ?", differing)
            rows = source.execute(select)
            columns = ["rowid", *(column[0] for column in rows.description[1:])]
            insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
            target.executemany(insert, (row for row in rows if row[0] not in same))


def _connect(path: Path, options: str) -> closing[sqlite3.Connection]:
    with translate_errors():
        connection = sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True, isolation_level=None)
    connection.text_factory = bytes.decode  # The default reports damaged text as an error with no code.
    return closing(connection)


@contextmanager
def _read_only(path: Path, without_locks: bool = False) -> Iterator[sqlite3.Connection]:
    # Without a WAL the file is complete, and `immutable` keeps SQLite from creating one.
    has_wal = path.with_name(f"{path.name}-wal").exists()
    # While nothing can write to the file, a reader needs no locks, nor their index file, which takes room.
    options = f"mode=ro&immutable={int(not has_wal)}{'&vfs=unix-none' if without_locks else ''}"
    with _connect(path, options) as connection, translate_errors():
        if without_locks:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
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
def read_state(
    state_dir: Path, migrations: Migrations = MIGRATIONS, without_locks: bool = False
) -> Iterator[sqlite3.Connection]:
    """One consistent view in the current format, whether or not the agent runs. It changes nothing."""
    path = state_dir / STATE_FILE
    with _read_only(path, without_locks) as connection:
        if check_format(connection, path, migrations) == len(migrations):
            yield connection
            return
        # An older agent may still be running on the file, so migrate a copy.
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
            copy.text_factory = connection.text_factory
            connection.backup(copy)
            migrate(copy, migrations)
            yield copy
