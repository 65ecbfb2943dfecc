import json
import math
import secrets

import pytest

from podcourier.edge.state.recorder import MOST_UNWRITTEN
from podcourier.edge.uplink.connection import MISSED_ACKS_BEFORE_WARNING
from podcourier.edge.uplink.delivery import DAY_S, daily_restatement_after
from podcourier_schemas import decode
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, KIB
from tests.support.samples.sites import record

TEN_PODS = [record(f"pod-{number}") for number in range(10)]
# Each way: the MQTT header and topic, a TLS record, and half of the TCP/IP headers of three packets.
HEADERS = 4 + len("podcourier/v1/down/shop-0417") + 22 + 3 * 52 // 2


def _files(folder):
    return {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.glob("state.db*")}


@pytest.mark.parametrize("is_online", [True, False])
def test_f09_ten_idle_minutes_write_nothing(pair, tmp_path, is_online):
    pair.see(*TEN_PODS)
    pair.settle()
    before = pair.disk.total_changes, _files(tmp_path)
    pair.passes = lambda _: is_online
    for _ in range(10):
        pair.see(*json.loads(json.dumps(TEN_PODS)))
        pair.run(60)
    assert (pair.disk.total_changes, _files(tmp_path)) == before


def test_f15_an_idle_day_sends_one_restatement_and_stays_under_1_02_mb(pair):
    pair.see(*TEN_PODS)
    pair.settle()
    pair.reports.clear()
    pair.acks.clear()
    pair.run(DAY_S)
    sent = [record for report in map(decode, pair.reports) for record in report.get("records", ())]
    assert [record["Restated"] for record in sent] == [True] * 10
    assert sum(len(message) + HEADERS for message in pair.reports + pair.acks) < 1_020_000
    assert pair.rows("SELECT count(*) FROM history") == [(10,)]
    assert pair.rows("SELECT state, reason FROM node_history") == [("online", "reporting")]


def test_f15_the_heartbeat_can_be_set(pair):
    pair.restart(heartbeat=600)
    pair.settle()
    pair.reports.clear()
    pair.run(3600)
    assert len(pair.reports) == 6


def test_a_start_counts_as_a_minute_towards_the_daily_restatement(pair):
    pair.see(*TEN_PODS)
    stream = pair.outbox.counters.stream
    for _ in range(math.ceil(daily_restatement_after(stream) / 60) - 2):
        pair.outbox.save()
        pair.restart()
    pair.settle()
    assert pair.outbox.counters.stream == stream
    pair.restart()
    pair.run(1)
    assert pair.outbox.counters.stream != stream


def test_only_heartbeats_go_out_until_one_is_answered(pair):
    pair.see(*TEN_PODS)
    pair.passes = lambda _: False
    times = [(pair.step(), pair.now)[1] for _ in range(12)]
    assert not [report for report in map(decode, pair.reports) if "records" in report or "live" in report]
    assert times[1] < 2 < 15 <= times[-1] - times[-2] <= 30


def test_f13_silence_is_noticed_within_two_keepalives(pair):
    pair.settle()
    pair.passes, died_at = (lambda _: False), pair.now
    while pair.delivery.unanswered < MISSED_ACKS_BEFORE_WARNING:
        pair.step()
    assert pair.now - died_at < 2 * 2 * DEFAULT_HEARTBEAT_S


