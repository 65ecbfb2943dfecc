"""One fault alone, on a system that has settled, so that what it must look like meanwhile can be checked."""

from podcourier.cloud.ingest.receiving.peers import BEAT_S, SILENT_S
from podcourier.cloud.ingest.receiving.shedding import WASTE_BURST_S, WASTE_SHARE
from podcourier_schemas import encode
from tests.simulation import promises
from tests.simulation.edge import record

# Whatever node's name these are sent under, they change none of its rows.
HARMLESS_NOISE = (
    b"junk",
    encode({"stream": "other", "after": 0, "probe": True}),
    encode({"stream": "other", "after": 0, "conn": "other", "bye": True}),
)
_STUCK_WITHIN_S = 300
_FLOOD_S, _DECODING_S = 12, 0.5


def _add_a_pod(world):
    version = world.next_version()
    world.edge.site[f"u{version}"] = version
    world.edge.read_source()


def _arrives_within(world, seconds):
    _add_a_pod(world)
    world.timeline.run(seconds)
    return promises.is_equal(world.store, world.edge)


def stuck(world):
    """Heartbeats pass and records do not."""
    broker, store, node, heartbeat = world.broker, world.store, world.edge.node, world.edge.settings.heartbeat
    assert _arrives_within(world, 2 * heartbeat), "a change does not arrive"
    broker.refuses_records = world.rng.choice(["drop", "disconnect"])
    _add_a_pod(world)
    world.timeline.run(_STUCK_WITHIN_S)
    refused = broker.refused
    for _ in range(4):
        world.timeline.run(heartbeat)
        # A broker that disconnects also makes the node offline, for a second.
        assert store.node(node, "health") in ("stuck", "offline"), "it does not read stuck"
        assert store.rows("SELECT DISTINCT stale FROM pods WHERE node = ?", node) == [(True,)], (
            "it is not stale"
        )
    assert world.edge.delivery.stuck_error, "the edge does not know that it is stuck"
    assert broker.refused - refused <= 10, "the edge does not back off"
    broker.refuses_records = None
    world.timeline.run(2 * heartbeat + 10)
    assert promises.is_equal(store, world.edge), "it does not recover"
    assert not store.node(node, "stale"), "it stays stuck"


def frozen_consumer(world):
    """The other member takes the frozen one's share, and the frozen one's old messages do no harm."""
    if len(world.consumers) < 2:
        return
    edge, frozen = world.edge, world.rng.choice(world.consumers)
    frozen.freeze()
    world.timeline.run(SILENT_S + 2 * BEAT_S)
    edge.disconnect()  # What it sent until here may be lost, and would be sent again only after a time-out.
    edge.connect()
    for _ in range(5):
        assert _arrives_within(world, 2), "a frozen consumer holds up the site"
    edge.disconnect()
    edge.connect()
    world.timeline.run(1)
    edge.kill()
    world.timeline.run(1)
    spells = "SELECT state, since FROM node_history WHERE node = ?"
    before = world.store.rows(spells, edge.node)
    frozen.thaw()
    world.timeline.run(1)
    assert world.store.rows(spells, edge.node) == before, "old messages bring a node back online"
    edge.start()


def noisy_site(world):
    """A flood gets only its share, delays no other site, and stops no other from being found offline."""
    broker, consumers = world.broker, world.consumers
    noise = world.rng.choice([*HARMLESS_NOISE, encode({"stream": "s", "after": 0}), None])
    broker.to_consumers("silent", encode({"stream": "s", "after": 0, "node": {"heartbeat": 1}}))
    world.timeline.run(1)
    for consumer in consumers:
        consumer.decoding_s = _DECODING_S
        consumer.handled.clear()
    if noise is None:  # A backlog that waits for no ack. It is slow, but none of it is waste.
        for after in range(_FLOOD_S * 2):
            report = {"stream": "s", "after": after, "records": [record("u", after + 1)]}
            consumers[0].receive("heavy", encode(report))
    for _ in range(_FLOOD_S // 4):
        for _ in range(100 if noise else 0):
            broker.to_consumers("noisy", noise)
        assert _arrives_within(world, 4), "a noisy site holds up another"
        consumers[0].expire()
    assert world.store.node("silent", "state") == "offline", "a noisy site stops offline detection"
    share = (WASTE_BURST_S + WASTE_SHARE * _FLOOD_S) / _DECODING_S + 2
    for consumer in consumers:
        assert consumer.handled["noisy"] <= share, "a noisy site gets more than its share"
        consumer.decoding_s = 0
    if noise is None:
        world.timeline.run(_FLOOD_S)
        assert world.store.pods("heavy") == {"u": _FLOOD_S * 2}, "a backlog is shed"


ALL = (stuck, frozen_consumer, noisy_site)
