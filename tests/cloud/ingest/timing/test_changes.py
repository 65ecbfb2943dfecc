import pytest

from podcourier.cloud.store.schema import tables, views
from tests.cloud.ingest.timing.machine import Machine, changes, read
from tests.support.pair import START
from tests.support.samples.sites import HOUR, YEAR, FakeSite, record, removal


@pytest.mark.parametrize(("before", "after"), [(0, 0), (HOUR, HOUR), (HOUR, 0), (0, -HOUR), (-56 * YEAR, 0)])
def test_a_clock_that_is_wrong_or_jumps_moves_nothing(sqlite_database, before, after):
    shop = Machine(sqlite_database, clock_error=before).start()
    shop.wait(40)
    shop.crash("till")
    shop.is_heard = False
    shop.wait(50)
    shop.run_pod("till")
    shop.clock_error = after
    shop.wait(50)
    shop.crash("till")
    shop.wait(50)
    shop.restore_link()
    shop.wait(10)
    shop.relabel("till")
    times = [(0, False), (40, False), (90, True), (140, True), (200, False)]
    assert changes(shop.database) == [("till", *each) for each in times]
    assert read(shop.database, views.pods, "ready_since") == [(140,)]
    offsets = [offset for (offset,) in read(shop.database, tables.history_rows, "clock_offset")]
    assert offsets == [-1000 * error for error in (before, before, before, after, after)]


def test_a_report_that_waited_on_the_way_moves_nothing(sqlite_database):
    shop = Machine(sqlite_database).start()
    shop.wait(10)
    shop.delay = 20
    shop.crash("till")
    assert changes(shop.database)[-1] == ("till", 10, False)


def test_an_uptime_that_stood_still_is_put_right(sqlite_database):
    shop = Machine(sqlite_database).start()
    shop.delay = 500  # The cloud's clock goes on while a virtual machine is paused.
    shop.connect()
    shop.crash("till")
    assert changes(shop.database)[-1] == ("till", 500, False)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (HOUR, HOUR), (HOUR, 0), (-HOUR, 0)])
def test_what_the_agent_missed_has_the_runtimes_own_time_and_order(database, before, after):
    shop = Machine(database, clock_error=before)
    shop.run_pod("scale")
    shop.run_pod("printer")
    shop.start()
    shop.wait(10)
    shop.stop()
    shop.wait(20)
    del shop.pods["uid-printer"]
    shop.run_pod("printer", uid="another")
    shop.wait(20)
    shop.crash("scale")
    shop.relabel("till")
    shop.wait(20)
    shop.clock_error = after
    shop.start()
    missed = [("printer", 30), ("printer", 30), ("scale", 50), ("till", 70)]
    assert [change[:2] for change in changes(database)[3:]] == missed
    assert [offline for _, _, offline in changes(database)[:6]] == [False] * 3 + [True] * 3
    assert ("scale", 50) in read(database, views.pods, "name", "ready_since")


def test_a_container_that_started_before_the_clock_was_set_is_not_dated_before_the_boot(sqlite_database):
    shop = Machine(sqlite_database).start()
    shop.wait(100)
    shop.lose_power()
    shop.wait(500)
    shop.boot(ago=10)
    shop.clock_error = -490  # With no hardware clock, it goes on from the time that it last saved.
    shop.run_pod("till")
    shop.wait(10)
    shop.clock_error = 0
    shop.start()
    assert changes(shop.database)[-1][:2] == ("till", 610)
    assert read(shop.database, views.pods, "ready_since") == [(610,)]


def test_a_pod_is_not_replaced_by_its_namesake_in_another_namespace(sqlite_database):
    shop = Machine(sqlite_database).start()
    shop.stop()
    shop.wait(20)
    shop.run_pod("till", uid="another")
    shop.pods["another"]["Namespace"] = "staging"
    shop.wait(50)
    del shop.pods["uid-till"]
    shop.start()
    assert read(shop.database, views.history, "removed", "happened_at")[1:] == [(False, 20), (True, 70)]


