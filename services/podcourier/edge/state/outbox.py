"""The edge's log of records that the cloud has not confirmed, and its table of pods.

A record gets its number by its place: the oldest one held is `acked + 1`. So one that was never sent
can be dropped at the cap with no hole in the numbering.
"""

import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from podcourier.edge.state.database import DiskFault, StateDamaged, explained, seal, unseal
from podcourier_schemas.kubernetes import Json

_SLACK_PAGES = 64
_SEAL_BYTES = 4


@dataclass
class Ledger:
    """Stored with every write."""

    stream: str
    replaces: str | None = None
    daily: bool = False
    acked: int = 0
    sent: int = 0
    dropped: int = 0
    ran_s: float = 0.0  # Running time since the last restatement.
    must_restate: bool = False  # The cap took some pod's newest record.
    held: int = 0
    change_bytes: int = 0  # What counts towards the cap: all but the restatement.


class Held(NamedTuple):
    id: int
    size: int
    record: Json


def _new_stream_id() -> str:
    return secrets.token_hex(6)


def read_ledger(connection: sqlite3.Connection) -> Ledger | None:
    row = connection.execute("SELECT fields FROM ledger").fetchone()
    return Ledger(**unseal(row[0])) if row else None


def read_pods(connection: sqlite3.Connection) -> dict[str, Json]:
    """Each pod's last record, in the order in which they were first seen."""
    records = [unseal(sealed) for (sealed,) in connection.execute("SELECT record FROM pods ORDER BY rowid")]
    return {record["UID"]: record for record in records}


def oldest_time(connection: sqlite3.Connection) -> float | None:
    """When the oldest change still held was seen, in Unix seconds."""
    row = connection.execute("SELECT record FROM outbox WHERE NOT restated ORDER BY id LIMIT 1").fetchone()
    return unseal(row[0])["At"] / 1000 if row else None


def unconfirmed_uids(connection: sqlite3.Connection) -> set[str]:
    return {uid for (uid,) in connection.execute("SELECT uid FROM outbox WHERE past = 0")}


