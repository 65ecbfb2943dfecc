"""A backlog travels with each pod's records together, to a cloud that has named the feature."""

import pytest

from benchmarks.support import pods
from podcourier.cloud.ingest import batch
from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier_schemas import decode
from podcourier_schemas.limits import MIB
from tests.support.samples.sites import record
from tests.support.samples.wire import as_an_older_cloud_reads_it, is_by_pod

NAMES = ("till", "scale", "printer")


def change_in_turn(pair, rounds=range(3)):
    """Return the history that must follow."""
    for restarts in rounds:
        pair.see(*(record(name, restarts=restarts) for name in NAMES))
    return [(name, restarts) for restarts in rounds for name in NAMES]


def history(pair):
    return pair.rows("SELECT name, restarts FROM history ORDER BY id")


def test_a_backlog_over_110_pods_takes_under_100_bytes_a_change(pair):
    changes = pods.records("site", 110, range(1, 11))
    pair.outbox.add(changes)
    pair.settle()
    assert sum(map(len, pair.reports)) < 100 * len(changes)
    assert pair.rows("SELECT uid FROM history ORDER BY id") == [(each["UID"],) for each in changes]


def test_records_that_are_together_already_go_as_they_are(pair):
    for restarts in range(3):
        pair.see(record("till", restarts=restarts))
    pair.see(record("till", restarts=2), record("scale"))
    pair.settle()
    assert len(history(pair)) == 4 and not any(map(is_by_pod, pair.reports))


def test_a_cloud_that_does_not_name_the_feature_gets_plain_records(pair, monkeypatch):
    monkeypatch.setattr(batch, "FEATURES", ("logs",))
    expected = change_in_turn(pair)
    pair.settle()
    assert history(pair) == expected and not any(map(is_by_pod, pair.reports))


@pytest.mark.parametrize("encoding", ["msgpack", "json"])
def test_an_encoding_with_no_compression_has_plain_records(pair, encoding):
    pair.restart(encoding=encoding)
    expected = change_in_turn(pair)
    pair.settle()
    assert history(pair) == expected and not [each for each in pair.reports if b"by_pod" in each]


def test_a_cloud_that_is_rolled_back_under_a_live_link_stores_nothing_wrong(pair, monkeypatch):
    expected = change_in_turn(pair, range(1))
    pair.settle()
    expected += change_in_turn(pair, range(1, 3))
    # In a new stream, a `live` with no records would remove every pod.
    pair.outbox.counters.must_restate = True
    pair.step()

    read = DecodedMessage.of
    monkeypatch.setattr(batch, "FEATURES", ())
    monkeypatch.setattr(
        DecodedMessage,
        "of",
        lambda node, payload: read(
            node, as_an_older_cloud_reads_it(payload) if is_by_pod(payload) else payload
        ),
    )
    assert pair.step()["live"] and is_by_pod(pair.reports[-1])
    assert pair.rows("SELECT pods, backlog FROM nodes") == [(3, 9)]
    pair.settle()
    assert history(pair) == expected and sum(map(is_by_pod, pair.reports)) == 1
    assert pair.rows("SELECT pods, backlog, history_dropped FROM nodes") == [(3, 0, 0)]


def test_a_report_of_records_that_compress_very_well_is_not_too_large_to_unpack(pair):
    pair.restart(max_report=MIB)
    pair.delivery._in_flight.size._pace = MIB
    pair.outbox.add([record(NAMES[n % 3], restarts=n, labels={"a": "a" * 50_000}) for n in range(400)])
    pair.step()
    assert 50 < len(decode(pair.delivery.next_report(pair.now, 0))["records"]) < 100
