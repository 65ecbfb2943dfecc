"""No call to the database waits for ever, and long work still finishes."""

import sqlite3
from contextlib import closing

import pytest

from podcourier.cloud.store.database import Database, open_store, prepare
from podcourier.cloud.store.drivers.deadlines import Deadlines
from podcourier.cloud.store.drivers.timed_connection import TimedConnection
from podcourier.cloud.store.errors import StoreLocked, StoreUnavailable
from podcourier.cloud.store.leadership import leader_lock
from tests.support.network.relay import Relay
from tests.support.samples.sites import FakeSite, record, rows

_SHORT = Deadlines(silence=0.5, lock=0.1, sqlite_lock=0.1, work=0.2)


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
