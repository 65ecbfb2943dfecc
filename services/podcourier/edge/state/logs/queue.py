"""The outbox's logs. They take no sequence numbers, so dropping one, or holding it back, disturbs no record.

| table         | has a row for                                                                             |
|---------------|-------------------------------------------------------------------------------------------|
| `logs`        | each crash's log and each check's output that the cloud has not confirmed                 |
| `log_texts`   | each text of those crashes, once; and each recently delivered one, as its digest alone    |
| `logged_runs` | the last few crashes of each container that exists, so that a restart reads no log twice  |

Whether a log is a repeat is decided when it is sent: it is if the cloud has confirmed its text. The text is kept
while the log waits, because the cloud may turn out to lack it. `LogWriter` runs in a transaction of the outbox.
"""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from podcourier.edge.state.checksums import decode_value, encode_value
from podcourier.edge.state.counters import Counters
from podcourier.edge.state.logs.budget import OVER_BUDGET, LogDay
from podcourier_schemas.crash_logs import digest_of
from podcourier_schemas.kubernetes import Json

_DROPPED = "it was dropped when the site's outbox was full"
_DIGESTS_REMEMBERED = 256
_RUNS_REMEMBERED = 8  # Of one container. Its status shows at most two.
_LOCAL_KEYS = ("Namespace", "Name", "At")  # For `podcourier status`.
_SELECT = "SELECT id, digest, delivered, log, content FROM logs LEFT JOIN log_texts USING (digest)"
_DIGEST_OF_LOG = "SELECT digest FROM logs WHERE id = ?"


class WaitingLog(NamedTuple):
    id: int
    digest: str | None  # Of a crash's text.
    is_known: bool  # The cloud has confirmed that text before.
    log: Json  # A ContainerLog with its `Text` or `Missing`, and _LOCAL_KEYS.

    def on_the_wire(self, is_repeat: bool) -> Json:
        left_out = (*_LOCAL_KEYS, "Text", "Missing") if is_repeat else _LOCAL_KEYS
        keys = {key: value for key, value in self.log.items() if key not in left_out}
        return keys | {"Repeats": self.digest} if is_repeat else keys


def _waiting(rows: sqlite3.Cursor) -> Iterator[WaitingLog]:
    for row_id, digest, delivered, log, content in rows:
        text = decode_value(content) if content else {"Missing": _DROPPED} if digest else {}
        yield WaitingLog(row_id, digest, bool(delivered), decode_value(log) | text)


def oldest_logs(connection: sqlite3.Connection, most: int) -> Iterator[WaitingLog]:
    return _waiting(connection.execute(f"{_SELECT} ORDER BY id LIMIT ?", [most]))


def newest_logs(connection: sqlite3.Connection, of_each: int, most: int) -> list[WaitingLog]:
    """Newest first, and at most `of_each` of one container.

    Each container name gets an equal share of `most`, since a crash loop may have a new UID for every run.
    """
    ranked = """SELECT id,
        row_number() OVER (PARTITION BY uid, container ORDER BY id DESC) AS in_container,
        row_number() OVER (PARTITION BY container ORDER BY id DESC) AS in_name FROM logs"""
    chosen = f"SELECT id FROM ({ranked}) WHERE in_container <= ? ORDER BY in_name, id DESC LIMIT ?"
    query = f"{_SELECT} WHERE id IN ({chosen}) ORDER BY id DESC"
    return list(_waiting(connection.execute(query, [of_each, most])))


def logged_runs(connection: sqlite3.Connection) -> set[tuple[str, str, str]]:
    return set(connection.execute("SELECT uid, container, run FROM logged_runs"))


