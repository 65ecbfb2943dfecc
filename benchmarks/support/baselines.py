"""The baselines for the ingest benchmark. Each takes (node, record) pairs and returns changes a second."""

import sys
import time
from datetime import UTC, datetime
from typing import Any

import msgpack
import orjson

from benchmarks.support import textbook
from benchmarks.support.environment import Environment, expect_history
from podcourier.link.broker import Broker
from podcourier.link.sync_client import connect_sync
from podcourier_schemas.kubernetes import Json
from tests.support.programs import ROOT

Changes = list[tuple[str, Json]]

_BATCH = 1000
_COLUMNS = "node, uid, namespace, name, phase, status, received_at"
_UPSERT = (
    "ON CONFLICT (node, uid) DO UPDATE "
    "SET phase = excluded.phase, status = excluded.status, received_at = excluded.received_at"
)


def baseline(env: Environment, kind: str, initial: Changes, changes: Changes) -> float:
    """The textbook consumer, behind the same broker."""
    with env.broker() as broker, env.database(kind) as db:
        _write_directly(db, initial)
        command = [sys.executable, "-m", "benchmarks.support.textbook", broker.port, db]
        messages = [(f"{textbook.STATUS_TOPIC}/{node}", msgpack.packb(record)) for node, record in changes]
        done: list[Any] = []
        with (
            env.running(command, "listening", cwd=ROOT) as consumer,
            connect_sync(Broker.parse(broker.url), "load", done.append) as link,
        ):
            link.subscribe([textbook.DONE_TOPIC])
            started = time.monotonic()
            for topic, payload in (*messages, (f"{textbook.STATUS_TOPIC}/end", b"")):
                link.publish(topic, payload)
            while consumer.running and not done:
                link.poll(0.1)
            seconds = time.monotonic() - started
        expect_history(db, len(initial) + len(changes))
    return len(changes) / seconds


def database_alone(env: Environment, kind: str, initial: Changes, changes: Changes) -> float:
    """The textbook's two tables, written in committed batches from rows built in advance."""
    with env.database(kind) as db:
        _write_directly(db, initial)
        return len(changes) / _write_directly(db, changes)


def _write_directly(db: str, changes: Changes) -> float:
    now = datetime.now(UTC).isoformat(" ")
    rows = []
    for node, record in changes:
        status = orjson.dumps(record["Status"]).decode()
        rows.append((node, record["UID"], record["Namespace"], record["Name"], "Running", status, now))
    engine = textbook.open_tables(db)
    connection = engine.raw_connection()
    write = _write_sqlite if engine.name == "sqlite" else _write_postgres
    started = time.monotonic()
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        write(connection.cursor(), batch)
        connection.commit()
    seconds = time.monotonic() - started
    connection.close()
    engine.dispose()
    return seconds


def _write_sqlite(cursor: Any, rows: list[tuple[str, ...]]) -> None:
    values = f"({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
    cursor.executemany(f"INSERT INTO latest {values} {_UPSERT}", rows)
    cursor.executemany(f"INSERT INTO history {values}", rows)


def _write_postgres(cursor: Any, rows: list[tuple[str, ...]]) -> None:
    newest = {row[:2]: row for row in rows}  # One upsert may not touch a row twice.
    cursor.execute(
        f"INSERT INTO latest ({_COLUMNS}) SELECT a, b, c, d, e, f::json, g::timestamp "
        f"FROM unnest({', '.join(['%b::text[]'] * 7)}) AS given (a, b, c, d, e, f, g) {_UPSERT}",
        [list(column) for column in zip(*newest.values(), strict=True)],
    )
    with cursor.copy(f"COPY history ({_COLUMNS}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
