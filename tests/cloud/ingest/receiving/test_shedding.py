"""The real inbox and ingest. Decoding takes a fixed time on a clock that the test holds."""

import itertools
import zlib
from collections import Counter

import pytest

from podcourier.cloud.ingest.receiving.inbox import Inbox
from podcourier.cloud.ingest.receiving.shedding import WASTE_BURST_S, WASTE_SHARE, ShedLog
from podcourier.cloud.ingest.transaction import Ingest
from podcourier_schemas import encode
from tests.support.samples.sites import FakeSite, record, rows

DECODING_S = 0.2


def report(after=0, count=0, **keys):
    records = [record("till", restarts=after + number) for number in range(count)]
    return encode({"stream": "s", "after": after, "records": records} | keys)


class Consumer:
    def __init__(self, database, decoding_s=DECODING_S):
        self.inbox, self.ingest = Inbox(itertools.count(step=decoding_s).__next__), Ingest(database)
        self.handled = Counter()

    def send(self, node, *payloads, now=0):
        for payload in payloads:
            self.inbox.add(node, payload, now)
        self.inbox.resume(now)
        while self.inbox:
            batch = self.inbox.take_batch()
            self.inbox.settle(self.ingest.store(batch, now), now)
            self.handled.update(message.node for message in batch)


NOISE = {
    "heartbeats": report(),
    "probes": report(probe=True),
    "byes": report(bye=True),
    "junk": b"junk",
    "a bomb": zlib.compress(bytes(17 * 2**20)),
    "a repeated report": report(count=3),
    "a report after a gap": report(after=9, count=3),
    "a probe with records": report(count=3, probe=True),
}


@pytest.mark.parametrize("kind", NOISE)
def test_noise_is_shed_before_it_is_decoded(sqlite_database, kind):
    consumer = Consumer(sqlite_database)
    for second in range(20):
        consumer.send("noisy", *[NOISE[kind]] * 100, now=second)
        consumer.send("quiet", report(second, 1), now=second)
        assert consumer.handled["quiet"] == second + 1
    assert consumer.handled["noisy"] <= (WASTE_BURST_S + 20 * WASTE_SHARE) / DECODING_S + 2
    assert consumer.inbox.shed == {"noisy": 2000 - consumer.handled["noisy"] - 1}


def test_rejected_records_are_noise_though_they_move_the_position(sqlite_database):
    consumer = Consumer(sqlite_database)
    consumer.send("noisy", *(report(after, records=[{"UID": "nameless"}]) for after in range(100)))
    assert consumer.handled["noisy"] == WASTE_BURST_S / DECODING_S


def test_a_site_that_comes_and_goes_cannot_fill_node_history(sqlite_database):
    consumer = Consumer(sqlite_database, decoding_s=0)
    consumer.send("noisy", *[report(), report(bye=True)] * 2000)
    assert 500 < len(rows(sqlite_database, "SELECT state FROM node_history")) < 1300


def test_a_backlog_is_never_paused_even_if_another_consumer_stores_it_first(sqlite_database):
    consumers = [Consumer(sqlite_database) for _ in range(2)]
    for consumer in consumers:
        consumer.send("behind", *(report(after, 2) for after in range(0, 100, 2)))
        assert consumer.handled == {"behind": 50}
    assert rows(sqlite_database, "SELECT count(*) FROM history") == [(100,)]


def test_a_paused_sites_newest_message_is_stored_within_ten_seconds(sqlite_database):
    consumer = Consumer(sqlite_database, decoding_s=60)
    consumer.send("noisy", b"junk", b"junk", report(count=1))
    assert not rows(sqlite_database, "SELECT name FROM pods")
    consumer.send("noisy", now=10)
    assert rows(sqlite_database, "SELECT name FROM pods") == [("till",)]


def test_other_sites_are_served_while_a_long_report_is_decoded(sqlite_database):
    consumer, latest = Consumer(sqlite_database), [record(f"pod-{number}") for number in range(150)]
    consumer.inbox.add("heavy", report(count=250, latest=latest), 0)
    consumer.inbox.add("heavy", report(after=250, count=1), 0)
    for _ in range(3):
        consumer.inbox.add("quiet", report(), 0)
        assert [message.node for message in consumer.inbox.take_batch()] == ["quiet"]
    consumer.send("heavy")
    assert rows(sqlite_database, "SELECT restarts FROM history ORDER BY id") == [(n,) for n in range(251)]
    assert rows(sqlite_database, "SELECT count(*) FROM pods") == [(151,)]


def test_a_nodes_waiting_messages_keep_it_online_and_no_other(sqlite_database):
    consumer = Consumer(sqlite_database)
    for node in ("noisy", "silent"):
        FakeSite(sqlite_database, node, heartbeat=1).report(now=1000)
    consumer.send("noisy", *[b"junk"] * 20, now=1001)
    consumer.inbox.add("noisy", b"junk", 1009)
    consumer.ingest.expire(1000, 1010, 1010, consumer.inbox.waiting_since())
    assert dict(rows(sqlite_database, "SELECT node, state FROM nodes")) == {
        "noisy": "online",
        "silent": "offline",
    }


def test_shedding_is_logged_at_once_and_then_once_a_minute(caplog):
    log = ShedLog()
    for second in range(100):
        log.note(Counter(noisy=10), second)
    assert [each.args for each in caplog.records] == [("noisy", 10), ("noisy", 600)]
