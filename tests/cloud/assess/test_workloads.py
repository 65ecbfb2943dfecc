"""The present: which pods are done, and each workload's health."""

import pytest

from tests.cloud.assess.shop import START, UNIT, Shop, exited, removed, up

TILL = "ReplicaSet/till-5d8f7c9b64"
EXPECT_TILL = "expect: [{workload: till}]"


@pytest.fixture
def shop(sqlite_database):
    return Shop(sqlite_database)


def test_a_workload_has_its_pods_health_cause_and_images(database):
    shop = Shop(database)
    shop.live(up("till-a", 10, owner=TILL), up("till-b", 20, owner=TILL, image="shop/till:2", ready=False))
    columns = ("health", "since", "pods", "up_pods", "expected", "images")
    assert shop.workloads(*columns) == {"till": ("degraded", 20, 2, 1, 0, ["shop/till:1", "shop/till:2"])}
    assert "app" in shop.workloads("cause")["till"][0]
    assert shop.health() == "degraded"

    shop.live(up("till-b", 30, owner=TILL), removed("till-a", 40))
    assert shop.workloads("health", "since", "cause", "pods") == {"till": ("up", 30, None, 1)}
    assert shop.health() == "healthy"


def test_a_failed_run_is_done_once_there_is_a_newer_one_and_stays_done(database):
    shop = Shop(database)
    shop.live(exited("sync-1", 10, 1, owner="Job/sync-29000001"))
    assert (shop.workloads(), shop.pods()) == ({"sync": "down"}, {"sync-1": "down"})
    shop.live(exited("sync-2", 70, 0, owner="Job/sync-29000002", created=60))
    assert (shop.workloads(), shop.pods()) == ({"sync": "done"}, {"sync-1": "done", "sync-2": "done"})
    shop.live(removed("sync-2", 80))
    assert (shop.workloads("health", "images"), shop.pods()) == ({"sync": ("done", [])}, {"sync-1": "done"})
    shop.live(removed("sync-1", 90))
    assert shop.workloads() == {}


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_in_which_pods_are_listed_does_not_decide_which_is_newer(shop, order):
    pods = [up("till-old", 100, owner=TILL), exited("till-new", 100, 1, owner=TILL, created=50)]
    shop.live(*pods[::order])
    assert shop.pods() == {"till-old": "up", "till-new": "down"}


def test_a_pod_with_no_controller_is_not_done_for_a_newer_one(shop):
    compose = {"labels": {"com.docker.compose.service": "till"}}
    shop.live(exited("pos-till-1", 10, 1, **compose), up("pos-till-2", 20, created=15, **compose))
    assert shop.workloads() == {"till": "degraded"}


def test_a_pod_that_is_being_deleted_is_done_while_another_is_up(shop):
    shop.live(up("till-a", 10, owner=TILL), up("till-b", 10, owner=TILL, created=5))
    shop.live(up("till-b", 20, owner=TILL, created=5, deleting=True, ready=False))
    assert (shop.workloads(), shop.pods()) == ({"till": "up"}, {"till-a": "up", "till-b": "done"})
    shop.live(up("till-a", 30, owner=TILL, deleting=True, ready=False))
    assert shop.pods() == {"till-a": "done", "till-b": "done"}


def test_a_done_pod_that_is_started_again_counts_again(shop):
    shop.live(exited("till-a", 10, 1, owner=TILL), up("till-b", 20, owner=TILL, created=15))
    shop.live(up("till-a", 30, started=30, owner=TILL, ready=False))
    assert (shop.workloads(), shop.pods()["till-a"]) == ({"till": "degraded"}, "down")


def test_trouble_that_is_older_than_the_agent_counts_from_when_it_began(shop):
    shop.live(exited("till", 100, 1) | {"At": round((START + 5000) * 1000)})
    assert shop.workloads("health", "since") == {"till": ("down", 100)}
    assert shop.crashes() == [("till", 100, 1, 1)]


def test_a_one_off_never_counts(shop):
    labels = {"com.docker.compose.service": "till", "com.docker.compose.oneoff": "True"}
    shop.live(up("pos-till-run-0123456789ab", 10, labels=labels))
    assert (shop.workloads(), shop.stretches()) == ({}, [])


def test_a_pod_that_moves_to_another_workload_leaves_the_first(shop):
    shop.live(up("web", 10), up("web", 20, owner=TILL))
    assert shop.workloads() == {"till": "up"}
    assert shop.stretches() == [("up", 20, None), ("up", 10, 20)]


