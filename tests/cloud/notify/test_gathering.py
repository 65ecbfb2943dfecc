import math
import random

import pytest

from podcourier.cloud.notify.timing.gathering import Gathering, Waiting


def silent(at):
    return Waiting("node-offline", "opened", None, at)


def back(at):
    return Waiting("node-offline", "ended", "return", at)


def down(at):
    return Waiting("workload-down", "opened", None, at)


def messages(items, alert_after=120, known_for=0):
    """When each message leaves, with what it holds. Each item is known to follow `known_for` before it comes."""
    coming, waiting, sent, now = sorted(items, key=lambda item: item.at), [], [], 0

    def more_will_follow(stream, at):
        return any(each.stream == stream and each.at - at < known_for for each in coming)

    gathering = Gathering(alert_after, more_will_follow)
    while coming or waiting:
        wait_s = gathering.wait_s(waiting, now) if waiting else math.inf
        if not wait_s:
            gathering.note_message(waiting)
            sent.append((now, waiting))
            waiting = []
        elif coming and coming[0].at < now + wait_s:
            waiting.append(coming.pop(0))
            now = waiting[-1].at
        else:
            now += wait_s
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
@pytest.mark.parametrize("sites", [10, 20, 400])
@pytest.mark.parametrize(("alert_after", "heartbeat"), [(2, 1), (2, 5), (120, 30), (120, 60)])
def test_a_regions_uplink_is_at_most_three_messages(alert_after, heartbeat, sites, make):
    known_for = alert_after if make is back else max(alert_after, 1.75 * heartbeat)
    for seed in range(2000 // sites):
        rng, spread = random.Random(seed), heartbeat * (1 + seed % 2 * 2)
        sent = messages([make(rng.uniform(0, spread)) for _ in range(sites)], alert_after, known_for)
        assert len(sent) <= 3 and sum(len(held) for _, held in sent) == sites


@pytest.mark.parametrize("make", [silent, back, down])
@pytest.mark.parametrize("apart", [10, 30, 100, 200])
def test_a_lone_incident_soon_after_others_waits_for_under_ten_seconds(make, apart):
    sent = messages([make(number * apart) for number in range(5)])
    assert len(sent) == 5 and all(at - item.at < 10 for at, [item] in sent)


def test_only_a_third_message_waits_for_sites_that_follow_and_only_for_three_minutes():
    sent = messages(map(silent, range(0, 400, 50)), known_for=120)
    assert [at for at, _ in sent] == [8, 58, 280, 359]


def test_a_clock_that_is_set_back_delays_nothing():
    assert Gathering(120, None).wait_s([down(5000)], now=1400) == 0