class Outbox:
    """Each method is one transaction. After a DiskFault, nothing has changed."""

    def __init__(
        self, connection: sqlite3.Connection, limit: int, new_stream_id: Callable[[], str] = _new_stream_id
    ) -> None:
        self._db = connection
        self._limit = limit
        self._new_stream_id = new_stream_id
        self.disk_error: str | None = None
        with explained():
            stored = read_ledger(connection)
            held = connection.execute("SELECT count(*) FROM outbox").fetchone()[0]
        self.ledger = stored or Ledger(new_stream_id())
        if held != self.ledger.held:
            raise StateDamaged("the outbox does not match its count")
        if stored is None:
            self.save()

    @contextmanager
    def _writing(self, synced: bool = True) -> Iterator[Ledger]:
        ledger = replace(self.ledger)
        try:
            with explained():
                self._db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                self._db.execute("BEGIN IMMEDIATE")
                with self._db:
                    yield ledger
                    self._db.execute("REPLACE INTO ledger VALUES (1, ?)", [seal(vars(ledger))])
        except DiskFault as fault:
            self.disk_error = str(fault)
            raise
        self.ledger, self.disk_error = ledger, None

    def save(self) -> None:
        with self._writing():
            pass

    def pods(self) -> dict[str, Json]:
        with explained():
            return read_pods(self._db)

    def oldest_time(self) -> float | None:
        with explained():
            return oldest_time(self._db)

    def add(self, changes: Sequence[Json], lost: int = 0) -> None:
        """`lost` counts changes that were given up before they got here."""
        with self._writing() as ledger:
            for change in changes:
                uid, sealed = change["UID"], seal(change)
                self._db.execute("UPDATE outbox SET past = 1 WHERE uid = ? AND past = 0", [uid])
                self._db.execute("INSERT INTO outbox (uid, restated, record) VALUES (?, 0, ?)", [uid, sealed])
                if change.get("Removed"):
                    self._db.execute("DELETE FROM pods WHERE uid = ?", [uid])
                else:
                    upsert = "INSERT INTO pods VALUES (?, ?) ON CONFLICT (uid) DO UPDATE SET record = excluded.record"
                    self._db.execute(upsert, [uid, sealed])
                ledger.held += 1
                ledger.change_bytes += len(sealed)
            ledger.dropped += lost
            if ledger.change_bytes > self._limit:
                self._make_room(ledger)

    def _make_room(self, ledger: Ledger) -> None:
        """Drop the oldest history. Each pod's newest record may keep up to half of the room."""
        target = self._limit * 0.95  # A little more than needed, so that this is not run for each change.
        spared, dropped = 0, []
        unsent = "SELECT id, restated, past, length(record) FROM outbox ORDER BY id LIMIT -1 OFFSET ?"
        for row_id, restated, past, size in self._rows(unsent, ledger.sent - ledger.acked):
            if ledger.change_bytes <= target:
                break
            if restated:
                continue
            if not past and spared + size <= self._limit / 2:
                spared += size
                continue
            ledger.must_restate |= not past
            ledger.change_bytes -= size
            dropped.append((row_id,))
        self._db.executemany("DELETE FROM outbox WHERE id = ?", dropped)
        ledger.held -= len(dropped)
        ledger.dropped += len(dropped)

    def _rows(self, query: str, *parameters: int) -> Iterator[Any]:
        with explained():
            yield from self._db.execute(query, parameters)

    def _fitting(self, rows: Iterator[Any], room: int, at_least: int) -> list[Held]:
        chosen: list[Held] = []
        for row_id, restated, past, sealed in rows:
            size = len(sealed) - _SEAL_BYTES
            room -= size
            if room < 0 and len(chosen) >= at_least:
                break
            record = unseal(sealed)
            if restated:
                record["Restated"] = True
            if past:
                record["Past"] = True
            chosen.append(Held(row_id, size, record))
        return chosen

    def oldest(self, room: int, most: int) -> list[Held]:
        """From the log's start, as many as fit in `room` bytes, and at least one."""
        query = "SELECT id, restated, past, record FROM outbox ORDER BY id LIMIT ?"
        return self._fitting(self._rows(query, most), room, at_least=1)

    def newest(self, after_id: int, room: int, most: int) -> list[Held]:
        """Each pod's newest record, if older ones are held too: else the log's own order is as quick."""
        (current,) = next(self._rows("SELECT count(*) FROM outbox INDEXED BY outbox_newest WHERE past = 0"))
        if current == self.ledger.held:
            return []
        query = """
            SELECT id, restated, past, record FROM outbox WHERE id IN (
                SELECT max(id) FROM outbox INDEXED BY outbox_newest WHERE past = 0 GROUP BY uid HAVING max(id) > ?
            ) ORDER BY id LIMIT ?"""
        return self._fitting(self._rows(query, after_id, most), room, at_least=0)

    def mark_sent(self, number: int) -> None:
        if number > self.ledger.sent:
            with self._writing() as ledger:
                ledger.sent = number

    def _delete_oldest(self, ledger: Ledger, count: int) -> int:
        """Return how many of them were changes."""
        rows = self._db.execute(
            "SELECT id, restated, length(record) FROM outbox ORDER BY id LIMIT ?", [count]
        ).fetchall()
        if rows:
            self._db.execute("DELETE FROM outbox WHERE id <= ?", [rows[-1][0]])
        sizes = [size for _, restated, size in rows if not restated]
        ledger.held -= count
        ledger.change_bytes -= sum(sizes)
        return len(sizes)

    def acknowledge(self, seq: int) -> None:
        """The cloud holds this stream up to `seq`."""
        if seq == self.ledger.acked and self.ledger.replaces is None:
            return
        with self._writing(synced=False) as ledger:  # If this is lost, the next ack says it again.
            self._delete_oldest(ledger, seq - ledger.acked)
            ledger.acked, ledger.replaces = seq, None
        if not ledger.held:
            self._give_disk_back()

    def _give_disk_back(self) -> None:
        with suppress(DiskFault), explained():
            if self._db.execute("PRAGMA freelist_count").fetchone()[0] > _SLACK_PAGES:
                self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def start_new_stream(self, replaces: str | None, daily: bool = False) -> None:
        """Keep the changes that were never sent, count the others as dropped, and restate every pod."""
        with self._writing() as ledger:
            ledger.dropped += self._delete_oldest(ledger, ledger.sent - ledger.acked)
            ledger.held -= self._db.execute("DELETE FROM outbox WHERE restated").rowcount
            restate = (
                "INSERT INTO outbox (uid, restated, record) SELECT uid, 1, record FROM pods ORDER BY rowid"
            )
            ledger.held += self._db.execute(restate).rowcount
            ledger.stream, ledger.replaces, ledger.daily = self._new_stream_id(), replaces, daily
            ledger.acked = ledger.sent = 0
            ledger.ran_s, ledger.must_restate = 0.0, False
