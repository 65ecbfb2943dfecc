import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from sqlalchemy import text

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.database import Database, open_store
from podcourier.cloud.store.errors import StoreUnavailable
from podcourier.cloud.web.reader import CachingReader, StoreBusy
from tests.support.programs import wait_until
from tests.support.samples.sites import FakeSite, record, rows
from tests.support.web import served


@pytest.fixture
def reader(db, database):
    with closing(CachingReader(Database(db, read_only=True))) as opened:
        yield opened


def test_many_viewers_cost_one_read(reader):
    reads = []

    def read(connection):
        reads.append(connection)
        return b"answer"

    async def crowd():
        return await asyncio.gather(*(reader.get("fleet", read, 60) for _ in range(100)))

    assert asyncio.run(crowd()) == [b"answer"] * 100
    assert len(reads) == 1


def test_a_read_that_hangs_holds_up_neither_ingest_nor_other_requests(reader, database):
    begun, released = threading.Event(), threading.Event()

    def count(connection):
        return b"%d" % connection.scalar(text("SELECT count(*) FROM pods"))

    def hang(connection):
        count(connection)
        begun.set()
        released.wait(60)
        return b""

    async def scenario():
        with pytest.raises(StoreBusy, match="try again"):
            await reader.get("slow", hang, 0.01)
        assert begun.wait(60)
        FakeSite(database, "shop").report(record("pos"))
        return await reader.get("count", count, 60)

    try:
        assert asyncio.run(scenario()) == b"1"
    finally:
        released.set()


def test_readiness_and_metrics_wait_for_no_pages_query(postgres, cleanup):
    db, stats = postgres.new_database(), Stats(problems={"broker": None, "store": None})
    database = cleanup.enter_context(closing(open_store(db)))
    web, viewers = (
        cleanup.enter_context(served(db, stats=stats)),
        cleanup.enter_context(ThreadPoolExecutor(8)),
    )
    FakeSite(database, "shop").report(record("pos"))
    with database.writing() as connection:
        connection.exec_driver_sql("LOCK history_rows")
        for limit in range(1, 9):
            viewers.submit(web.get, f"/api/v1/history?node=shop&limit={limit}")
        wait_until(lambda: len(rows(database, "SELECT pid FROM pg_locks WHERE NOT granted")) >= 4)
        assert web.get("/readyz").status == 200
        assert web.metrics()["store_readable"] == 1


def test_reads_stop_overlapping_while_sqlites_log_is_too_long(store, sqlite_database):
    FakeSite(sqlite_database, "shop").report(record("pos"))
    both_running = threading.Barrier(2, timeout=0.2)

    def overlaps(_):
        with suppress(threading.BrokenBarrierError):
            both_running.wait()
        return b"no" if both_running.broken else b"yes"

    async def two_viewers():
        return await asyncio.gather(*(reader.get(key, overlaps, 60) for key in "ab"))

    with closing(CachingReader(Database(store, read_only=True), wal_limit=0)) as reader:
        assert asyncio.run(two_viewers()) == [b"no", b"no"]


def test_its_connections_cannot_write(reader):
    with pytest.raises(StoreUnavailable, match=r"read-?only"):
        asyncio.run(
            reader.get("write", lambda connection: connection.execute(text("DELETE FROM settings")), 60)
        )
