import time

import pytest

from podcourier.cloud.ingest.nodes.queries import enroll_nodes, forget_node
from podcourier.cloud.ingest.receiving.listening_window import ListeningWindow
from podcourier.cloud.ingest.transaction import Ingest
from tests.support.samples.sites import FakeSite, record, rows


@pytest.fixture
def site(database):
    return FakeSite(database, "shop", heartbeat=30)


def _states(database):
    return [state for (state,) in rows(database, "SELECT state FROM node_history ORDER BY since")]


def _expire(database, now, listening_since=0):
    Ingest(database).expire(listening_since, now, now)
    return rows(database, "SELECT state FROM nodes")[0][0]


def _take_over(site, stream, replaces, conn, now):
    return site.send({"stream": stream, "after": 0, "replaces": replaces, "conn": conn, "live": True}, now)


def test_a_node_is_offline_after_three_heartbeats_missed_while_we_listened(database, site):
    site.report(record("web"), now=1000)
    assert _expire(database, 1089) == "online"
    assert _expire(database, 5000, listening_since=4920) == "online"
    assert _expire(database, 5011, listening_since=4920) == "offline"
    site.report(now=6000)
    assert _states(database) == ["online", "offline", "online"]
    assert rows(database, "SELECT count(*) FROM node_history WHERE until IS NULL") == [(1,)]


def test_a_silent_node_goes_offline_on_time_after_the_clouds_clock_is_set_back(database, site):
    site.report(record("web"), now=10_000)
    assert _expire(database, 2000, listening_since=2000) == "online"
    assert _expire(database, 2089, listening_since=2000) == "online"
    assert _expire(database, 2091, listening_since=2000) == "offline"


def test_only_the_last_connection_can_say_bye(database, site):
    site.report(now=1)
    assert site.send({"stream": "s1", "after": 0, "conn": "older", "bye": True}, now=2) is None
    assert _states(database) == ["online"]
    site.send({"stream": "any", "after": 99, "conn": "c1", "bye": True}, now=3)
    assert _states(database) == ["online", "offline"]


@pytest.mark.parametrize(
    ("ago", "info", "is_stale"), [(0, {}, False), (91, {}, True), (0, {"source_error": "no socket"}, True)]
)
def test_stale_needs_no_running_cloud(database, site, ago, info, is_stale):
    site.report(record("web"), now=time.time() - ago, **info)
    assert rows(database, "SELECT node_state, stale FROM pods") == [("online", is_stale)]
    assert rows(database, "SELECT stale FROM containers") == [(is_stale,)]


def test_the_third_switch_in_ten_minutes_is_refused_until_the_conflict_has_been_over_for_ten(database, site):
    site.report(now=0)
    assert _take_over(site, "b1", "s1", "b", 1)["stream"] == "b1"
    assert _take_over(site, "a2", "b1", "a", 2)["stream"] == "a2"
    refusal = _take_over(site, "b2", "a2", "b", 3)
    assert (refusal["stream"], refusal["error"][:8]) == ("a2", "conflict")
    assert "error" not in _take_over(site, "a3", "a2", "a", 590)
    assert _expire(database, 602) == "conflict"
    assert _expire(database, 604) == "online"


def test_a_probe_is_answered_and_starts_no_node_and_no_conflict(database, site):
    probe = {"stream": "doctor", "after": 0, "conn": "doctor", "probe": True}
    assert site.send(probe, now=999)["seq"] == 0
    assert rows(database, "SELECT * FROM nodes") == []
    site.report(now=1000)
    _take_over(site, "s2", "s1", "c2", 1001)
    _take_over(site, "s3", "s2", "c3", 1002)
    assert site.send(probe, now=1003) == {"stream": "s3", "seq": 0, "conn": "doctor", "n": None}
    assert rows(database, "SELECT state FROM nodes") == [("online",)]


def test_an_offline_holder_is_replaced_and_that_ends_the_conflict(database, site):
    site.report(now=0)
    for step, (stream, replaces, conn) in enumerate(
        [("b1", "s1", "b"), ("a2", "b1", "a"), ("b2", "a2", "b")], 1
    ):
        _take_over(site, stream, replaces, conn, step)
    site.send({"stream": "a2", "after": 0, "conn": "a", "bye": True}, now=4)
    assert _take_over(site, "b2", "a2", "b", 5) == {"stream": "b2", "seq": 0, "conn": "b", "n": None}
    assert _states(database)[-2:] == ["conflict", "online"]


def test_dropped_changes_add_up_across_a_wiped_edge(database, site):
    site.report(dropped=5)
    site.report(dropped=5)
    site.send({"stream": "s2", "after": 0, "replaces": "s1", "node": {"dropped": 2}})
    assert rows(database, "SELECT history_dropped FROM nodes") == [(7,)]


def test_an_enrolled_node_is_unseen_and_a_forgotten_one_leaves_its_history(database, site):
    enroll_nodes(database, ["shop"])
    site.report(record("web"), now=time.time() + 1)
    enroll_nodes(database, ["shop"])
    assert _states(database) == ["unseen", "online"]
    assert (forget_node(database, "shop"), forget_node(database, "shop")) == (True, False)
    assert rows(database, "SELECT node FROM nodes UNION SELECT node FROM pods") == []
    assert rows(database, "SELECT removed FROM history ORDER BY id") == [(False,), (True,)]


def test_the_listening_window_ends_at_the_barrier_and_restarts_after_a_stall_or_a_clock_jump():
    window = ListeningWindow(wall=100, monotonic=0)
    window.confirm(barrier_sent_at=104, wall=105)
    assert (window.since, window.through) == (100, 104)
    window.confirm(barrier_sent_at=105, wall=160)
    assert window.since == 160
    window.check_clock(wall=3761, monotonic=61)
    assert window.since == 3761
