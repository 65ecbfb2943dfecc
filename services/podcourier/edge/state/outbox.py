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

from podcourier.edge.state.database import seal, unseal
from podcourier.edge.state.errors import DiskFault, StateDamaged, translate_errors
from podcourier_schemas.kubernetes import Json

_SLACK_PAGES = 64
_SEAL_BYTES = 4


@dataclass
class Counters:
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


def read_counters(connection: sqlite3.Connection) -> Counters | None:
    row = connection.execute("SELECT fields FROM ledger").fetchone()
    return Counters(**unseal(row[0])) if row else None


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
        with translate_errors():
            stored = read_counters(connection)
            held = connection.execute("SELECT count(*) FROM outbox").fetchone()[0]
        self.counters = stored or Counters(new_stream_id())
        if held != self.counters.held:
            raise StateDamaged("the outbox does not match its count")
        if stored is None:
            self.save()

    @contextmanager
    def _writing(self, synced: bool = True) -> Iterator[Counters]:
        counters = replace(self.counters)
        try:
            with translate_errors():
                self._db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                self._db.execute("BEGIN IMMEDIATE")
                with self._db:
                    yield counters
                    self._db.execute("REPLACE INTO ledger VALUES (1, ?)", [seal(vars(counters))])
        except DiskFault as fault:
            self.disk_error = str(fault)
            raise
        self.counters, self.disk_error = counters, None

    def save(self) -> None:
        with self._writing():
            pass

    def pods(self) -> dict[str, Json]:
        with translate_errors():
            return read_pods(self._db)

    def oldest_time(self) -> float | None:
        with translate_errors():
            return oldest_time(self._db)

    def add(self, changes: Sequence[Json], lost: int = 0) -> None:
        """`lost` counts changes that were given up before they got here."""
        with self._writing() as counters:
            for change in changes:
                uid, sealed = change["UID"], seal(change)
                self._db.execute("UPDATE outbox SET past = 1 WHERE uid = ? AND past = 0", [uid])
                self._db.execute("INSERT INTO outbox (uid, restated, record) VALUES (?, 0, ?)", [uid, sealed])
                if change.get("Removed"):
                    self._db.execute("DELETE FROM pods WHERE uid = ?", [uid])
                else:
                    upsert = "INSERT INTO pods VALUES (?, ?) ON CONFLICT (uid) DO UPDATE SET record = excluded.record"
                    self._db.execute(upsert, [uid, sealed])
                counters.held += 1
                counters.change_bytes += len(sealed)
            counters.dropped += lost
            if counters.change_bytes > self._limit:
                self._make_room(counters)

    def _make_room(self, counters: Counters) -> None:
        """Drop the oldest history. Each pod's newest record may keep up to half of the room."""
        target = self._limit * 0.95  # A little more than needed, so that this is not run for each change.
        spared, dropped = 0, []
        unsent = "SELECT id, restated, past, length(record) FROM outbox ORDER BY id LIMIT -1 OFFSET ?"
        for row_id, restated, past, size in self._rows(unsent, counters.sent - counters.acked):
            if counters.change_bytes <= target:
                break
            if restated:
                continue
            if not past and spared + size <= self._limit / 2:
                spared += size
                continue
            counters.must_restate |= not past
            counters.change_bytes -= size
            dropped.append((row_id,))
        self._db.executemany("DELETE FROM outbox WHERE id = ?", dropped)
        counters.held -= len(dropped)
        counters.dropped += len(dropped)

    def _rows(self, query: str, *parameters: int) -> Iterator[Any]:
        with translate_errors():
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
        if current == self.counters.held:
            return []
        query = """
            SELECT id, restated, past, record FROM outbox WHERE id IN (
                SELECT max(id) FROM outbox INDEXED BY outbox_newest WHERE past = 0 GROUP BY uid HAVING max(id) > ?
            ) ORDER BY id LIMIT ?"""
        return self._fitting(self._rows(query, after_id, most), room, at_least=0)

    def mark_sent(self, number: int) -> None:
        if number > self.counters.sent:
            with self._writing() as counters:
                counters.sent = number

    def _delete_oldest(self, counters: Counters, count: int) -> int:
        """Return how many of them were changes."""
        rows = self._db.execute(
            "SELECT id, restated, length(record) FROM outbox ORDER BY id LIMIT ?", [count]
        ).fetchall()
        if rows:
            self._db.execute("DELETE FROM outbox WHERE id <= ?", [rows[-1][0]])
        sizes = [size for _, restated, size in rows if not restated]
        counters.held -= count
        counters.change_bytes -= sum(sizes)
        return len(sizes)

    def acknowledge(self, seq: int) -> None:
        """The cloud holds this stream up to `seq`."""
        if seq == self.counters.acked and self.counters.replaces is None:
            return
        with self._writing(synced=False) as counters:  # If this is lost, the next ack says it again.
            self._delete_oldest(counters, seq - counters.acked)
            counters.acked, counters.replaces = seq, None
        if not counters.held:
            self._give_disk_back()

    def _give_disk_back(self) -> None:
        with suppress(DiskFault), translate_errors():
            if self._db.execute("PRAGMA freelist_count").fetchone()[0] > _SLACK_PAGES:
                self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def start_new_stream(self, replaces: str | None, daily: bool = False) -> None:
        """Keep the changes that were never sent, count the others as dropped, and restate every pod."""
        with self._writing() as counters:
            counters.dropped += self._delete_oldest(counters, counters.sent - counters.acked)
            counters.held -= self._db.execute("DELETE FROM outbox WHERE restated").rowcount
            restate = (
                "INSERT INTO outbox (uid, restated, record) SELECT uid, 1, record FROM pods ORDER BY rowid"
            )
            counters.held += self._db.execute(restate).rowcount
            counters.stream, counters.replaces, counters.daily = self._new_stream_id(), replaces, daily
            counters.acked = counters.sent = 0
            counters.ran_s, counters.must_restate = 0.0, False
