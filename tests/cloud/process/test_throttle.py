import time

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.throttle import pauses_after


def test_a_job_does_not_pause_while_ingest_is_idle():
    assert list(pauses_after(1.0, Stats())) == []


def test_a_pause_ends_once_ingest_has_caught_up():
    stats = Stats(waiting_reports=100)
    pauses = pauses_after(1.0, stats)
    assert next(pauses) > 0
    stats.waiting_reports = 0
    assert list(pauses) == []


def test_a_job_continues_even_if_ingest_never_catches_up(monkeypatch):
    slept = 0.0
    monkeypatch.setattr(time, "monotonic", lambda: slept)
    for pause in pauses_after(60.0, Stats(waiting_reports=10_000)):
        slept += pause
        assert slept < 5
    assert slept > 1