class LogWriter:
    def __init__(self, connection: sqlite3.Connection, counters: Counters) -> None:
        self._db, self._counters = connection, counters

    def add(self, log: Json) -> None:
        """`log` is a ContainerLog with _LOCAL_KEYS. A check's output replaces the one that waits."""
        uid, container, text, digest = log["UID"], log["Container"], log.get("Text"), None
        if "Run" not in log:
            if not self._charge(log, log["At"] / 1000):
                return
            self._delete("is_check AND uid = ? AND container = ?", [uid, container])
        else:
            self._note_run(uid, container, log["Run"])
            if text is not None:
                digest = self._add_text(log)
                log = {key: value for key, value in log.items() if key != "Text"}
                log |= {} if digest else {"Missing": OVER_BUDGET}
        counters, stored = self._counters, encode_value(log)
        counters.last_log_id += 1
        row = counters.last_log_id, uid, container, "Run" not in log, digest, stored
        self._db.execute("INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?)", row)
        counters.logs_held += 1
        counters.log_bytes += len(stored)

    def forget_pod(self, uid: str) -> None:
        """Its crashes' logs still go to the cloud."""
        self._db.execute("DELETE FROM logged_runs WHERE uid = ?", [uid])

    def confirm(self, sent: Sequence[tuple[int, Json]], lacks: Collection[str], wall: float) -> None:
        """`sent` has each log of a report: its id, and itself as it was on the wire."""
        digests = set()
        for row_id, log in sent:
            if log.get("Repeats") not in lacks:
                # The row is gone if the log was dropped or replaced while it was in flight.
                for (digest,) in self._db.execute(_DIGEST_OF_LOG, [row_id]).fetchall():
                    digests.add(digest)
                    if "Text" in log:
                        self._db.execute("UPDATE log_texts SET delivered = 1 WHERE digest = ?", [digest])
                self._delete("id = ?", [row_id])
        for digest in digests - {None}:
            if not self._db.execute("SELECT 1 FROM logs WHERE digest = ?", [digest]).fetchone():
                self._set_content(digest, None)
        for digest in lacks:
            self._send_whole_again(digest, wall)
        self._forget_old_digests()

    def drop_down_to(self, size: float) -> None:
        """Drop the oldest texts, so that their rows can still say why they have none, and then the oldest logs."""
        stored = "SELECT digest FROM log_texts WHERE content NOT NULL ORDER BY used"
        for (digest,) in self._db.execute(stored).fetchall():
            if self._counters.log_bytes <= size:
                break
            self._set_content(digest, None)
        excess, last_id = self._counters.log_bytes - size, 0
        for row_id, length in self._db.execute("SELECT id, length(log) FROM logs ORDER BY id"):
            if excess <= 0:
                break
            excess, last_id = excess - length, row_id
        self._delete("id <= ?", [last_id])
        self._forget_old_digests()

    def _charge(self, log: Json, now: float) -> bool:
        day = LogDay(*self._counters.log_day).at(now)
        charged = day.with_text(log["Container"], log["Text"])
        self._counters.log_day = list(charged or day)
        return charged is not None

    def _add_text(self, log: Json) -> str | None:
        """Return its digest, or None if it is over the budget. A repeat is free."""
        digest, content = digest_of(log["Text"]), encode_value({"Text": log["Text"]})
        is_known = "SELECT 1 FROM log_texts WHERE digest = ? AND (delivered OR content = ?)"
        if not (
            self._db.execute(is_known, [digest, content]).fetchone() or self._charge(log, log["At"] / 1000)
        ):
            return None
        self._db.execute(
            "INSERT INTO log_texts VALUES (?, ?, 0, NULL) ON CONFLICT (digest) DO UPDATE SET used = excluded.used",
            [digest, self._counters.last_log_id],
        )
        self._set_content(digest, content)
        return digest

    def _send_whole_again(self, digest: str, wall: float) -> None:
        """It is charged again, or a cloud that keeps nothing would get every repeat whole."""
        self._db.execute("UPDATE log_texts SET delivered = 0 WHERE digest = ?", [digest])
        for each in list(_waiting(self._db.execute(f"{_SELECT} WHERE digest = ? LIMIT 1", [digest]))):
            if "Text" in each.log and not self._charge(each.log, wall):
                self._set_content(digest, encode_value({"Missing": OVER_BUDGET}))

    def _set_content(self, digest: str, content: bytes | None) -> None:
        query = "SELECT content FROM log_texts WHERE digest = ?"
        for (old,) in self._db.execute(query, [digest]).fetchall():
            if old != content:
                self._db.execute("UPDATE log_texts SET content = ? WHERE digest = ?", [content, digest])
                self._counters.log_bytes += len(content or b"") - len(old or b"")

    def _delete(self, condition: str, parameters: Sequence[object]) -> None:
        sizes = f"SELECT total(length(log)) FROM logs WHERE {condition}"
        self._counters.log_bytes -= int(self._db.execute(sizes, parameters).fetchone()[0])
        self._counters.logs_held -= self._db.execute(
            f"DELETE FROM logs WHERE {condition}", parameters
        ).rowcount

    def _forget_old_digests(self) -> None:
        old = "SELECT digest FROM log_texts WHERE content IS NULL ORDER BY used DESC LIMIT -1 OFFSET ?"
        self._db.execute(f"DELETE FROM log_texts WHERE digest IN ({old})", [_DIGESTS_REMEMBERED])

    def _note_run(self, uid: str, container: str, run: str) -> None:
        insert = "INSERT INTO logged_runs SELECT uid, ?, ? FROM pods WHERE uid = ?"
        self._db.execute(insert, [container, run, uid])
        old = "SELECT rowid FROM logged_runs WHERE uid = ? AND container = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?"
        self._db.execute(
            f"DELETE FROM logged_runs WHERE rowid IN ({old})", [uid, container, _RUNS_REMEMBERED]
        )
