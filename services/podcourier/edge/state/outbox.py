"""The records that the cloud has not acknowledged, and the table of each pod's last record.

A record's sequence number is its position: the oldest one is `acked + 1`. So an unsent record can be dropped
at the size limit without leaving a gap. A record is a change, or is `restated`: a copy of a pod's last record,
with which a new stream (a numbering that starts again at 1) begins. A record is `past` once its pod changes again.
Logs wait beside the records, and are written in the same transactions: see logs/queue.py.
"""

import secrets
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from podcourier.edge.state.checksums import CHECKSUM_BYTES, checked_value, decode_value, encode_value
from podcourier.edge.state.counters import Counters, read_counters
from podcourier.edge.state.errors import DiskFault, StateDamaged, translate_errors
from podcourier.edge.state.logs.queue import LogWriter, WaitingLog, logged_runs, oldest_logs
from podcourier.edge.state.migrations import read_pragma
from podcourier_schemas.kubernetes import Json

_MOST_FREE_PAGES = 64
_FULL_AFTER_DROPPING = 0.95  # A little extra is freed, so that not every change has to make room.
_QUEUE_EVERY_POD = "INSERT INTO outbox (uid, restated, record) SELECT uid, 1, record FROM pods ORDER BY rowid"
_UPSERT_POD = (
    "INSERT INTO pods (uid, record) VALUES (?, ?) ON CONFLICT (uid) DO UPDATE SET record = excluded.record"
)


@dataclass(slots=True, order=True)
class OutboxRow:
    """It keeps the record as stored, since a decoded one takes several times the memory."""

    id: int
    uid: str
    restated: bool
    past: bool
    stored: bytes
    daily: bool  # The stream is the daily restatement.

    @property
    def size(self) -> int:
        return len(self.stored) - CHECKSUM_BYTES

    @property
    def record(self) -> Json:
        record = decode_value(self.stored)
        if self.restated:
            record["Restated"] = True
        if self.restated and self.daily:  # The cloud has dated it before.
            record.pop("Uptime", None)
            record.pop("Missed", None)
        if self.past:
            record["Past"] = True
        return record


def _new_stream_id() -> str:
    return secrets.token_urlsafe(6)  # It is in every heartbeat and ack, and hex would be half as long again.


def read_pods(connection: sqlite3.Connection) -> dict[str, Json]:
    """Each pod's last record, in the order in which they were first seen."""
    rows = connection.execute("SELECT record FROM pods ORDER BY rowid")
    records = [decode_value(stored) for (stored,) in rows]
    return {record["UID"]: record for record in records}


