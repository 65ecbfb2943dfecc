"""The edge's state folder: one SQLite file, and what can go wrong with it."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgpack
import platformdirs

from podcourier.edge.state.errors import StateDamaged, StateGone, translate_errors
from podcourier.errors import PodcourierError
from podcourier_schemas.kubernetes import Json

STATE_FILE = "state.db"
FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"PodC")
_DAMAGED_COPIES = 3
_SQLITE_SUFFIXES = ("", "-wal", "-shm")

_SCHEMA = f"""
BEGIN;
CREATE TABLE ledger (only_row INTEGER PRIMARY KEY CHECK (only_row = 1), fields BLOB NOT NULL);
CREATE TABLE pods (uid TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL,
    restated INTEGER NOT NULL,
    past INTEGER NOT NULL DEFAULT 0,
    record BLOB NOT NULL
);
CREATE INDEX outbox_newest ON outbox (uid) WHERE past = 0;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def default_state_dir(node: str) -> Path:
    return platformdirs.user_state_path("podcourier") / node


def require_state(state_dir: Path) -> None:
    if not os.path.exists(state_dir / STATE_FILE):
        raise StateGone(f"The state in {state_dir} was deleted")


def seal(fields: Json) -> bytes:
    """msgpack behind a checksum: SQLite does not notice a flipped bit inside a value."""
    body: bytes = msgpack.packb(fields)
    return zlib.crc32(body).to_bytes(4) + body


def unseal(sealed: object) -> Json:
    if not isinstance(sealed, bytes) or sealed[:4] != zlib.crc32(sealed[4:]).to_bytes(4):
        raise StateDamaged("a stored value fails its checksum")
    fields: Json = msgpack.unpackb(sealed[4:])
    return fields


def _format_of(connection: sqlite3.Connection, path: Path) -> int:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT and connection.execute("PRAGMA application_id").fetchone() == (_APPLICATION_ID,):
        raise PodcourierError(
            f"{path} has format {version}, from a newer podcourier; this one knows up to {FORMAT}. "
            "It was left untouched. Upgrade podcourier."
        )
    return int(version)


def prepare(connection: sqlite3.Connection, path: Path) -> None:
    """Check the file, or create the tables in a new one."""
    if _format_of(connection, path) == 0:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        # With no rollback journal, a kill here leaves nothing that only a writer can recover.
        connection.execute("PRAGMA journal_mode = MEMORY")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript(_SCHEMA)
    elif (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise StateDamaged(verdict.splitlines()[-1])
    connection.execute("PRAGMA wal_autocheckpoint = 256")
    connection.execute("PRAGMA journal_size_limit = 2097152")


@contextmanager
def open_state(state_dir: Path) -> Iterator[sqlite3.Connection]:
    path = state_dir / STATE_FILE
    if path.exists():
        with read_state(state_dir):
            pass  # A writer would fold the log into the file, even one of a format that it refuses.
    with translate_errors():
        connection = sqlite3.connect(path, isolation_level=None)
    try:
        with translate_errors():
            connection.execute("PRAGMA cache_size = -512")
            prepare(connection, path)
        yield connection
    finally:
        connection.close()


@contextmanager
def read_state(state_dir: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view, while the agent runs or not. It changes nothing."""
    path = (state_dir / STATE_FILE).absolute()
    # With no log beside it the file is whole, and reading it must not create one.
    has_log = path.with_name(f"{STATE_FILE}-wal").exists()
    with translate_errors():
        connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={int(not has_log)}", uri=True)
    try:
        with translate_errors():
            connection.execute("BEGIN")
            _format_of(connection, path)
            yield connection
    finally:
        connection.close()


def set_aside(state_dir: Path) -> Path:
    """Move a damaged file out of the way, and keep the last few for whoever wants to look."""
    try:
        for copy in range(_DAMAGED_COPIES, 0, -1):
            newer = f"{STATE_FILE}.damaged-{copy - 1}" if copy > 1 else STATE_FILE
            for suffix in _SQLITE_SUFFIXES:
                source = state_dir / f"{newer}{suffix}"
                target = state_dir / f"{STATE_FILE}.damaged-{copy}{suffix}"
                target.unlink(missing_ok=True)
                if source.exists():
                    source.rename(target)
    except OSError as error:
        raise PodcourierError(
            f"Cannot set aside the damaged {state_dir / STATE_FILE}: {error.strerror}. Delete it."
        ) from error
    return state_dir / f"{STATE_FILE}.damaged-1"