def test_what_a_frozen_agent_missed_has_the_runtimes_own_time(sqlite_database):
    shop = Machine(sqlite_database).start()
    with shop.frozen():
        shop.wait(20)
        shop.crash("till")
        shop.wait(200)
    assert changes(shop.database)[-1] == ("till", 20, True)


def test_a_pod_from_before_the_first_start_enters_history_then_and_keeps_its_ready_time(sqlite_database):
    shop = Machine(sqlite_database, clock_error=HOUR)
    shop.now = 500
    shop.start()
    assert changes(shop.database) == [("till", 500, False)]
    assert read(shop.database, views.pods, "ready_since") == [(0,)]


def test_what_a_site_records_before_its_first_connection_is_offline(sqlite_database):
    shop = Machine(sqlite_database, clock_error=-HOUR)
    shop.is_heard = False
    shop.start()
    shop.wait(50)
    shop.stop()
    shop.wait(50)
    shop.boot(ago=10)
    shop.start()
    shop.crash("till")
    shop.wait(50)
    shop.restore_link()
    assert changes(shop.database) == [("till", 0, True), ("till", 100, True)]


@pytest.mark.parametrize(("before", "after"), [(0, 0), (HOUR, HOUR), (HOUR, 0), (0, -HOUR), (-56 * YEAR, 0)])
def test_an_edge_with_no_uptime_is_corrected_by_its_clocks_skew(database, before, after):
    site = FakeSite(database, "shop", heartbeat=30)

    def report(now, error, *records):
        node = {"version": "0.1.0", "clock": (START + now + error) * 1000}
        keys = {"stream": "s1", "after": site.seq, "conn": "c1", "n": now, "node": node, "records": records}
        site.seq = site.send(keys | {"live": bool(records)}, START + now)["seq"]

    report(0, before, record("till", at=START + before))
    report(300, after)
    backlog = [record("till", at=START + 100 + before, restarts=1), removal("till", at=START + 200 + after)]
    report(301, after, *backlog)
    assert changes(database) == [("till", 0, False), ("till", 100, True), ("till", 200, True)]


@pytest.mark.parametrize(
    ("at", "happened"), [(None, 200), (150, 150), (50, 100), (200 + HOUR, 200), (-START, 200)]
)
def test_a_scripts_time_is_never_before_the_pods_last_row_nor_after_its_arrival(database, at, happened):
    site = FakeSite(database, "shop")
    site.report(record("till", at=START + 100), now=START + 100)
    site.report(record("scale", at=START + 180), now=START + 180)
    site.report(record("till", at=at and START + at, restarts=1), now=START + 200)
    assert changes(database)[-1] == ("till", happened, False)


@pytest.mark.parametrize(
    "runs",
    [
        [{"boot": 7, "start": 2**42, "first": True}],
        [{"boot": 1, "start": 9, "end": 2, "clock": -(10**13)}, {"boot": 7, "start": 0}] * 2,
        [
            {"boot": 7, "start": 5},
            {"boot": 8, "start": 0, "end": 2**42, "ended": "?"},
            {"boot": 7, "start": 1},
        ],
        [{"boot": 8, "start": 0}],
    ],
)
@pytest.mark.parametrize("uptime", [0, 2**42])
def test_senseless_uptimes_lose_no_record_and_stay_within_the_bounds(sqlite_database, runs, uptime):
    site = FakeSite(sqlite_database, "shop")
    for now, boot, listed in ((0, 3, [{"boot": 3, "start": 0}]), (100, 7, runs)):
        stamp = {"Uptime": [listed[0]["boot"], 2**42 - uptime], "Missed": True}
        keys = {"uptime": [boot, uptime], "node": {"runs": listed}, "conn": now}
        records = [record("till", restarts=now, at=START) | stamp]
        site.send({"stream": "s", "after": now // 100, "records": records} | keys, START + now)
    first, second = (at for _, at, _ in changes(sqlite_database))
    assert -START <= first <= second <= 100
    assert all(0 <= a <= b <= 100 for a, b in read(sqlite_database, tables.downtime_rows, "since", "until"))
