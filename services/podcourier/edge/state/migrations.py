"""The state file's tables, as the steps that build them.

A file's format is its `PRAGMA user_version`: the number of steps that it has had. To change the format, append
a step. Never edit a released one, since a file is checked against the tables that its steps build.
"""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from podcourier.edge.state.checksums import decode_value, encode_value
from podcourier.edge.state.errors import StateDamaged
from podcourier.errors import PodcourierError

# A step runs inside a transaction, so it must not commit, nor call `executescript`, which commits.
Migrations = Sequence[Callable[[sqlite3.Connection], object]]

_APPLICATION_ID = int.from_bytes(b"PodC")
_POSSIBLE_FORMATS = range(2**16)


def _create_tables(connection: sqlite3.Connection) -> None:
    for statement in (
        "CREATE TABLE ledger (only_row INTEGER PRIMARY KEY CHECK (only_row = 1), fields BLOB NOT NULL)",
        "CREATE TABLE pods (uid TEXT PRIMARY KEY, record BLOB NOT NULL)",
        """CREATE TABLE outbox (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            uid TEXT NOT NULL,
            restated INTEGER NOT NULL,
            past INTEGER NOT NULL DEFAULT 0,
            record BLOB NOT NULL
        )""",
        "CREATE INDEX outbox_newest ON outbox (uid) WHERE past = 0",
    ):
        connection.execute(statement)


def _add_runs_and_logs(connection: sqlite3.Connection) -> None:
    for statement in (
        """CREATE TABLE logs (
            id INTEGER PRIMARY KEY,
            uid TEXT NOT NULL,
            container TEXT NOT NULL,
            is_check INTEGER NOT NULL,
            digest TEXT,
            log BLOB NOT NULL
        )""",
        "CREATE INDEX logs_digest ON logs (digest)",
        """CREATE TABLE log_texts (
            digest TEXT PRIMARY KEY, used INTEGER NOT NULL, delivered INTEGER NOT NULL, content BLOB
        )""",
        "CREATE TABLE logged_runs (uid TEXT NOT NULL, container TEXT NOT NULL, run TEXT NOT NULL)",
    ):
        connection.execute(statement)
    for (stored,) in connection.execute("SELECT fields FROM ledger").fetchall():
        connection.execute(
            "UPDATE ledger SET fields = ?", [encode_value(decode_value(stored) | {"runs": []})]
        )


MIGRATIONS: Migrations = (_create_tables, _add_runs_and_logs)


def read_pragma(connection: sqlite3.Connection, name: str) -> int:
    (value,) = connection.execute(f"PRAGMA {name}").fetchone()
    return int(value)


def migrate(connection: sqlite3.Connection, migrations: Migrations) -> None:
    """Each step commits with its version, so a kill or a full disk leaves the format before it whole."""
    for version in range(read_pragma(connection, "user_version"), len(migrations)):
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            migrations[version](connection)
            assert connection.in_transaction, f"the step to format {version + 1} commits by itself"
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {version + 1}")


def _schema(connection: sqlite3.Connection) -> set[str]:
    """The CREATE statements, without whitespace and without the quotes that ALTER TABLE adds."""
    rows = connection.execute("SELECT CAST(sql AS TEXT) FROM sqlite_master WHERE sql NOT NULL")
    return {"".join(sql.replace('"', "").split()) for (sql,) in rows}


def check_format(connection: sqlite3.Connection, path: Path, migrations: Migrations) -> int:
    """Return the file's format, if this release knows it and the file has that format's tables.

    A flipped bit can rename a column. Without this check, the "no such column" that follows would look like a bug.
    """
    version = read_pragma(connection, "user_version")
    is_ours = read_pragma(connection, "application_id") == _APPLICATION_ID
    if is_ours and version > len(migrations) and version in _POSSIBLE_FORMATS:
        raise PodcourierError(
            f"{path} has format {version}, from a newer podcourier; this one knows up to {len(migrations)}. "
            "It was left untouched. Upgrade podcourier."
        )
    schema = _schema(connection)
    if not 0 <= version <= len(migrations) or (version == 0 and schema):
        raise StateDamaged(f"its format number is {version}")
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as expected:
        migrate(expected, migrations[:version])
        if _schema(expected) <= schema:
            return version
        # SQLite counts each CREATE, ALTER and DROP in `schema_version`. Corruption leaves the count as it was.
        if is_ours and read_pragma(connection, "schema_version") != read_pragma(expected, "schema_version"):
            raise PodcourierError(
                f"Another program has changed the tables in {path}. It was left untouched. "
                "Undo the change, or delete the file to start afresh without its undelivered records."
            )
    raise StateDamaged(f"its tables are not those of format {version}")
