"""A large workload is judged from its tally and a few of its pods, with the same verdicts as from all of them."""

import random

import pytest

from podcourier.cloud.assess.judge import tally
from tests.cloud.assess.shop import Shop, exited, removed, time_of, up
from tests.support.samples.sites import rows

_REPLICAS = 24
_RULES = "expect: [{workload: web, min: 22}]"


def _details(number, namespace="default"):
    return {"owner": "StatefulSet/web", "policy": "Always", "created": number, "namespace": namespace}


def _story(seed, length):
    """Pods fail, finish, are deleted, and come with new images. Half of the changes are to the newest pods."""
    dice, numbers = random.Random(seed), list(range(_REPLICAS))
    for at in range(100, 100 + length * 10, 10):
        number = dice.choice(dice.choice([numbers, numbers[-2:]]))
        kind = dice.choice(["up", "up", "unready", "exited", "deleting", "removed", "new"])
        if kind == "new":
            numbers.append(number := at)
        name, details = f"web-{number}", _details(number) | {"image": f"web:{dice.randrange(12)}"}
        if kind == "removed":
            numbers.remove(number)
            yield removed(name, at, **details)
        elif kind == "exited":
            yield exited(name, at, dice.choice([0, 1, 143]), **details)
        else:
            yield up(name, at, ready=kind != "unready", deleting=kind == "deleting", **details)


def _verdicts(shop):
    present = shop.workloads("health", "since", "cause", "pods", "up_pods", "images")
    return present, shop.pods(), shop.stretches(None, "cause"), shop.crashes()


def _large_shop(database, node="shop", rules=""):
    shop = Shop(database, node, rules)
    shop.send(50, *(up(f"web-{number}", 50, **_details(number)) for number in range(_REPLICAS)))
    return shop


def _with_tally(database):
    return rows(database, "SELECT node FROM assessed_workloads WHERE tally_json IS NOT NULL")


def test_the_verdicts_are_those_from_reading_every_pod(database, monkeypatch):
    shops = {}
    for large in (_REPLICAS, 1000):
        monkeypatch.setattr(tally, "_LARGE", large)
        shops[large] = _large_shop(database, f"shop-{large}", _RULES)
        shops[large].assess(50)
    for record in _story(1, 30):
        for large, shop in shops.items():
            monkeypatch.setattr(tally, "_LARGE", large)
            shop.live(record)
        assert _verdicts(shops[_REPLICAS]) == _verdicts(shops[1000]), time_of(record)
        assert _with_tally(database) == [(f"shop-{_REPLICAS}",)]


def test_a_tally_and_a_full_read_break_a_tie_for_the_newest_pod_alike(database, monkeypatch):
    verdicts, new = [], _details(60) | {"image": "web:2"}
    for large in (_REPLICAS, 1000):
        monkeypatch.setattr(tally, "_LARGE", large)
        shop = _large_shop(database, f"shop-{large}")
        shop.assess(50)
        shop.send(60, *(up(f"web-{letter}", 60, **new) for letter in "abcde"))
        shop.assess(60)
        newest = new | {"created": 70}
        shop.live(up("web-z", 70, **newest), up("web-a", 190, ready=False, **new), up("web-a", 195, **new))
        shop.send(200, removed("web-z", 199, **newest), exited("web-3", 200, 143, **_details(3)))
        shop.assess(200)
        has_tally = (f"shop-{large}",) in _with_tally(database)
        assert has_tally == (large == _REPLICAS)
        verdicts.append(_verdicts(shop))
    assert verdicts[0] == verdicts[1]


@pytest.mark.parametrize(
    "ahead", [exited("web-3", 70, 1, **_details(3)), removed("web-3", 70, **_details(3))]
)
def test_a_pod_that_is_ahead_of_history_counts_as_it_is_now(sqlite_database, ahead):
    shop = _large_shop(sqlite_database)
    shop.assess(50)
    shop.site.send(
        {"stream": "s1", "after": shop.site.seq, "conn": "c1", "latest": [ahead]}, ahead["At"] / 1000
    )
    shop.assess(70)
    shop.live(exited("web-5", 80, 1, **_details(5)))
    assert shop.workloads("up_pods") == {"web": (_REPLICAS - 2,)}


def test_a_small_workload_of_the_same_name_keeps_all_of_its_pods(sqlite_database):
    shop = _large_shop(sqlite_database)
    shop.send(50, *(up(f"web-{number}", 50, **_details(number, "test")) for number in range(5)))
    shop.assess(50)
    shop.live(exited("web-5", 80, 1, **_details(5)))
    counts = rows(sqlite_database, "SELECT namespace, up_pods FROM workloads ORDER BY 1")
    assert counts == [("default", _REPLICAS - 1), ("test", 5)]
