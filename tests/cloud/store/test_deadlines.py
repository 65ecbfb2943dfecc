"""No call to the database waits for ever, and long work still finishes."""

import itertools
import sqlite3
from collections import namedtuple
from contextlib import closing, suppress

import psycopg
import pytest

from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database, open_store, prepare
from podcourier.cloud.store.drivers.deadlines import Deadlines
from podcourier.cloud.store.drivers.timed_connection import TimedConnection
from podcourier.cloud.store.errors import StoreLocked, StoreUnavailable
from podcourier.cloud.store.leadership import leader_lock
from podcourier.cloud.store.schema import tables
from tests.support.network.relay import Relay
from tests.support.programs import wait_until
from tests.support.samples.sites import FakeSite, record, rows
from tests.support.scripted import ask

_SHORT = Deadlines(silence=0.5, lock=0.1, sqlite_lock=0.1, work=0.2)
_Setting = namedtuple("_Setting", "name value")


@pytest.fixture
def proxied(postgres, cleanup):
    """A store behind a proxy, with a connection open."""
    db, proxy = postgres.new_database(), cleanup.enter_context(Relay(postgres.port))
    open_store(db).close()
    database = Database(db.replace(f":{postgres.port}/", f":{proxy.port}/"))
    cleanup.callback(database.close)
    rows(database, "SELECT 1")
    database.deadlines = _SHORT._replace(work=None)
    return database, proxy


def test_a_transaction_fails_when_the_server_has_gone_mute_and_the_next_one_reconnects(proxied):
    database, proxy = proxied
    proxy.stall()
    with pytest.raises(StoreUnavailable, match="does not answer"):
        rows(database, "SELECT 1")
    proxy.restore()
    database.deadlines = Deadlines()
    assert FakeSite(database, "shop").report(record("web"))["seq"] == 1


def test_a_commit_fails_when_the_server_has_gone_mute(proxied):
    database, proxy = proxied
    with pytest.raises(StoreUnavailable, match="does not answer"), database.writing() as connection:
        connection.exec_driver_sql("INSERT INTO settings VALUES ('a', 'b')")
        proxy.stall()


def test_a_query_fails_when_the_proxy_has_lost_only_its_connection(proxied, monkeypatch):
    database, proxy = proxied

    def ask_through_a_working_proxy(connection, ask=TimedConnection._server_is_busy):
        proxy.restore()
        return ask(connection)

    with pytest.raises(StoreUnavailable, match="does not answer"), database.reading() as connection:
        proxy.stall()
        monkeypatch.setattr(TimedConnection, "_server_is_busy", ask_through_a_working_proxy)
        connection.exec_driver_sql("SELECT 1")


def test_a_leader_loses_its_lock_when_the_server_has_gone_mute(proxied):
    database, proxy = proxied
    with pytest.raises(StoreUnavailable, match="does not answer"), leader_lock(database, "feed") as lock:
        assert lock.try_acquire()
        proxy.stall()
        lock.renew()


def test_long_work_outlasts_the_deadlines_and_the_servers_own(postgres):
    db = f"{postgres.new_database()}?options=-c%20statement_timeout%3D1000"
    with closing(Database(db, deadlines=_SHORT)) as database, database.writing(patient=True) as connection:
        assert connection.exec_driver_sql("SELECT 7 FROM pg_sleep(2.2)").scalar() == 7


def test_an_endless_statement_is_ended(db, database):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    database.deadlines = Deadlines(work=0.1)
    with pytest.raises(StoreUnavailable, match=r"statement timeout|took over"):
        rows(database, endless)


def test_a_write_does_not_wait_for_an_index_to_be_built(db, database):
    with closing(Database(db, deadlines=_SHORT._replace(silence=5, work=30))) as hurried:
        with database.writing() as connection, pytest.raises(StoreLocked, match="CREATE INDEX"):
            connection.exec_driver_sql("CREATE INDEX theirs ON history_rows (phase)")
            FakeSite(hurried, "shop").report(record("web"))
        assert FakeSite(hurried, "shop").report(record("web"))["seq"] == 1


