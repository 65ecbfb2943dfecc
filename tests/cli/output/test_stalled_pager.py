"""A command whose output nobody reads holds nothing open in the store."""

import os
import random
import select
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from podcourier.cli.output.spool import Spool, StalledReader
from tests.support.programs import PODCOURIER, environment, wait_until
from tests.support.samples.sites import FakeSite, record, rows

_PODS = 1500
_OPEN_TRANSACTIONS = """SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND state LIKE 'idle in%'"""


def _nothing_is_held(database):
    if not database.is_sqlite:
        return not rows(database, _OPEN_TRANSACTIONS)
    with closing(sqlite3.connect(str(database), timeout=0)) as connection:
        return connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0


def test_a_stalled_pager_holds_no_snapshot_and_then_gets_every_row(db, database, cleanup):
    FakeSite(database, "shop").report(*(record(f"pod-{number}") for number in range(_PODS)))
    commands = []
    for arguments in (["history"], ["get", "pods", "-w"], ["sql", "SELECT * FROM history"]):
        line = [*PODCOURIER, *arguments, "--db", db, "-o", "csv", "--no-headers"]
        commands.append(
            cleanup.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE, env=environment()))
        )
        cleanup.callback(commands[-1].kill)
    wait_until(lambda: all(select.select([command.stdout], [], [], 0)[0] for command in commands))
    FakeSite(database, "other").report()
    wait_until(lambda: _nothing_is_held(database), timeout=30)
    for command in commands:
        assert len({command.stdout.readline() for _ in range(_PODS)} - {b""}) == _PODS


def _write_all(spool, data):
    data = memoryview(data)
    while data:
        data = data[spool.write(data) :]


@pytest.mark.parametrize("capacity", [9973, 2**20 + 9973])
def test_a_full_spool_waits_for_a_slow_reader(capacity):
    data, (read_end, write_end), received = random.Random(0).randbytes(3_000_000), os.pipe(), []
    with open(read_end, "rb") as pipe:
        reader = threading.Thread(target=lambda: received.append(pipe.read()))
        reader.start()
        spool = Spool(write_end, capacity)
        _write_all(spool, data)
        spool.drain()
        os.close(write_end)
        reader.join()
    assert received == [data]


def test_a_full_spool_gives_up_on_a_stalled_reader():
    read_end, write_end = os.pipe()
    spool = Spool(write_end, capacity=1000, stall_s=0.05)
    with pytest.raises(StalledReader, match="Narrow the query"):
        _write_all(spool, bytes(2**21))
    os.close(read_end)
    with pytest.raises(BrokenPipeError):
        spool.drain()
    os.close(write_end)
