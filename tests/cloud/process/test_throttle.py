import time

from podcourier.cloud.process.stats import Vitals
from podcourier.cloud.process.throttle import naps_after


def test_a_follower_does_not_rest_while_ingest_is_idle():
    assert list(naps_after(1.0, Vitals())) == []


def test_a_rest_ends_once_ingest_has_caught_up():
    vitals = Vitals(waiting_reports=100)
    naps = naps_after(1.0, vitals)
    assert next(naps) > 0
    vitals.waiting_reports = 0
    assert list(naps) == []


def test_a_follower_gets_its_turn_even_if_ingest_never_catches_up(monkeypatch):
    slept = 0.0
    monkeypatch.setattr(time, "monotonic", lambda: slept)
    for nap in naps_after(60.0, Vitals(waiting_reports=10_000)):
        slept += nap
        assert slept < 5
    assert slept > 1
