"""Measures the textbook consumer, behind the same broker as podcourier."""

import sys
import time
from datetime import UTC, datetime
from typing import Any

import msgpack
from sqlalchemy import insert

from benchmarks.support import textbook
from benchmarks.support.environment import Environment, expect_history
from podcourier.link.broker import Broker
from podcourier.link.sync_client import connect_sync
from podcourier_schemas.kubernetes import Json
from tests.support.programs import ROOT

Changes = list[tuple[str, Json]]


def textbook_rate(env: Environment, kind: str, initial: Changes, changes: Changes) -> float:
    """Changes a second. Each is a node and a record, and `initial` is stored before the clock starts."""
    with env.broker() as broker, env.database(kind) as db:
        _fill(db, initial)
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


def _fill(db: str, initial: Changes) -> None:
    now = datetime.now(UTC)
    rows = [
        {"node": node, "uid": record["UID"], "namespace": record["Namespace"], "name": record["Name"]}
        | {"phase": record["Status"]["phase"], "status": record["Status"], "received_at": now}
        for node, record in initial
    ]
    engine = textbook.open_tables(db)
    with engine.begin() as connection:
        for table in (textbook.Latest, textbook.History):
            connection.execute(insert(table), rows)
    engine.dispose()