def test_a_write_does_not_wait_for_a_thread_that_is_stuck_in_sqlite(store):
    with (
        closing(Database(store, deadlines=_SHORT._replace(work=30))) as database,
        database.writing(),
        pytest.raises(StoreLocked),
    ):
        prepare(database)


def test_sqlite_running_out_of_memory_is_blamed_on_no_site(sqlite_database):
    with sqlite_database.writing() as connection:
        connection.exec_driver_sql(
            "CREATE TRIGGER hungry BEFORE INSERT ON pod_rows BEGIN SELECT allocate(); END"
        )

        def allocate():
            raise MemoryError  # sqlite3 turns this into SQLITE_NOMEM, and that back into a MemoryError.

        driver: sqlite3.Connection = connection.connection.driver_connection
        driver.create_function("allocate", 0, allocate)
    with pytest.raises(StoreUnavailable, match="out of memory"):
        FakeSite(sqlite_database, "shop").report(record("web"))
    assert rows(sqlite_database, "SELECT * FROM rejects") == []


def _server_ends(pid, db):
    """It does not raise, since the failed transaction's own error would hide that."""
    query = "SELECT 1 FROM pg_stat_activity WHERE pid = %s"
    with psycopg.connect(db, autocommit=True) as admin, suppress(AssertionError):
        return wait_until(lambda: not admin.execute(query, [pid]).fetchall(), timeout=20)
    return False


def test_a_writer_that_freezes_at_any_point_of_an_insert_loses_its_locks(postgres, monkeypatch):
    open_store(db := postgres.new_database()).close()
    exchanges, ended = itertools.count(), []

    def freeze_once(connection, *arguments, wait=TimedConnection.wait, **keywords):
        if next(exchanges) == len(ended):
            ended.append(_server_ends(connection.server_pid, db))
        return wait(connection, *arguments, **keywords)

    with closing(Database(db, deadlines=Deadlines(idle_in_transaction=0.2))) as database:
        while not ask(db, "SELECT 1 FROM settings WHERE name = 'a'"):
            exchanges = itertools.count()
            with suppress(StoreUnavailable), database.writing() as connection, monkeypatch.context() as patch:
                patch.setattr(TimedConnection, "wait", freeze_once)
                bulk.insert(connection, tables.settings, [_Setting("a", "b")])
    assert set(ended) == {True}


def _freeze_between_two_rows(driver, freeze):
    def values():
        yield [1]
        freeze()
        yield [2]

    driver.cursor().executemany("SELECT %s", values())


def _freeze_before_reading_a_long_answer(driver, freeze):
    driver.pgconn.send_query(b"SELECT repeat('x', 1000) FROM generate_series(1, 100000)")
    freeze()
    driver.execute("SELECT 1")


@pytest.mark.parametrize("work", [_freeze_between_two_rows, _freeze_before_reading_a_long_answer])
def test_a_writer_that_freezes_within_a_call_loses_its_locks(postgres, work):
    db, ended = postgres.new_database(), []  # On a slow machine, the session may end before the freeze.
    with (
        closing(Database(db, deadlines=Deadlines(idle_in_transaction=0.5))) as database,
        pytest.raises(StoreUnavailable),
        database.writing() as connection,
    ):
        driver = connection.connection.driver_connection
        work(driver, lambda: ended.append(_server_ends(driver.server_pid, db)))
    assert all(ended)


def test_text_stays_text_in_a_statement_for_many_rows(database):
    settings = [_Setting("a", "it's 100%s; \\' --"), _Setting("b", "$1 %(name)s")]
    with database.writing() as connection:
        connection.execute(tables.settings.insert(), [each._asdict() for each in settings])
    assert rows(database, "SELECT name, value FROM settings WHERE name < 'c' ORDER BY 1") == settings
