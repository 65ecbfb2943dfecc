"""The outbox's position in its stream, and its counts of what it holds."""

import sqlite3
from dataclasses import dataclass, field
from typing import Any

from podcourier.edge.state.checksums import decode_value
from podcourier_schemas.kubernetes import Json


@dataclass
class Counters:
    """Saved with every write, in the table `ledger`. The field names are part of the stored format."""

    stream: str
    replaces: str | None = None  # The stream that this one replaces. Cleared at the first ack.
    daily: bool = False  # This stream began only because a day had passed.
    acked: int = 0
    sent: int = 0
    dropped: int = 0
    ran_s: float = 0.0  # Running time since this stream began.
    must_restate: bool = False  # Some pod's newest record was dropped, so a new stream is due.
    held: int = 0  # Records in the outbox.
    change_bytes: int = 0  # Restated records do not count.
    runs: list[Json] = field(default_factory=list)  # See runs.py.
    logs_held: int = 0
    log_bytes: int = 0
    last_log_id: int = 0  # An id is never used twice, since a report in flight may have it.
    log_day: list[Any] = field(default_factory=list)  # See logs/budget.py.

    @property
    def backlog_bytes(self) -> int:
        """The size that the limit applies to."""
        return self.change_bytes + self.log_bytes


def read_counters(connection: sqlite3.Connection) -> Counters | None:
    row = connection.execute("SELECT fields FROM ledger").fetchone()
    return Counters(**decode_value(row[0])) if row else None
