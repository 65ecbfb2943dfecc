import itertools

import pytest

from podcourier.cloud.ingest.receiving.inbox import BYTES_PER_NODE, Inbox
from podcourier_schemas import encode
from tests.support.samples.sites import record

BIG = encode({"stream": "s", "after": 0, "records": [record(f"pod-{n}") for n in range(300)]}, "msgpack")


def _inbox():
    """Each step of decoding takes 0.1 ms. On the real clock, a garbage collection would end a node's turn."""
    return Inbox(itertools.count(step=0.0001).__next__)


def _heartbeat(n):
    return encode({"stream": "s", "after": 0, "n": n}, "msgpack")


def test_a_heartbeat_waits_behind_no_other_nodes_backlog():
    inbox = _inbox()
    for number in range(200):
        inbox.add(f"behind-{number}", BIG, 0)
    inbox.add("live", _heartbeat(1), 1)
    assert inbox.take_batch()[0].node == "live"
    assert len(inbox) > 100


def test_a_flood_from_one_node_is_shed_and_starves_no_other():
    inbox = _inbox()
    taken = sum(inbox.add("noisy", _heartbeat(n), 0) for n in range(50_000))
    assert taken * len(_heartbeat(0)) < BYTES_PER_NODE
    assert taken < 50_000
    inbox.add("quiet", _heartbeat(1), 1)
    inbox.add("behind", BIG, 1)
    assert {message.node for message in inbox.take_batch()} == {"noisy", "quiet", "behind"}


def test_one_nodes_messages_keep_their_order():
    inbox = _inbox()
    for at, payload in enumerate([BIG, _heartbeat(1), BIG, _heartbeat(2)]):
        inbox.add("shop", payload, at)
    order = []
    while inbox:
        assert inbox.waiting_since() == {"shop": len(order)}
        order += [message.report.n for message in inbox.take_batch()]
    assert order == [None, 1, None, 2]


def _drained(inbox, between_batches):
    batches = []
    while inbox:
        batches.append([(each.node, each.report.n, each.records) for each in inbox.take_batch()])
        between_batches()
    return batches


@pytest.mark.parametrize("steps", [1, 1000])
def test_decoding_ahead_changes_no_batch_wherever_it_stops(steps):
    plain, ahead = _inbox(), _inbox()
    for inbox in (plain, ahead):
        for number in range(20):
            inbox.add(f"shop-{number}", BIG, 0)
            inbox.add(f"shop-{number}", _heartbeat(number), 1)

    def decode_ahead():
        checks = itertools.count()
        ahead.decode_ahead(lambda: next(checks) > steps)

    assert _drained(ahead, decode_ahead) == _drained(plain, lambda: None)


def test_decoding_ahead_holds_one_batch_and_leaves_it_waiting():
    clock = itertools.count()
    inbox = Inbox(lambda: next(clock) * 0.0001)
    for number in range(200):
        inbox.add(f"behind-{number}", BIG, 0)
    for _ in range(3):
        inbox.decode_ahead(lambda: False)
    assert len(inbox) == len(inbox.waiting_since()) == 200
    ahead = next(clock)
    inbox.take_batch()
    assert next(clock) == ahead + 1, "the batch was decoded already"
    inbox.take_batch()
    assert next(clock) == 2 * ahead + 2, "the next one was not"