def test_the_newest_statuses_go_before_the_backlog(pair):
    for restarts in range(200):
        pair.see(*(record(f"pod-{number}", restarts=restarts) for number in range(10)))
    pair.restart(encoding="msgpack", max_report=16 * KIB)
    pair.step()
    report = pair.step()
    assert len(report["latest"]) == 10
    assert all(record["Past"] for record in report["records"])
    assert pair.rows("SELECT DISTINCT restarts FROM pods") == [(199,)]
    assert pair.rows("SELECT backlog FROM nodes") == [(2000 - len(report["records"]),)]
    pair.settle()
    assert sum("latest" in decode(payload) for payload in pair.reports) == 1
    assert max(map(len, pair.reports)) <= 16 * KIB
    assert pair.rows("SELECT restarts FROM history ORDER BY id") == [(n // 10,) for n in range(2000)]


def test_the_newest_statuses_wait_while_an_older_report_may_still_arrive(pair):
    pair.restart(encoding="msgpack", max_report=4 * KIB)
    pair.see(record("web"))
    pair.passes = lambda payload: "records" not in decode(payload)
    pair.step()
    assert "records" in pair.step()
    for restarts in range(1, 50):
        pair.see(record("web", restarts=restarts))
    pair.passes = lambda _: True
    heartbeat, repeat, following = (pair.step() for _ in range(3))
    assert "records" not in heartbeat
    assert "records" in repeat and "latest" not in repeat
    assert "latest" in following


@pytest.mark.parametrize("encoding", ["packed", "json"])
def test_reports_shrink_until_the_broker_lets_them_through(pair, encoding):
    pair.restart(encoding=encoding)
    pair.see(*(record(f"pod-{number}", labels={"noise": secrets.token_hex(200)}) for number in range(500)))
    pair.passes = lambda payload: len(payload) <= 8 * KIB
    pair.settle()
    assert pair.rows("SELECT count(*) FROM pods") == pair.rows("SELECT count(*) FROM history") == [(500,)]


def test_at_the_outbox_limit_the_oldest_history_goes_and_is_counted(pair):
    pair.see(record("quiet"), record("gone"))
    pair.settle()
    pair.restart(limit=20 * KIB)
    for restarts in range(500):
        pair.see(record("quiet", waiting="Error"), record("busy", restarts=restarts))
        assert pair.outbox.counters.change_bytes <= 20 * KIB
    pair.settle()
    assert pair.rows("SELECT name, status, restarts FROM pods ORDER BY 1") == [
        ("busy", "Running", 499),
        ("quiet", "Error", 0),
    ]
    assert pair.rows("SELECT name FROM history WHERE removed") == [("gone",)]
    kept = [count for (count,) in pair.rows("SELECT restarts FROM history WHERE name = 'busy' ORDER BY id")]
    [(dropped,)] = pair.rows("SELECT history_dropped FROM nodes")
    assert dropped > 400
    assert kept == list(range(dropped, 500))


def test_endless_short_lived_pods_stay_under_the_limit_and_leave_no_stale_row(pair):
    pair.see(record("first"))
    pair.settle()
    pair.restart(limit=8 * KIB)
    for number in range(400):
        pair.see(record(f"job-{number}"))
    assert pair.outbox.counters.change_bytes <= 8 * KIB
    pair.settle()
    assert pair.rows("SELECT name FROM pods") == [("job-399",)]


def test_the_file_shrinks_once_the_backlog_is_delivered(pair, tmp_path):
    for restarts in range(60):
        pair.see(*(record(f"pod-{number}", restarts=restarts) for number in range(100)))
    full = sum(size for size, _ in _files(tmp_path).values())
    pair.settle()
    assert sum(size for size, _ in _files(tmp_path).values()) < full / 10


def test_while_the_disk_refuses_memory_is_bounded_and_the_end_is_right(pair):
    pair.see(record("gone"), record("busy"))
    pair.settle()
    pair.disk.execute("PRAGMA query_only = true")
    changes = 3 * MOST_UNWRITTEN
    for restarts in range(1, changes + 1):
        pair.see(record("busy", restarts=restarts))
    assert "Free some disk space" in pair.outbox.disk_error
    pair.disk.execute("PRAGMA query_only = false")
    pair.recorder.write()
    assert pair.outbox.counters.held <= MOST_UNWRITTEN + 1
    pair.settle()
    assert pair.rows("SELECT name, restarts FROM pods") == [("busy", changes)]
    assert pair.rows("SELECT count(*) + (SELECT history_dropped FROM nodes) FROM history") == [(changes + 3,)]


def test_a_wiped_edge_adds_history_only_for_what_changed(pair):
    pair.see(record("till"), record("scale"))
    pair.settle()
    pair.disk.executescript("DELETE FROM outbox; DELETE FROM pods; DELETE FROM ledger")
    pair.restart()
    pair.see(record("till"), record("scale", restarts=1))
    pair.settle()
    history = pair.rows("SELECT name, restarts FROM history ORDER BY id")
    assert history == [("till", 0), ("scale", 0), ("scale", 1)]
