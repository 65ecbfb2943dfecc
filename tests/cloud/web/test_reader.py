import asyncio
import threading
from contextlib import closing

import pytest
from sqlalchemy import text

from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreUnavailable
from podcourier.cloud.web.reader import CachingReader, StoreBusy
from tests.support.sites import FakeSite, record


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


def test_its_connections_cannot_write(reader):
    with pytest.raises(StoreUnavailable, match=r"read-?only"):
        asyncio.run(
            reader.get("write", lambda connection: connection.execute(text("DELETE FROM settings")), 60)
        )
