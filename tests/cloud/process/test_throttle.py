import threading
import time

from podcourier.cloud.ingest.nodes.history_budget import HistoryBudget
from podcourier.cloud.ingest.receiving.consumer import Consumer
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.store.changes import Changes
from podcourier.link.broker import Broker
from podcourier_schemas import encode
from tests.support.network.ports import free_port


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


def test_nothing_is_throttled_once_the_reports_of_a_lost_broker_are_stored(sqlite_database):
    stats, stop, broker = (
        Stats(waiting_reports=1),
        threading.Event(),
        Broker.parse(f"mqtt://127.0.0.1:{free_port()}"),
    )
    consumer = Consumer(broker, sqlite_database, None, Changes(), stats, HistoryBudget().bytes_a_day)
    consumer._receive(broker.topics.up("shop").encode(), encode({"stream": "s", "after": 0}), retained=False)
    stop.wait = lambda _: stop.set()  # It stops where it would wait to connect again.
    consumer.run(stop)
    assert stats.reports == 1
    assert not any(pauses_after(1.0, stats))
