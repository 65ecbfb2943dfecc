import random

import pytest

from podcourier.cloud.notify.gathering import Gathering, Waiting


def silent(at):
    return Waiting("node-offline", "opened", None, at)


def back(at):
    return Waiting("node-offline", "ended", "return", at)


def down(at):
    return Waiting("workload-down", "opened", None, at)


def messages(items, alert_after=120):
    """When each message leaves, with what it holds."""
    gathering, waiting, sent, now = Gathering(alert_after), [], [], 0
    for item in [*sorted(items, key=lambda item: item.at), None]:
        if waiting and (due := now + gathering.wait_s(waiting, now)) <= (item.at if item else due):
            gathering.note_message(waiting)
            sent.append((due, waiting))
            waiting = []
        if item:
            waiting, now = [*waiting, item], item.at
    return sent


@pytest.mark.parametrize(("alert_after", "waited"), [(0, 2), (2, 2), (5, 5), (120, 8), (3600, 8)])
def test_a_lone_incident_waits_no_longer_than_it_took_to_open(alert_after, waited):
    assert messages([down(100)], alert_after) == [(100 + waited, [down(100)])]


def test_a_workloads_end_soon_after_its_start_waits_no_longer():
    assert [at for at, _ in messages([down(0), down(5), down(10), down(15)], alert_after=2)] == [2, 7, 12, 17]


def test_what_comes_together_is_one_message_within_ten_seconds_of_the_last():
    items = [silent(0), down(3), back(7), down(12)]
    [(at, held)] = messages(items[:3])
    assert held == items[:3] and at <= 10
    assert all(at - held[-1].at < 10 for at, held in messages(items))


@pytest.mark.parametrize(("make", "limit"), [(down, 60), (silent, 180)])
def test_a_trickle_that_never_stops_is_still_told_within_a_bound(make, limit):
    sent = messages([make(at) for at in range(0, 3600, 3)])
    assert sent[0][0] == 30
    assert max(at - held[0].at for at, held in sent) == limit


def test_a_wave_of_sites_holds_back_no_other_trouble():
    broker = Waiting("cloud", "opened", None, 100)
    sent = messages([*map(silent, range(400)), broker, down(200)])
    assert [at for at, held in sent if broker in held or down(200) in held] == [108, 208]


@pytest.mark.parametrize("make", [silent, back])
@pytest.mark.parametrize("sites", [20, 100, 400])
@pytest.mark.parametrize(("alert_after", "heartbeat"), [(2, 1), (2, 5), (120, 30), (120, 60)])
def test_a_regions_uplink_is_at_most_three_messages(alert_after, heartbeat, sites, make):
    for seed in range(4):
        rng, spread = random.Random(seed), heartbeat * (1 + seed % 2 * 2)
        sent = messages([make(rng.uniform(0, spread)) for _ in range(sites)], alert_after)
        assert len(sent) <= 3 and sum(len(held) for _, held in sent) == sites


def test_sites_that_fail_minutes_apart_are_each_told_at_once():
    assert [at for at, _ in messages(map(silent, range(0, 500, 100)))] == [8, 108, 208, 308, 408]


def test_a_clock_that_is_set_back_delays_nothing():
    assert Gathering(120).wait_s([down(5000)], now=1400) == 0
