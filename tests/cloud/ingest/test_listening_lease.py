"""The lease holds on a busy cloud and in a group, and says so when it cannot be renewed."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from podcourier.cloud.ingest.listening_lease import ListeningLease, write_lease
from podcourier.cloud.ingest.receiving.last_heard import LastHeard
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.queries.staleness import store_time
from podcourier.cloud.store.changes import Changes, Parts
from podcourier.cloud.store.schema.tables import listening_rows
from podcourier.cloud.store.watch import poll
from tests.support.samples.sites import FakeSite, record


def _until(database):
    with database.reading() as connection:
        return connection.scalar(select(listening_rows.c.until))


def _write(database, lasts_s, **options):
    with database.writing() as connection:
        write_lease(connection, lasts_s, **options)
    return _until(database)


def test_a_long_batch_is_no_silence_of_the_broker_but_one_that_hangs_is():
    now = 100
    heard = LastHeard(lambda: now)
    heard.note()
    now = 101
    with heard.storing():
        now = 121
        assert heard.at() == 120
    now = 130
    assert heard.at() == 120
    with heard.storing():
        now = 1000
        assert heard.at() == 150


def test_a_renewal_that_waited_for_a_batch_counts_from_after_the_wait(sqlite_database):
    asked, ahead_s = threading.Event(), 0

    def working_at():
        at = time.monotonic() + ahead_s
        asked.set()
        return at

    lease = ListeningLease(sqlite_database, Stats(), working_at, in_group=False)
    with ThreadPoolExecutor(1) as thread, sqlite_database.writing() as batch:
        began = store_time(batch)
        thread.submit(lease.step)
        assert asked.wait(60)
        ahead_s = 3600
    assert (_until(sqlite_database) - began).total_seconds() > 3600


def test_a_slow_member_does_not_shorten_the_groups_lease_but_a_clock_that_was_set_back_does(database):
    far_ahead = _write(database, 3600)
    renewed = _write(database, 8, in_group=True)
    assert renewed < far_ahead
    assert _write(database, -3600, in_group=True) == renewed


def test_a_lease_that_alone_cannot_be_written_is_a_failing_part_until_it_can(sqlite_database, caplog):
    stats = Stats()
    lease = ListeningLease(sqlite_database, stats, time.monotonic, in_group=False)
    with sqlite_database.writing() as connection:
        refusal = "BEFORE INSERT ON listening_rows BEGIN SELECT RAISE(ABORT, 'no room'); END"
        connection.exec_driver_sql(f"CREATE TRIGGER refuse {refusal}")
    lease.step()
    assert not stats.problems
    for _ in range(5):
        lease.step()
    assert "no room" in stats.problems["lease"] and caplog.text.count("cannot renew") == 1

    with sqlite_database.writing() as connection:
        connection.exec_driver_sql("DROP TRIGGER refuse")
    lease.step()
    assert stats.problems["lease"] is None and _until(sqlite_database)


def test_a_lapse_between_two_polls_is_announced_and_only_to_those_who_ask(sqlite_database):
    changes, feed, incidents = Changes(), [], []
    FakeSite(sqlite_database, "shop").report(record("web"))
    _write(sqlite_database, 3600)
    poll(sqlite_database, changes)
    with changes.listening(feed.append, lease=True), changes.listening(incidents.append):
        for lengths in ([3600], [-1, 3600]):
            for lasts_s in lengths:
                _write(sqlite_database, lasts_s)
            poll(sqlite_database, changes)
    assert (feed, incidents) == ([{"shop": Parts()}], [])
