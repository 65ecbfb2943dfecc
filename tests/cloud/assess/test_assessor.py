"""The assessor's steps: kills, rival leaders, restores, faults and fairness."""

import shutil
import time
from contextlib import closing

import pytest
from sqlalchemy import event

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.judge.plan import plan_step
from podcourier.cloud.assess.judge.step import judge
from podcourier.cloud.assess.reading import read_news, read_workloads
from podcourier.cloud.assess.rules import Rules
from podcourier.cloud.assess.writing import write
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.watch import poll
from tests.cloud.assess.shop import START, Shop, exited, up
from tests.support.samples.sites import rows
from tests.support.web import served

RULES = Rules()


def crash_loop(name, times):
    for run in range(times):
        at = 10 + 10 * run
        yield up(name, at, started=at)
        yield exited(name, at + 5, 1, started=at)


def execute(database, statement):
    with database.writing() as connection:
        connection.exec_driver_sql(statement)


class Killed(BaseException):
    pass


def test_a_kill_before_each_commit_loses_and_repeats_nothing(database):
    shop = Shop(database)
    shop.send(100, *crash_loop("till", 3))

    def kill(connection):
        if connection.info["writing"]:
            raise Killed

    while True:
        event.listen(database.engine, "commit", kill)
        try:
            if not Assessor(database, rows_per_step=1).step(RULES, START + 100):
                break
        except Killed:
            database.close()
        finally:
            event.remove(database.engine, "commit", kill)
        assert Assessor(database, rows_per_step=1).step(RULES, START + 100)
    assert shop.crashes() == [("till", at, 1, 1) for at in (15, 25, 35)]
    assert [since for _, since, _ in shop.stretches()] == [10, 15, 20, 25, 30, 35]


def _judged_but_not_stored(database, at):
    now = round((START + at) * 1000)
    with database.reading(snapshot=True) as connection:
        planned = [(news, plan_step(news, RULES, 1, now)) for news in read_news(connection, ["shop"], 100)]
        results = [judge(reading, now) for reading in read_workloads(connection, planned, 100, now)]

    def store(into):
        with into.writing() as connection:
            return write(connection, results, now)

    return store


def test_a_leader_that_was_frozen_writes_nothing_over_its_successor(database):
    shop = Shop(database)
    shop.send(20, *crash_loop("till", 1))
    wake_up = _judged_but_not_stored(database, 20)
    shop.live(up("till", 30, started=30))
    assert wake_up(database) == []
    assert (shop.workloads(), len(shop.crashes())) == ({"till": "up"}, 1)


def test_a_step_does_not_move_the_cursor_past_the_history_of_a_restored_store(store, tmp_path):
    with closing(open_store(store)) as database:
        Shop(database).live(up("till", 10))
    backup = shutil.copy(store, tmp_path / "backup.db")
    with closing(open_store(store)) as database:
        shop = Shop(database)
        shop.site.seq = 1
        shop.send(20, up("till", 20, ready=False))
        store_result = _judged_but_not_stored(database, 20)
    with closing(open_store(str(backup))) as restored:
        assert store_result(restored) == []
        shop = Shop(restored)
        shop.site.seq = 1
        shop.live(exited("till", 30, 1))
        assert shop.crashes() == [("till", 30, 1, 1)]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_row_that_commits_after_another_nodes_higher_id_is_judged(database):
    early, late = Shop(database, "early"), Shop(database, "late")
    early.send(10, up("till", 10))
    execute(database, "UPDATE history_rows SET id = 1000")
    early.assess(10)
    late.live(exited("till", 20, 1))
    assert rows(database, "SELECT node FROM history ORDER BY id") == [("late",), ("early",)]
    assert late.crashes() == [("till", 20, 1, 1)]


def test_a_backlog_holds_up_neither_another_site_nor_its_own_present(sqlite_database):
    busy, quiet = Shop(sqlite_database, "busy"), Shop(sqlite_database, "quiet")
    busy.send(1000, *crash_loop("till", 50))
    assessor = Assessor(sqlite_database, rows_per_step=2)
    assessor.step(RULES, START + 1000)
    assert busy.workloads() == {"till": "down"}
    assert busy.stretches()[-1][::2] == ("unknown", None)

    quiet.send(1001, exited("till", 1001, 1))
    assessor.wake(["quiet"])
    assessor.step(RULES, START + 1001)
    assert (quiet.workloads(), len(quiet.crashes())) == ({"till": "down"}, 1)
    assert len(busy.crashes()) < 5


def test_a_node_that_cannot_be_judged_reads_unknown_stops_no_other_and_recovers(database, caplog):
    bad, good = Shop(database, "bad"), Shop(database, "good")
    for shop in (bad, good):
        shop.live(up("till", 10))
    for shop in (bad, good):
        shop.send(20, exited("till", 20, 1))
    execute(database, "UPDATE assessed_pods SET runs_json = 'damaged' WHERE node = 'bad'")
    assessor = Assessor(database)
    while assessor.step(RULES, START + 21):
        pass
    assert (good.workloads(), bad.workloads(), bad.health()) == (
        {"till": "down"},
        {"till": "unknown"},
        "unknown",
    )
    assert bad.stretches() == [("up", 10, 21), ("unknown", 21, None)]
    assert "of bad are unknown" in assessor.problem and assessor.problem in caplog.text

    execute(database, "UPDATE assessed_pods SET runs_json = '{}'")
    assert assessor.step(RULES, START + 40)
    assert (assessor.problem, bad.workloads(), bad.stretches()) == (None, good.workloads(), good.stretches())


