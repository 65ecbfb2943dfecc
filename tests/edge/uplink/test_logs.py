"""Logs from the recorder to the view `crashes`, on a clock that the test moves."""

import hashlib
from contextlib import closing

import pytest
from sqlalchemy import text

from podcourier.cloud.ingest import batch
from podcourier.cloud.store.database import open_store
from podcourier.edge.pods.captured import CheckOutput, CrashLog
from podcourier.edge.state.database import in_memory
from podcourier.edge.state.logs.budget import OVER_BUDGET
from podcourier_schemas import decode
from podcourier_schemas.crash_logs import no_log
from podcourier_schemas.limits import KIB, LOG_BYTES_A_DAY
from tests.support.pair import START, Pair
from tests.support.samples.crashes import crashed, log_of, unhealthy
from tests.support.samples.sites import DAY, HOUR, assess, record

DROPPED = no_log("it was dropped when the site's outbox was full")


@pytest.fixture
def pair(sqlite_database):
    with closing(in_memory()) as disk:
        yield Pair(disk, sqlite_database)


def lines(seed):
    """Nearly 4 KiB that do not compress."""
    noise = hashlib.shake_128(str(seed).encode()).hexdigest(2000)
    return "\n".join(noise[at : at + 80] for at in range(0, 4000, 80))


def crash(pair, log, container="app"):
    """A second passes, and the only pod's container crashes once more."""
    pair.now += 1
    before = pair.recorder.pods.get("uid-till")
    restarts = before["Status"]["containerStatuses"][0]["restartCount"] + 1 if before else 0
    till = crashed("till", START + int(pair.now), restarts=restarts)
    del till["At"]
    till["Status"]["containerStatuses"][0]["name"] = container
    pair.recorder.observe({"uid-till": till}, START + pair.now)
    capture(pair, CrashLog("uid-till", container, log_of(till, container=container)["Run"], log))


def capture(pair, *captured):
    pair.recorder.capture(captured, START + pair.now)
    pair.recorder.write()


def stored(pair):
    assess(pair.database, START + pair.now)
    return [log for (log,) in pair.rows("SELECT log FROM crashes ORDER BY id")]


def sent(pair, key="Text"):
    return [log[key] for report in pair.reports for log in decode(report).get("logs", ()) if key in log]


def empty_texts(pair):
    with pair.database.writing() as connection:
        connection.execute(text("DELETE FROM log_text_rows"))


def test_logs_outlast_an_outage_a_kill_and_their_pod_and_go_nowhere_else(pair):
    crash(pair, "canary one")
    crash(pair, "canary two")
    pair.see()
    pair.restart()
    pair.settle()
    pair.see(record("till"))
    pair.outbox.counters.ran_s += DAY
    pair.run(60)
    assert stored(pair) == sent(pair) == ["canary one", "canary two"]
    assert "canary" not in str(
        [pair.rows(f"SELECT * FROM {view}") for view in ("history", "pods", "rejects")]
    )
    assert (pair.outbox.counters.logs_held, pair.outbox.counters.log_bytes) == (0, 0)


@pytest.mark.parametrize("kinds", [HOUR, 3], ids=["lines that differ", "lines that repeat"])
def test_a_crash_every_second_for_an_hour_stays_within_the_days_limit(pair, kinds):
    for second in range(HOUR):
        crash(pair, lines(second % kinds))
        if second % 60 == 59:
            pair.settle()
        if second % 600 == 599:
            pair.restart()
    assert sum(map(len, sent(pair))) <= LOG_BYTES_A_DAY
    whole = HOUR if kinds == 3 else len(sent(pair))
    assert len(sent(pair)) == 3 if kinds == 3 else whole > 200
    expected = [lines(second % kinds) for second in range(whole)]
    assert stored(pair) == expected + [no_log(OVER_BUDGET)] * (HOUR - whole)


def use_up_the_day(pair):
    capture(pair, *(CrashLog("gone", "app", f"#{n}", lines(f"{pair.now} {n}")) for n in range(300)))


def test_a_crash_loop_leaves_room_for_other_containers_and_the_next_day_is_new(pair):
    use_up_the_day(pair)
    crash(pair, lines(1))
    crash(pair, lines(2), container="other")
    pair.now += DAY
    crash(pair, lines(3))
    pair.settle()
    assert stored(pair) == [no_log(OVER_BUDGET), lines(2), lines(3)]


def test_a_repeat_is_sent_whole_to_a_cloud_that_lacks_its_text(pair):
    for _ in range(2):
        crash(pair, "same")
        pair.settle()
    assert sent(pair) == ["same"]
    empty_texts(pair)
    for _ in range(2):
        crash(pair, "same")
    pair.settle()
    assert sent(pair) == ["same"] * 2
    assert stored(pair) == ["same"] * 4


