"""Heartbeats pass and records do not."""

from itertools import pairwise

import pytest

from podcourier.cloud.ingest.nodes.stuck import EMPTY_REPORTS
from podcourier_schemas import decode
from podcourier_schemas.limits import KIB
from tests.support.pair import START
from tests.support.samples.sites import FakeSite, record, rows
from tests.support.scripted import noise

HEALTH = "SELECT health, stale FROM nodes"
STUCK, HEALTHY = [("stuck", True)], [("healthy", False)]
BIG = record("till", waiting="CrashLoopBackOff", labels={"noise": noise(6000)})


@pytest.fixture
def current(pair):
    pair.see(record("till"))
    pair.settle()
    return pair


def test_a_record_that_never_passes_makes_the_site_stuck_until_it_does(current):
    current.passes = lambda payload: len(payload) < 200  # The heartbeat that says so must still pass.
    current.see(BIG)
    current.run(20)
    assert current.rows(HEALTH) == STUCK
    [(cause, source_error)] = current.rows("SELECT cause, source_error FROM nodes")
    assert "bytes is lost" in cause and source_error is None
    assert current.rows("SELECT status, health FROM pods") == [("Running", "unknown")]
    assert "limit on a message's size" in current.delivery.stuck_error

    current.passes = lambda _: True
    current.settle()
    assert (current.rows(HEALTH), current.delivery.stuck_error) == (HEALTHY, None)
    assert current.rows("SELECT status FROM history ORDER BY id") == [("Running",), ("CrashLoopBackOff",)]


def test_a_stuck_edge_backs_off_and_keeps_its_heartbeat(current):
    current.passes = lambda payload: len(payload) < 2 * KIB
    current.see(BIG)
    current.run(120)
    sent = [("records" in current.step(), current.now) for _ in range(60)]
    attempts = [at for has_records, at in sent if has_records]
    assert 30 <= min(b - a for a, b in pairwise(attempts)) <= max(b - a for a, b in pairwise(attempts)) <= 66
    assert max(b - a for (_, a), (_, b) in pairwise(sent)) <= 30.01


def test_a_cloud_of_0_1_0_is_told_in_the_one_key_that_it_knows(current):
    current.passes = lambda payload: len(payload) < 2 * KIB
    current.see(BIG)
    current.run(20)
    told = [report["node"] for report in map(decode, current.reports) if "node" in report][-1]
    assert told["source_error"].startswith("stuck")


def test_the_records_before_the_one_that_is_lost_arrive(current):
    current.passes = lambda payload: len(payload) < 2 * KIB
    others = [record(f"pod-{number}") for number in range(50)]
    current.see(record("till"), *others)
    current.see(BIG, *others)
    current.run(120)
    assert (current.rows(HEALTH), current.rows("SELECT count(*) FROM pods")) == (STUCK, [(51,)])


@pytest.mark.parametrize("limit", [900, 8 * KIB])
def test_a_backlog_under_a_size_limit_is_never_stuck(current, limit):
    current.passes = lambda payload: len(payload) <= limit
    current.see(*(record(f"pod-{number}", labels={"noise": noise(300 + number)}) for number in range(100)))
    while not (current.step() and current.delivery.is_settled):
        assert (current.rows(HEALTH), current.delivery.stuck_error) == (HEALTHY, None)


def test_the_cloud_names_its_own_refusal(database):
    with database.writing() as connection:
        connection.exec_driver_sql("CREATE UNIQUE INDEX one_of_each_name ON history_rows (node, name)")
    site = FakeSite(database, "shop", heartbeat=30)
    site.report(record("till"), now=START)
    for second in range(5, 5 * EMPTY_REPORTS + 1, 5):
        crash = {"stream": "s1", "after": 1, "conn": "c1", "records": [record("till", restarts=1)]}
        assert site.send(crash, now=START + second) is None
        site.report(now=START + second, backlog=1)
    [(health, cause)] = rows(database, "SELECT health, cause FROM nodes")
    assert health == "stuck" and "the database refused" in cause


@pytest.fixture
def old_edge(sqlite_database):
    """Of 0.1.0: it never says that it is stuck."""
    site = FakeSite(sqlite_database, "shop", heartbeat=30)
    site.report(record("till"), now=START)
    return site


def test_an_old_edge_is_stuck_after_a_run_of_empty_reports(old_edge, sqlite_database):
    for count in range(1, EMPTY_REPORTS + 1):
        assert rows(sqlite_database, HEALTH) == HEALTHY
        old_edge.report(now=START + 5 * count, backlog=1)
    assert rows(sqlite_database, HEALTH) == STUCK
    old_edge.report(record("till", restarts=1), now=START + 60, backlog=7)
    assert rows(sqlite_database, HEALTH) == HEALTHY


def test_heartbeats_that_waited_for_the_cloud_or_behind_records_show_nothing(old_edge, sqlite_database):
    for _ in range(2 * EMPTY_REPORTS):
        old_edge.report(now=START + 100, backlog=1)
    assert rows(sqlite_database, HEALTH) == HEALTHY
    old_edge.report(record("till", restarts=1), now=START + 100, backlog=500)
    for count in range(2 * EMPTY_REPORTS):
        old_edge.send(
            {"stream": "s1", "after": 1, "conn": "c1", "node": {"backlog": 501}}, START + 110 + 10 * count
        )
    assert rows(sqlite_database, HEALTH) == HEALTHY


def test_an_old_edge_that_cannot_write_is_stale_and_names_its_disk(old_edge, sqlite_database):
    error = "Cannot write the edge's state: database or disk is full."
    for count in range(2 * EMPTY_REPORTS):
        old_edge.report(now=START + 5 * count, backlog=1, source_error=error)
    assert rows(sqlite_database, "SELECT health, stale, cause FROM nodes") == [("disk-failing", True, error)]
