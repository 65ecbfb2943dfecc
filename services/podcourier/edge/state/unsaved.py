"""What an agent holds only in memory while its disk refuses writes. It is kept in the lock file."""

import sqlite3
from contextlib import suppress
from typing import NamedTuple, Self

from podcourier.edge.state.counters import Counters, read_counters
from podcourier.edge.state.errors import translate_errors
from podcourier_schemas.kubernetes import Json


class FileState(NamedTuple):
    """What the state file held when it was last written."""

    counters: Counters | None = None
    last_id: int = 0

    @classmethod
    def read(cls, connection: sqlite3.Connection) -> Self:
        with translate_errors():
            (last_id,) = connection.execute("SELECT total(seq) FROM sqlite_sequence").fetchone()
            return cls(read_counters(connection), int(last_id))

    @property
    def version(self) -> str | None:
        """It changes at each start of an agent that can write, since that adds to `ran_s`."""
        return f"{self.counters.stream} {self.counters.ran_s}" if self.counters else None

    @property
    def backlog_bytes(self) -> int:
        return self.counters.backlog_bytes if self.counters else 0


class Unsaved(NamedTuple):
    file_version: str | None  # Of the state file that the rest is relative to.
    backlog: int
    dropped: int
    at_risk: int  # The changes that are lost if the agent stops.
    sent_id: int | None = None  # The file's records up to this id were sent from memory.

    @classmethod
    def in_copy(cls, copy: sqlite3.Connection, counters: Counters, file: FileState) -> Self:
        sent_id, saved = None, file.counters
        if saved is None or (counters.stream, counters.sent) != (saved.stream, saved.sent):
            in_flight = counters.sent - counters.acked
            unsent = copy.execute(
                "SELECT id FROM outbox ORDER BY id LIMIT 1 OFFSET ?", [in_flight]
            ).fetchone()
            sent_id = min(unsent[0] - 1, file.last_id) if unsent else file.last_id
        not_kept = "SELECT count(*) FROM outbox WHERE NOT restated AND (id <= ? OR id > ?)"
        (at_risk,) = copy.execute(not_kept, [sent_id or 0, file.last_id]).fetchone()
        return cls(file.version, counters.held, counters.dropped, at_risk, sent_id)

    @classmethod
    def of(cls, lock_content: Json, file: FileState) -> Self | None:
        """None if the lock file has none, or the state file has been written since."""
        with suppress(KeyError, TypeError):
            unsaved = cls(**lock_content["unsaved"])
            if unsaved.file_version == file.version:
                return unsaved
        return None