def oldest_time(connection: sqlite3.Connection) -> float | None:
    """When the oldest unacknowledged change was seen, in Unix seconds."""
    row = connection.execute("SELECT record FROM outbox WHERE NOT restated ORDER BY id LIMIT 1").fetchone()
    return decode_value(row[0])["At"] / 1000 if row else None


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
            (held,) = connection.execute("SELECT count(*) FROM outbox").fetchone()
            (logs_held,) = connection.execute("SELECT count(*) FROM logs").fetchone()
        self.counters = stored or Counters(new_stream_id())
        if (held, logs_held) != (self.counters.held, self.counters.logs_held):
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
                    self._db.execute("REPLACE INTO ledger VALUES (1, ?)", [encode_value(vars(counters))])
        except DiskFault as fault:
            self.disk_error = str(fault)
            raise
        self.counters, self.disk_error = counters, None

    def save(self) -> None:
        with self._writing():
            pass

    def move_to(self, connection: sqlite3.Connection, limit: int) -> None:
        """Go on in another database, which has the same rows."""
        self._db, self._limit, self.disk_error = connection, limit, None

    def pods(self) -> dict[str, Json]:
        with translate_errors():
            return read_pods(self._db)

    def oldest_time(self) -> float | None:
        with translate_errors():
            return oldest_time(self._db)

    def logged_runs(self) -> set[tuple[str, str, str]]:
        with translate_errors():
            return logged_runs(self._db)

    def oldest_logs(self, most: int) -> Iterator[WaitingLog]:
        with translate_errors():
            yield from oldest_logs(self._db, most)

    def add(self, changes: Sequence[Json], lost: int = 0, logs: Sequence[Json] = ()) -> None:
        """`lost` counts changes that were dropped from memory while the disk refused writes."""
        with self._writing() as counters:
            log_writer = LogWriter(self._db, counters)
            for change in changes:
                uid, stored = change["UID"], encode_value(change)
                self._db.execute("UPDATE outbox SET past = 1 WHERE uid = ? AND past = 0", [uid])
                self._db.execute("INSERT INTO outbox (uid, restated, record) VALUES (?, 0, ?)", [uid, stored])
                if change.get("Removed"):
                    self._db.execute("DELETE FROM pods WHERE uid = ?", [uid])
                    log_writer.forget_pod(uid)
                else:
                    self._db.execute(_UPSERT_POD, [uid, stored])
                counters.held += 1
                counters.change_bytes += len(stored)
            counters.dropped += lost
            for log in logs:
                log_writer.add(log)
            if counters.log_bytes and counters.backlog_bytes > self._limit:
                log_writer.drop_down_to(self._limit * _FULL_AFTER_DROPPING - counters.change_bytes)
            if counters.change_bytes > self._limit:
                self._make_room(counters)

    def _make_room(self, counters: Counters) -> None:
        """Drop the oldest unsent changes. Pods' newest records are spared, up to half of the limit."""
        target = self._limit * _FULL_AFTER_DROPPING
        spared, dropped = 0, []
        unsent = "SELECT id, restated, past, length(record) FROM outbox ORDER BY id LIMIT -1 OFFSET ?"
        for row_id, restated, past, size in self._db.execute(unsent, [counters.sent - counters.acked]):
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

    def _read(self, condition: str, parameters: list[int], room: int, at_least: int) -> list[OutboxRow]:
        """The first rows that meet `condition` and fit in `room` bytes. The last parameter is the LIMIT."""
        chosen: list[OutboxRow] = []
        query = f"SELECT id, uid, restated, past, record FROM outbox WHERE {condition} ORDER BY id LIMIT ?"
        with translate_errors():
            for row_id, uid, restated, past, stored in self._db.execute(query, parameters):
                row = OutboxRow(row_id, uid, restated, past, checked_value(stored), self.counters.daily)
                room -= row.size
                if room < 0 and len(chosen) >= at_least:
                    break
                chosen.append(row)
        return chosen

    def oldest(self, room: int, most: int) -> list[OutboxRow]:
        """The oldest records: as many as fit in `room` bytes, and at least one."""
        return self._read("1", [most], room, at_least=1)

    def has_past(self) -> bool:
        not_past = "SELECT count(*) FROM outbox INDEXED BY outbox_newest WHERE past = 0"
        with translate_errors():
            return bool(self._db.execute(not_past).fetchone() != (self.counters.held,))

    def newest_records(self, after_id: int) -> Iterator[tuple[int, Json, bool]]:
        """Each pod's newest record past that id: its id, itself, and whether the pod has an earlier one there."""
        query = """SELECT id, record, records > 1 FROM outbox JOIN (
            SELECT max(id) AS id, count(*) AS records FROM outbox WHERE id > ? GROUP BY uid
        ) USING (id) WHERE past = 0 ORDER BY id"""
        with translate_errors():
            for row_id, stored, has_earlier in self._db.execute(query, [after_id]):
                yield row_id, decode_value(stored), bool(has_earlier)

    def newest_record(self, row_id: int) -> OutboxRow | None:
        """None if that record has left the outbox, or is past."""
        return next(iter(self._read("id = ? AND past = 0", [row_id, 1], 0, at_least=1)), None)

    def mark_sent(self, number: int) -> None:
        if number > self.counters.sent:
            with self._writing() as counters:
                counters.sent = number

    def _delete_oldest(self, counters: Counters, count: int) -> int:
        """Delete `count` records, and return how many of them were changes."""
        last_id, changes, change_bytes = self._db.execute(
            """SELECT max(id), total(NOT restated), total(size * (NOT restated))
            FROM (SELECT id, restated, length(record) AS size FROM outbox ORDER BY id LIMIT ?)""",
            [count],
        ).fetchone()
        self._db.execute("DELETE FROM outbox WHERE id <= ?", [last_id])
        counters.held -= count
        counters.change_bytes -= int(change_bytes)
        return int(changes)

    def acknowledge(self, seq: int) -> None:
        """Delete the records up to `seq`, which the cloud has stored."""
        if seq == self.counters.acked and self.counters.replaces is None:
            return
        with self._writing(synced=False) as counters:  # If a power cut undoes this, the next ack redoes it.
            self._delete_oldest(counters, seq - counters.acked)
            counters.acked, counters.replaces = seq, None
        if not counters.held:
            self._shrink_file()

    def confirm_logs(self, sent: Sequence[tuple[int, Json]], lacks: Collection[str], wall: float) -> None:
        with self._writing(synced=False) as counters:  # If a power cut undoes this, they are sent again.
            LogWriter(self._db, counters).confirm(sent, lacks, wall)
        if not counters.backlog_bytes:
            self._shrink_file()

    def _shrink_file(self) -> None:
        with suppress(DiskFault), translate_errors():
            if read_pragma(self._db, "freelist_count") > _MOST_FREE_PAGES:
                self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def note_lost_copy(self, dropped: int, sent_id: int | None) -> None:
        """An agent stopped while it ran on a copy, from which it had sent the records up to `sent_id`."""
        with self._writing() as counters:
            counters.dropped = max(counters.dropped, dropped)
            if sent_id is not None:
                (sent,) = self._db.execute("SELECT count(*) FROM outbox WHERE id <= ?", [sent_id]).fetchone()
                self._delete_oldest(counters, sent)
                # The copy has used this stream's next numbers.
                counters.stream, counters.acked, counters.sent = self._new_stream_id(), 0, 0
                counters.replaces, counters.must_restate = None, True

    def _mark_possible_repeats(self, counters: Counters) -> None:
        """Each pod's first change is against a status that the cloud's may be ahead of."""
        firsts = "SELECT min(id) FROM outbox GROUP BY uid"
        for (row_id,) in self._db.execute(firsts).fetchall():
            (old,) = self._db.execute("SELECT record FROM outbox WHERE id = ?", [row_id]).fetchone()
            new = encode_value(decode_value(old) | {"Restated": True})
            self._db.execute("UPDATE outbox SET record = ? WHERE id = ?", [new, row_id])
            counters.change_bytes += len(new) - len(old)

    def start_new_stream(self, replaces: str | None, daily: bool = False, may_repeat: bool = False) -> None:
        """Keep the changes that were never sent, count the others as dropped, and queue every pod again.

        `may_repeat`: the cloud has had records that this outbox does not know of.
        """
        with self._writing() as counters:
            counters.dropped += self._delete_oldest(counters, counters.sent - counters.acked)
            counters.held -= self._db.execute("DELETE FROM outbox WHERE restated").rowcount
            if may_repeat:
                self._mark_possible_repeats(counters)
            counters.held += self._db.execute(_QUEUE_EVERY_POD).rowcount
            counters.stream, counters.replaces, counters.daily = self._new_stream_id(), replaces, daily
            counters.acked = counters.sent = 0
            counters.ran_s, counters.must_restate = 0.0, False
