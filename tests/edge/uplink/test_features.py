import pytest

from podcourier_schemas import Ack
from tests.support.samples.sites import record


@pytest.fixture
def unanswered(pair):
    """A pair whose reports only the test answers."""
    pair.passes = lambda _: False
    return pair


def answer(pair, report, **keys):
    position = {"stream": report["stream"], "seq": report["after"] + len(report.get("records", ()))}
    pair.delivery.handle_ack(Ack(**position | {"conn": report["conn"], "n": report["n"]} | keys), pair.now)
    return pair.delivery.features.names


def test_an_ack_of_a_report_without_node_leaves_the_features(unanswered):
    unanswered.see(record("web"))
    assert unanswered.delivery.features.names == frozenset()
    for _ in range(2):  # The probe, and the first record.
        assert answer(unanswered, unanswered.step(), features=["zstd"]) == frozenset({"zstd"})
    heartbeat = unanswered.step()
    assert "node" not in heartbeat
    assert answer(unanswered, heartbeat) == {"zstd"}


@pytest.mark.parametrize("keys", [{}, {"features": []}])
def test_a_cloud_that_was_rolled_back_has_no_features(unanswered, keys):
    assert answer(unanswered, unanswered.step(), features=["zstd"]) == {"zstd"}
    report = unanswered.step()
    assert "node" in report
    assert answer(unanswered, report, **keys) == frozenset()


def test_features_end_with_their_connection(unanswered):
    report = unanswered.step()
    answer(unanswered, report, features=["zstd"])
    unanswered.delivery.disconnected()
    assert unanswered.delivery.features.names == frozenset()
    unanswered.delivery.connected("next", unanswered.now)
    probe = unanswered.step()
    assert answer(unanswered, report, features=["zstd"]) == frozenset()
    assert answer(unanswered, probe, features=["logs"]) == {"logs"}
    unanswered.delivery.connected("third", unanswered.now)
    assert unanswered.delivery.features.names == frozenset()


def test_the_ack_of_the_newest_report_counts_in_whatever_order_acks_come(unanswered):
    first, second, third = (unanswered.step() for _ in range(3))
    assert answer(unanswered, first, features=["zstd"]) == {"zstd"}
    assert answer(unanswered, third) == frozenset()
    assert answer(unanswered, second, features=["zstd"]) == frozenset()