def test_a_text_that_the_cloud_has_lost_counts_towards_the_limit_again(pair):
    crash(pair, lines(1))
    use_up_the_day(pair)
    pair.settle()
    empty_texts(pair)
    crash(pair, lines(1))
    pair.settle()
    assert stored(pair)[-1] == no_log(OVER_BUDGET)


def test_at_the_cap_the_oldest_logs_go_and_no_status_does(pair):
    pair.restart(limit=40 * KIB)
    for second in range(30):
        crash(pair, lines(second))
        assert pair.outbox.counters.backlog_bytes <= 40 * KIB
    crash(pair, lines(0))
    pair.settle()
    logs = stored(pair)
    assert logs[1:20] == [DROPPED] * 19 and logs[-3:] == [lines(28), lines(29), lines(0)]
    assert pair.rows("SELECT count(*), max(history_dropped) FROM history, nodes") == [(31, 0)]


def test_no_log_is_left_when_a_status_is_dropped(pair):
    pair.restart(limit=8 * KIB)
    while not pair.outbox.counters.dropped:
        crash(pair, lines(pair.now))
    assert (pair.outbox.counters.logs_held, pair.outbox.counters.log_bytes) == (0, 0)


@pytest.mark.parametrize("is_new_crash", [True, False])
def test_logs_wait_for_an_older_clouds_upgrade(pair, monkeypatch, is_new_crash):
    with monkeypatch.context() as older:
        older.setattr(batch, "FEATURES", ())
        crash(pair, "one")
        pair.settle()
        pair.run(60)
    assert sent(pair) == []
    if is_new_crash:
        crash(pair, "two")
    pair.run(1 if is_new_crash else 660)
    assert stored(pair) == (["one", "two"] if is_new_crash else ["one"])


def test_a_cloud_that_is_rolled_back_under_a_live_link_confirms_no_log(pair, monkeypatch):
    pair.see(record("web"))
    pair.settle()
    with monkeypatch.context() as older:
        older.setattr(batch, "FEATURES", ())
        older.setattr("podcourier.cloud.ingest.decoding.DecodedMessage._read_logs", lambda *_: None)
        crash(pair, "one")
        pair.run(HOUR)
    assert (sent(pair), stored(pair)) == (["one"], [None])
    pair.restart()
    pair.settle()
    assert stored(pair) == ["one"]


def test_the_clouds_features_cost_a_report_no_more_bytes(pair):
    for restarts in range(3):
        pair.see(record("web", restarts=restarts))
        pair.settle()
    assert "node" not in decode(pair.reports[-1])


def test_a_log_over_the_brokers_limit_is_cut_and_holds_up_no_status(pair):
    pair.passes = lambda payload: len(payload) < 1200
    for seed in range(2):
        crash(pair, lines(seed))
    pair.run(60)
    assert pair.rows("SELECT count(*) FROM history") == [(2,)]
    pair.settle()
    assert [lines(seed).endswith(log) and len(log) > 900 for seed, log in enumerate(stored(pair))] == [
        True
    ] * 2


def cause(pair):
    pair.settle()
    return pair.rows("SELECT cause FROM pods")[0][0]


def test_a_checks_output_follows_a_backlog_and_is_sent_once(pair):
    pair.restart(max_report=KIB)
    pair.see(unhealthy("till"))
    capture(pair, CheckOutput("uid-till", "app", "first"), CheckOutput("uid-till", "app", "refused"))
    for restarts in range(1, 60):
        pair.see(unhealthy("till", restarts=restarts))
    assert cause(pair) == "container app fails its health check: refused"
    capture(pair, CheckOutput("uid-till", "app", "refused"))
    pair.run(60)
    assert sent(pair) == ["refused"]


def test_an_agent_without_the_flag_sends_no_line_that_an_earlier_run_kept(pair):
    crash(pair, "canary one")
    pair.see(unhealthy("till"))
    capture(pair, CheckOutput("uid-till", "app", "canary two"))
    pair.restart(sends_output=False)
    assert cause(pair) == "container app fails its health check"
    assert stored(pair) == [no_log("--crash-logs was turned off before it was delivered")]
    assert (sent(pair), pair.outbox.counters.log_bytes) == ([], 0)


def test_an_emptied_store_gets_a_failing_checks_output_again(pair, tmp_path):
    pair.see(unhealthy("till"))
    capture(pair, CheckOutput("uid-till", "app", "refused"))
    pair.settle()
    with closing(open_store(str(tmp_path / "empty.db"))) as pair.database:
        pair.settle()
        pair.recorder.write()
        assert cause(pair).endswith(": refused")


def test_the_same_output_counts_again_after_the_check_has_passed(pair):
    for _ in range(2):
        pair.see(record("till"))
        assert cause(pair) is None
        pair.see(unhealthy("till"))
        capture(pair, CheckOutput("uid-till", "app", "refused"))
        assert cause(pair).endswith(": refused")
