"""The past: `workload_history` and `crashes`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podcourier.cloud.ingest.nodes.queries import forget_node
from tests.cloud.assess.shop import START, UNIT, Shop, exited, removed, time_of, up
from tests.support.samples.sites import DAY, HOUR

CLOSED = 'closed: [{time_zone: UTC, from: "01:00", to: "02:00"}]'
COMPOSE = {"labels": {"com.docker.compose.service": "till"}}


@pytest.fixture
def shop(sqlite_database):
    return Shop(sqlite_database)


def test_an_outage_is_unknown_while_it_lasts_and_then_filled_in(database):
    shop = Shop(database)
    shop.live(up("till", 10), up("web", 10))
    shop.falls_silent(100)
    assert shop.stretches("till") == shop.stretches("web") == [("up", 10, 100), ("unknown", 100, None)]

    shop.send(1000, exited("till", 200, 1), backlog=1)
    shop.assess(1000)
    assert shop.stretches("till") == [("up", 10, 200), ("unknown", 200, None)]
    assert shop.stretches("web") == [("up", 10, 100), ("unknown", 100, None)]

    shop.send(1001, up("till", 300, started=300))
    shop.assess(1001)
    assert shop.stretches("till") == [("up", 10, 200), ("down", 200, 300), ("up", 300, None)]
    assert shop.stretches("web") == [("up", 10, None)]
    assert shop.workloads("since") == {"till": (300,), "web": (10,)}
    assert shop.crashes() == [("till", 200, 1, 1)]


def test_a_site_that_is_only_overdue_is_unknown_until_its_next_heartbeat(shop):
    shop.site.heartbeat = 30
    shop.live(up("till", 10))
    shop.assess(200)
    assert shop.stretches() == [("unknown", 10, None)]
    shop.send(210)
    shop.assess(210)
    assert shop.stretches() == [("up", 10, None)]


@pytest.mark.parametrize("kind", ["power", "shutdown"])
def test_a_workload_is_down_from_the_last_sign_of_life_until_it_runs_again(database, kind):
    shop = Shop(database)
    shop.live(up("till", 10), up("unchanged", 10), up("slow", 10), exited("migrate", 10, 0))
    shop.falls_silent(100)
    shop.was_away(kind, 100, 500)
    again = up("till", 480, started=480, restarts=1, last_exit=(143, 0, 101))
    shop.send(900, again, exited("slow", 500, 255), up("slow", 600, started=600))
    shop.assess(900)
    for name, back_at in (("till", 480), ("unchanged", 500), ("slow", 600)):
        assert shop.stretches(name) == [("up", 10, 100), ("down", 100, back_at), ("up", back_at, None)]
    assert "the machine" in shop.stretches("till", "cause")[1][3]
    assert shop.stretches("migrate") == [("done", 10, None)]
    assert shop.crashes() == []


def test_the_restart_after_a_boot_is_no_crash_though_the_runtime_starts_after_the_agent(shop):
    shop.live(up("till", 10), up("web", 10))
    shop.was_away("power", 100, 200)
    shop.live(up("till", 255, started=255, restarts=1), exited("web", 260, 1))
    shop.live(up("till", 300, started=300, restarts=2))
    assert shop.crashes() == [("web", 260, 1, 1), ("till", 300, None, 1)]


def test_containers_that_were_stopped_just_before_a_shutdown_did_not_crash(database):
    shop = Shop(database)
    shop.live(up("till", 10), up("web", 10), exited("web", 190, 1), exited("till", 195, 143))
    shop.was_away("shutdown", 200, 500)
    shop.live(up("till", 500, started=500))
    assert shop.crashes() == [("web", 190, 1, 1)]


@pytest.mark.parametrize("arrived_live", range(5))
def test_a_kill_just_before_a_shutdown_counts_if_the_pod_was_up_again_first(database, arrived_live):
    shop = Shop(database)
    story = [up("till", 10), exited("till", 150, 137), up("till", 160, started=160)]
    story += [exited("till", 195, 143, started=160), up("till", 230, started=230)]
    shop.live(*story[:arrived_live])
    shop.was_away("shutdown", 200, 220)
    for record in story[arrived_live:]:
        shop.send(240, record)
        if arrived_live:
            shop.assess(240)
    shop.assess(240)
    assert shop.crashes() == [("till", 150, 137, 1)]


def test_a_stretch_has_the_first_cause_that_says_more_than_that_a_pod_is_starting(shop):
    created = up("till", 10, ready=False)
    created["Status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": "ContainerCreating"}}
    for record, cause in (
        (created, "waits (ContainerCreating)"),
        (up("till", 20, started=20, ready=False), "runs and is not ready"),
        (exited("till", 30, 7, started=20), "exited with code 7 (Error)"),
        (up("till", 40, started=40, ready=False), "exited with code 7 (Error)"),
        (exited("till", 50, 8, started=40), "exited with code 7 (Error)"),
    ):
        shop.live(record)
        assert shop.stretches("till", "cause") == [("down", 10, None, f"container app {cause}")]


def test_a_crash_that_the_agent_missed_was_down_until_the_restart(shop):
    shop.live(up("till", 10))
    shop.falls_silent(100)
    shop.was_away("agent", 100, 500)
    shop.send(500, up("till", 300, started=300, restarts=1, last_exit=(1, 0, 200)))
    shop.assess(500)
    assert shop.stretches() == [("up", 10, 200), ("down", 200, 300), ("up", 300, None)]
    assert shop.crashes() == [("till", 200, 1, 1)]


@pytest.mark.parametrize("judged_meanwhile", [True, False])
def test_a_failing_source_is_unknown_for_good(shop, judged_meanwhile):
    shop.live(up("till", 10))
    shop.send(100, source_error="Docker does not answer")
    if judged_meanwhile:
        shop.assess(150)
        assert shop.stretches() == [("up", 10, 100), ("unknown", 100, None)]
    shop.send(200)
    shop.assess(300)
    assert shop.stretches() == [("up", 10, 100), ("unknown", 100, 200), ("up", 200, None)]


def test_dropped_history_is_unknown_even_where_it_was_judged_before(shop):
    shop.live(up("till", 10), up("web", 10))
    shop.falls_silent(100)
    shop.send(1000, exited("till", 200, 1), backlog=1)
    shop.assess(1000)
    shop.send(1001, up("till", 300, started=300), dropped=5)
    shop.assess(1001)
    filled = [("up", 10, 100), ("unknown", 100, 1001), ("up", 1001, None)]
    assert shop.stretches("till") == shop.stretches("web") == filled


def test_history_takes_up_the_present_when_it_has_lost_a_pods_last_change(shop):
    shop.live(up("till", 10), up("web", 10))
    ahead = {
        "latest": [exited("till", 50, 1), removed("web", 60)],
        "node": {"dropped": 2, "heartbeat": 86_400},
    }
    shop.site.send({"stream": "s1", "after": shop.site.seq, "conn": "c1"} | ahead, START + 70)
    shop.assess(70)
    assert shop.stretches("till") == [("unknown", 10, 70), ("down", 70, None)]
    assert shop.stretches("web") == [("unknown", 10, 70)]


@pytest.mark.parametrize(("daily", "healths"), [(True, ["up"]), (False, ["up", "unknown", "up"])])
def test_a_new_stream_leaves_a_gap_unless_it_is_the_daily_one(shop, daily, healths):
    shop.live(up("till", 10))
    shop.send(100)
    report = {
        "stream": "s2",
        "after": 0,
        "replaces": "s1",
        "conn": "c1",
        "live": True,
        "node": {"daily": daily},
    }
    shop.site.send(report | {"records": [up("till", 10) | {"Restated": True}]}, START + 200)
    shop.assess(200)
    assert [health for health, *_ in shop.stretches()] == healths


def test_an_emptied_store_knows_nothing_of_the_time_before(shop):
    shop.rules = "expect: [{workload: till}]"
    shop.send(500, *(each | {"Restated": True} for each in (up("web", 10), up("till", 300))))
    shop.assess(500)
    assert shop.stretches("till") == [("unknown", 10, 500), ("up", 500, None)]


def test_the_time_over_the_history_budget_is_unknown(shop):
    shop.live(up("till", 10))
    with shop.database.writing() as connection:
        connection.exec_driver_sql("UPDATE node_rows SET budget_used = 1000000000")
    shop.live(up("till", 100, ready=False), exited("till", 200, 1))
    assert (shop.workloads(), shop.stretches()) == (
        {"till": "down"},
        [("up", 10, 100), ("unknown", 100, None)],
    )
    shop.send(DAY + 20)
    shop.assess(DAY + 20)
    assert shop.stretches() == [("up", 10, 100), ("unknown", 100, DAY + 20), ("down", DAY + 20, None)]


def test_closed_hours_split_a_stretch_as_they_pass_and_leave_since_alone(database):
    shop = Shop(database, rules=CLOSED)
    shop.live(up("till", 10))
    shop.assess(HOUR + 1)
    assert shop.stretches("till", "planned") == [("up", 10, HOUR, False), ("up", HOUR, None, True)]
    shop.assess(2 * HOUR + 1)
    assert shop.workloads("since") == {"till": (10,)}

    shop.send(2 * HOUR + 2, exited("till", 2 * HOUR - 1, 1))  # It arrives after the edge that it precedes.
    shop.assess(2 * HOUR + 2)
    assert shop.stretches("till", "planned") == [
        ("up", 10, HOUR, False),
        ("up", HOUR, 2 * HOUR - 1, True),
        ("down", 2 * HOUR - 1, 2 * HOUR, True),
        ("down", 2 * HOUR, None, False),
    ]


def test_a_backlog_is_judged_by_the_rules_of_its_own_time(shop):
    shop.live(up("till", 10))
    shop.falls_silent(100)
    shop.rules = "expect: [{workload: till}]"
    shop.assess(500)
    shop.send(1000, removed("till", 200))
    shop.assess(1000)
    assert shop.stretches() == [("up", 10, 200), ("missing", 500, None)]


def test_a_recreate_leaves_only_its_true_pause_and_no_crash(database):
    shop = Shop(database, rules="expect: [{workload: till}]")
    new = {"uid": "new", "created": 100, "image": "shop/till:2", **COMPOSE}
    shop.live(up("pos-till-1", 10, **COMPOSE), exited("pos-till-1", 100, 143, **COMPOSE))
    shop.live(removed("pos-till-1", 101), up("pos-till-1", 101, started=101, **new))
    assert shop.stretches() == [("up", 10, 100), ("down", 100, 101), ("up", 101, None)]
    assert shop.crashes() == []


def test_a_kill_counts_unless_a_pod_with_another_image_takes_over(shop):
    for at, name, image in ((100, "killed", "shop/till:1"), (200, "rolled", "shop/till:2")):
        owner = f"DaemonSet/{name}"
        shop.live(up(f"{name}-a", at, owner=owner), exited(f"{name}-a", at + 10, 137, owner=owner))
        shop.live(up(f"{name}-b", at + 12, owner=owner, created=at + 12, image=image))
    assert shop.crashes() == [("killed", 110, 137, 1)]


@pytest.mark.parametrize(
    ("from_cri", "code", "removed_at", "stands"),
    [(True, 137, 109, False), (True, 137, 111, True), (True, 3, 109, True), (False, 137, 109, True)],
)
def test_a_deleted_pod_that_the_cri_lists_until_a_garbage_collection_did_not_crash(
    shop, from_cri, code, removed_at, stands
):
    ended = exited("till", 20, code)
    sandbox = {"type": "PodReadyToStartContainers", "status": "False"}
    ended["Status"]["conditions"].append(sandbox if from_cri else sandbox | {"lastProbeTime": None})
    shop.live(up("till", 10), ended, removed("till", removed_at))
    assert shop.crashes() == [("till", 20, code, 1)] * stands


def test_a_kill_that_a_restart_followed_stands_when_the_pod_is_then_stopped(shop):
    shop.live(up("till", 10), exited("till", 20, 137), up("till", 22, started=22))
    shop.live(exited("till", 30, 143, started=22), removed("till", 31))
    assert shop.crashes() == [("till", 20, 137, 1)]


def test_a_pod_that_is_listed_again_does_not_crash_again(database):
    shop = Shop(database)
    crashed = exited("till", 10, 1)
    shop.live(crashed, removed("till", 20), crashed | {"At": round((START + 30) * 1000)})
    assert shop.crashes() == [("till", 10, 1, 1)]


def test_a_forgotten_site_keeps_its_past_and_is_not_judged_twice_if_it_returns(database):
    shop = Shop(database, rules="expect: [{workload: till}]")
    shop.live(up("till", 10), exited("till", 20, 1))
    shop.falls_silent(100)
    forget_node(database, "shop")
    shop.assess(2 * 86_400 + 5)
    *past, (health, since, until) = shop.stretches()
    assert (past, health, since) == ([("up", 10, 20), ("down", 20, 100)], "unknown", 100)
    assert until is not None

    back = Shop(database, rules=shop.rules)
    back.live(up("till", 2 * 86_400 + 10))
    assert back.stretches() == [*past, (health, since, until), ("up", 2 * 86_400 + 10, None)]
    assert (back.workloads(), back.crashes()) == ({"till": "up"}, [("till", 20, 1, 1)])


def test_a_change_after_the_clouds_clock_was_set_back_is_not_lost_in_the_future(shop):
    shop.live(up("till", 10), exited("till", 5000, 1))
    shop.live(up("till", 100, started=100), exited("till", 200, 2, started=100))
    assert shop.stretches() == [("up", 10, 200), ("down", 200, None)]


_PODS = [
    {"name": "till-a", "owner": "DaemonSet/till"},
    {"name": "till-b", "owner": "DaemonSet/till", "created": 5, "image": "shop/till:2"},
    {"name": "till", "namespace": "pos"},
    {"name": "systemd-meter", "labels": UNIT},
    {"name": "cam-1"},
    {"name": "cam-2"},
]
_STATES = [
    up,
    removed,
    lambda **pod: up(deleting=True, ready=False, **pod),
    *(lambda code=code, **pod: exited(code=code, started=pod["at"] - 1, **pod) for code in (0, 1, 137)),
]
_PAUSES = st.sampled_from([0, 1, 40, HOUR])
_STORIES = st.lists(
    st.tuples(_PAUSES, st.sampled_from(_PODS), st.sampled_from(_STATES)), min_size=4, max_size=20
)


@pytest.mark.slow
def test_the_result_is_the_same_live_and_as_a_backlog_in_steps_of_any_size(sqlite_database):
    rules = f'expect: [{{workload: till, min: 2}}, {{workload: "cam-*"}}]\n{CLOSED}'
    names = (f"shop-{number}" for number in range(10_000))

    @settings(max_examples=15)
    @given(_STORIES, st.sampled_from([1, 3, 1000]))
    def check(story, rows_per_step):
        at, records = 20, []
        for pause, pod, state in story:
            records.append(state(at=(at := at + pause), **pod))
        live = Shop(sqlite_database, next(names), rules)
        late = Shop(sqlite_database, next(names), rules, rows_per_step=rows_per_step)
        for shop in (live, late):
            shop.live(up("web", 10))
        late.falls_silent(10)
        live.live(*records)
        late.send(time_of(records[-1]) + 100, *records)
        late.assess(time_of(records[-1]) + 100)

        columns = ("namespace", "workload", "cause", "planned")
        assert late.stretches(None, *columns) == live.stretches(None, *columns)
        assert (late.crashes(), late.pods()) == (live.crashes(), live.pods())
        assert late.workloads("health", "since") == live.workloads("health", "since")
        is_open = {row[4]: row[0] for row in live.stretches(None, *columns) if row[2] is None}
        assert is_open.keys() == live.workloads().keys()
        with sqlite_database.writing() as connection:
            for table in ("node_rows", "assessed_nodes"):  # Later examples would judge these sites again.
                connection.exec_driver_sql(f"DELETE FROM {table}")

    check()