def test_while_the_assessor_is_overdue_a_node_that_has_changed_reads_unknown(database):
    changed, same, new = (Shop(database, name) for name in ("changed", "same", "new"))
    for shop in (changed, same):
        shop.live(up("till", 10))
    changed.send(20, up("till", 20, image="shop/till:2"))
    new.send(20, exited("till", 20, 1))
    changes, heard = Changes(), []
    poll(database, changes)
    assert changed.health() == "healthy"

    assessor = Assessor(database)
    assessor.start(START + 15)
    assessor.start(time.time())  # A job that keeps restarting must not move the deadline.
    assert [shop.health() for shop in (changed, same, new)] == ["unknown", "healthy", "unknown"]
    assert (changed.workloads("health", "since"), same.workloads()) == (
        {"till": ("unknown", 15)},
        {"till": "up"},
    )
    assert "assessor" in changed.workloads("cause")["till"][0]
    with changes.listening(heard.append):
        poll(database, changes)
        assessor.find_work(RULES, time.time() + 600)
        assessor.store_progress()
        assert changed.health() == "unknown"

        assessor.work(RULES, time.time())
        assessor.store_progress()
        poll(database, changes)
    assert list(map(set, heard)) == [{"changed", "same", "new"}] * 2
    same.send(30, up("till", 30, image="shop/till:2"))  # It is about to be judged, and must not flicker.
    assert [shop.health() for shop in (changed, same, new)] == ["healthy", "healthy", "degraded"]


@pytest.mark.parametrize("in_this_process", [True, False])
def test_readers_hear_of_a_changed_workload_and_of_a_site_that_goes_overdue(sqlite_database, in_this_process):
    shop, changes, heard = Shop(sqlite_database), Changes(), []
    shop.site.heartbeat = 30
    shop.send(10, up("till", 10))
    poll(sqlite_database, changes)
    assessor = Assessor(sqlite_database, changes if in_this_process else None)

    def step(at):
        heard.clear()
        assessor.step(RULES, START + at)
        if not in_this_process:
            poll(sqlite_database, changes)
        return list(map(set, heard))

    with changes.listening(heard.append):
        assert [step(at) for at in (10, 11, 200, 201)] == [[{"shop"}], [], [{"shop"}], []]


def test_a_change_reads_and_writes_only_its_own_workload(sqlite_database):
    shop = Shop(sqlite_database)
    shop.send(10, *(up(f"web-{number}", 10) for number in range(50)))
    shop.assess(10)
    shop.send(20, exited("web-7", 20, 1))
    now = round((START + 20) * 1000)
    with sqlite_database.reading(snapshot=True) as connection:
        [news] = read_news(connection, ["shop"], 100)
        plan = plan_step(news, RULES, news.cursor.rules_digest, now)
        [reading] = read_workloads(connection, [(news, plan)], 100, now)
    read = [*reading.pods, *reading.present_pods, *reading.present_workloads, *reading.stretches]
    assert [row.workload for row in read] == ["web-7"] * 4


def test_a_pass_over_a_large_site_takes_turns_with_the_others(sqlite_database):
    large, small = Shop(sqlite_database, "large"), Shop(sqlite_database, "small")
    large.send(10, *(up(f"web-{number}", 10) for number in range(20)))
    large.falls_silent(100)
    large.was_away("power", 100, 200)
    large.send(300)
    assessor = Assessor(sqlite_database, rows_per_step=2)
    assessor.step(RULES, START + 300)
    small.send(301, exited("till", 301, 1))
    assessor.wake(["small"])
    assessor.step(RULES, START + 301)
    assert small.workloads() == {"till": "down"}
    assert ("unknown", 100, None) in large.stretches()

    large.live(exited("web-9", 310, 1))
    assert large.stretches("web-9") == [
        ("up", 10, 100),
        ("down", 100, 200),
        ("up", 200, 310),
        ("down", 310, None),
    ]
    assert large.stretches().count(("up", 200, None)) == 19


@pytest.mark.parametrize(("part", "status"), [("assessor", 503), ("workloads", 200)])
def test_readyz_names_a_failing_assessor_and_one_sites_data_leaves_it_ready(
    sqlite_database, store, part, status
):
    with served(store, stats=Stats(problems={"broker": None, part: "it met a bug"})) as client:
        reply = client.get("/readyz")
    assert (reply.status, reply.json["assessor"]) == (status, "failing")


def test_a_pod_that_is_no_longer_done_is_announced_though_its_new_workload_is_judged_later(sqlite_database):
    shop, changes, heard = Shop(sqlite_database), Changes(), []
    shop.live(exited("job", 10, 1, owner="StatefulSet/a"), up("next", 20, owner="StatefulSet/a", created=15))
    assert shop.pods()["job"] == "done"
    poll(sqlite_database, changes)
    shop.send(30, up("next", 30, owner="StatefulSet/a", ready=False), up("job", 30, owner="StatefulSet/b"))
    with changes.listening(heard.append):
        Assessor(sqlite_database, changes, rows_per_step=1).step(RULES, START + 30)
    assert shop.pods()["job"] == "up"
    assert list(heard[0]["shop"].pods) == [("default-job", "default", "job")]
