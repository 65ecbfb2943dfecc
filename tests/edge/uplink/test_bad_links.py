"""Slow links, resets and long backlogs, on the test's clock."""

import random
from itertools import count, pairwise, product

import pytest

from podcourier.edge.uplink.delivery import DAY_S, DeliveryState
from podcourier_schemas import decode
from podcourier_schemas.limits import KIB
from tests.support.samples.sites import record


def _with_noise(name, **details):
    return record(name, labels={"noise": random.Random(name).randbytes(600).hex()}, **details)


def _job(number, phase):
    job = _with_noise(f"job-{number}")
    job["Status"]["phase"], job["Pod"]["spec"]["restartPolicy"] = phase, "Never"
    return job


class SlowLink:
    """Carries 2 kB a second, and is reset every `period` seconds. Counts the bytes that arrive."""

    def __init__(self, pair, period):
        self._pair, self._period, self.sizes = pair, period, []
        pair.passes = self._carry

    def _carry(self, payload):
        pair = self._pair
        reset_at = (pair.now // self._period + 1) * self._period
        pair.now += 0.2 + len(payload) / 2000
        if pair.now < reset_at:
            self.sizes.append(len(payload))
            return True
        pair.now = reset_at + 1
        pair.delivery.disconnected()
        pair.delivery.connected(str(reset_at), pair.now)
        return False


def test_a_slow_link_that_is_reset_is_kept_busy_and_is_not_stuck(pair):
    pair.see(*(_with_noise(f"pod-{number}") for number in range(400)))
    link = SlowLink(pair, period=20)
    while pair.now < 100:
        pair.step()
        assert pair.delivery.stuck_error is None
    assert sum(link.sizes) > 0.7 * 2000 * 100
    assert pair.rows("SELECT health FROM nodes") == [("healthy",)]


def test_no_heartbeat_waits_long_behind_a_report_on_a_slow_link(pair):
    pair.see(*(_with_noise(f"pod-{number}") for number in range(150)))
    link = SlowLink(pair, period=DAY_S)
    pair.run(40)
    assert max(link.sizes) / 2000 < 10


def test_one_loss_of_a_size_that_has_passed_shrinks_nothing(pair):
    pair.restart(max_report=8 * KIB)
    pair.see(*(_with_noise(f"pod-{number}") for number in range(160)))
    fates = iter([True] * 9 + [False])
    pair.passes = lambda _: next(fates, True)
    pair.settle()
    assert min(len(payload) for payload in pair.reports[11:-1]) > 6 * KIB


def test_reports_grow_quickly_on_a_fast_link(pair):
    pair.see(*(_with_noise(f"pod-{number}") for number in range(350)))
    for _ in range(4):
        pair.step()
    assert len(pair.reports[3]) > 64 * KIB


@pytest.mark.parametrize(
    ("jobs", "change"),
    [*product(["Succeeded", "removed", "seen only finished"], ["crash", "removal"]), ("Failed", "crash")],
)
def test_a_live_pods_change_goes_ahead_of_finished_jobs(pair, jobs, change):
    pair.see(record("till"))
    pair.settle()
    phase = "Failed" if jobs == "Failed" else "Succeeded"
    numbers = range(350 if jobs == "removed" else 40)  # They fill more than a report's `latest`.
    kept = [] if jobs == "removed" else [_job(number, phase) for number in numbers]
    if jobs != "seen only finished":
        pair.see(record("till"), *(_job(number, "Running") for number in numbers))
    pair.see(record("till"), *kept)
    pair.see(*kept, *([record("till", waiting="CrashLoopBackOff")] if change == "crash" else []))

    pair.step()
    expected = [("CrashLoopBackOff",)] if change == "crash" else []
    assert pair.rows("SELECT status FROM pods WHERE name = 'till'") == expected
    assert len(pair.reports[-1]) <= 16 * KIB
    pair.settle()
    assert pair.rows("SELECT count(*) FROM pods") == [(len(kept) + len(expected),)]


def test_an_earlier_backlog_does_not_keep_a_crash_from_going_ahead(pair):
    pair.restart(max_report=4 * KIB)
    pods = [_with_noise(f"pod-{number}") for number in range(40)]
    pair.see(record("till"), *pods)
    pair.settle()
    pods += [_job(number, "Succeeded") for number in range(40)]
    pair.see(record("till"), *pods)
    pair.see(record("till", waiting="CrashLoopBackOff"), *pods)
    assert [each["Name"] for each in pair.step().get("latest", [])] == ["till"]


def test_a_first_listing_is_not_sent_twice(pair):
    pair.see(*(_with_noise(f"pod-{number}") for number in range(150)))
    pair.settle()
    assert not [report for report in map(decode, pair.reports) if "latest" in report]


def test_each_daily_restatement_comes_after_another_time(pair):
    pair.restart(heartbeat=900)
    pair.settle()
    ids = (f"{number:012x}" for number in count())
    pair.outbox._new_stream_id, started = lambda: next(ids), []
    while len(started) < 4:
        stream = pair.outbox.counters.stream
        pair.now += 20 * 3600
        while pair.step()["stream"] == stream:
            pass
        started.append(pair.now / 3600)
        pair.settle()
    hours = [later - earlier for earlier, later in pairwise(started)]
    assert 21.6 <= min(hours) < max(hours) - 0.5 and max(hours) <= 24.25


def test_the_edge_backs_off_from_new_streams_that_it_starts_itself(pair):
    pair.settle()
    waits = []
    for _ in range(5):
        pair.outbox.counters.must_restate, started = True, pair.now
        pair.step()
        waits.append(pair.now - started)
        assert pair.delivery.state is DeliveryState.IDLE
    assert waits[:2] == [0, 0] and 0 < waits[2] < waits[4]