def test_an_expected_workload_is_missing_where_it_last_ran(database):
    shop = Shop(database, rules=EXPECT_TILL)
    shop.live(up("web", 10))
    assert shop.workloads("health", "namespace", "since", "expected")["till"] == ("missing", "default", 10, 1)
    shop.live(up("till", 20, namespace="pos"), removed("till", 30, namespace="pos"))
    assert shop.workloads("health", "namespace", "since")["till"] == ("missing", "pos", 30)
    assert shop.stretches("till", "namespace") == [
        ("missing", 10, 20, "default"),
        ("up", 20, 30, "pos"),
        ("missing", 30, None, "pos"),
    ]


def test_too_few_pods_are_degraded_and_only_done_pods_are_down(shop):
    shop.rules = "expect: [{workload: till, min: 2}, {workload: migrate}]"
    shop.live(up("till-a", 10, owner=TILL), exited("migrate", 10, 0))
    assert shop.workloads("health", "cause") == {
        "till": ("degraded", "1 of 2 expected pods up"),
        "migrate": ("down", "0 of 1 expected pods up"),
    }


def test_any_workload_satisfies_a_pattern_and_the_last_is_missing(shop):
    shop.rules = 'expect: [{workload: "till-*"}]'
    shop.live(up("web", 5))
    assert shop.workloads() == {"web": "up", "till-*": "missing"}
    shop.live(up("till-1", 10), up("till-2", 10), removed("till-1", 20))
    assert shop.workloads() == {"web": "up", "till-2": "up"}
    shop.live(removed("till-2", 30))
    assert shop.workloads() == {"web": "up", "till-2": "missing"}


def test_rules_and_labels_take_effect_from_when_they_change(database):
    shop = Shop(database)
    shop.live(up("web", 10), exited("debug", 10, 1))
    shop.rules = 'expect: [{workload: till, nodes: "kind=shop"}]\nignore: [{workload: "deb*"}]'
    shop.assess(20)
    assert (shop.workloads(), shop.health(), shop.pods()["debug"]) == ({"web": "up"}, "healthy", "down")
    shop.label(kind="shop")
    shop.assess(30)
    assert shop.workloads() == {"web": "up", "till": "missing"}
    shop.rules = ""
    shop.assess(40)
    assert shop.workloads() == {"web": "up", "debug": "down"}
    assert shop.stretches("debug") == [("down", 10, 20), ("down", 40, None)]
    assert shop.stretches("till") == [("missing", 30, 40)]


def _meter_crashes(shop, at):
    details = {"uid": f"meter-{at}", "labels": UNIT, "created": at, "started": at}
    shop.live(up("systemd-meter", at, **details), exited("systemd-meter", at + 1, 7, **details))
    shop.live(removed("systemd-meter", at + 1, **details))


def test_a_unit_whose_container_crashed_and_vanished_is_down_until_it_runs(shop):
    for at in (10, 20):
        _meter_crashes(shop, at)
    assert shop.workloads("health", "since", "pods") == {"meter": ("down", 21, 0)}
    assert "code 7" in shop.workloads("cause")["meter"][0]
    assert shop.crashes() == [("meter", 11, 7, 1), ("meter", 21, 7, 1)]
    shop.live(up("systemd-meter", 30, labels=UNIT), removed("systemd-meter", 40))
    assert shop.workloads() == {}


def test_ignoring_a_vanished_unit_ends_it_for_good(shop):
    _meter_crashes(shop, 10)
    for at, shop.rules in (
        (20, "ignore: [{workload: meter}]"),
        (30, "expect: [{workload: 'm*', min: 1}]"),
        (40, ""),
    ):
        shop.assess(at)
    assert "meter" not in shop.workloads()
    assert shop.stretches("meter") == [("up", 10, 11), ("down", 11, 20)]


def test_the_present_follows_statuses_that_are_sent_ahead_of_history(database):
    shop = Shop(database)
    shop.live(up("till", 10), up("web", 10))
    report = {"stream": "s1", "after": shop.site.seq, "conn": "c1"}
    shop.site.send(report | {"latest": [exited("till", 50, 1), removed("web", 60)]}, START + 70)
    shop.assess(70)
    assert shop.workloads() == {"till": "down"}
