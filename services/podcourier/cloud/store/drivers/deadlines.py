"""How long a call to the database may take."""

from typing import NamedTuple


class Deadlines(NamedTuple):
    """In seconds."""

    silence: float = 5.0  # Postgres has sent nothing for this long: check that it works on the call.
    lock: float = 5.0
    sqlite_lock: float = 15.0  # SQLite has one lock for all writers, and no queue for it.
    idle_in_transaction: float = 10.0  # A frozen process must not keep its locks.
    work: float | None = 30.0  # None: as long as the database works on it.

    def for_reading(self) -> "Deadlines":
        """A reader blocks no writer, so it may take longer."""
        return self._replace(
            idle_in_transaction=6 * self.idle_in_transaction, work=self.work and 2 * self.work
        )

    def for_long_work(self) -> "Deadlines":
        """For a migration, or a command that a person can interrupt."""
        return self._replace(
            silence=3 * self.silence, idle_in_transaction=6 * self.idle_in_transaction, work=None
        )
