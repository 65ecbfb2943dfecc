"""One consumer with 10,000 nodes and 300,000 pods: its rate at that size, and all of them returning at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import orjson
from paho.mqtt.client import MQTTMessage

from benchmarks.support import pods
from benchmarks.support.environment import DATABASES, Environment, expect, expect_history, scalar
from benchmarks.support.figures import MB, Figure, at_least, at_most
from benchmarks.support.fleet import (
    NodeReports,
    SimulatedFleet,
    connect_fleet,
    node_names,
    pack_batches,
    rounds,
)
from benchmarks.support.usage import resident_bytes
from podcourier.link.broker import Broker
from podcourier.link.sync_client import connect_sync

_PODS_EACH = 30
_CHANGED_OFFLINE = 10  # How many of each node's pods change during the outage.
_TIMED_ROUNDS = 5  # For the small fleet. The big one makes as many changes, each to a different pod.
_ONLINE = "SELECT count(*) FROM nodes WHERE state = 'online'"


@contextmanager
def _ingest_only(env: Environment, db: str, nodes: list[str]) -> Iterator[SimulatedFleet]:
    with (
        env.broker() as broker,
        env.cloud(broker, db, "--no-feed"),
        connect_fleet(broker.url, nodes) as fleet,
    ):
        yield fleet


def _small_fleet_rate(env: Environment, kind: str, nodes: list[str]) -> float:
    changes = rounds(nodes, _PODS_EACH, range(1, _TIMED_ROUNDS + 1))
    with env.database(kind) as db, _ingest_only(env, db, nodes) as fleet:
        fleet.deliver(rounds(nodes, _PODS_EACH, range(1)))
        seconds = fleet.deliver(changes)
        expect_history(db, len(nodes) * _PODS_EACH * (_TIMED_ROUNDS + 1))
    return len(nodes) * _PODS_EACH * _TIMED_ROUNDS / seconds


def _wait_for_feed(url: str, fleet: SimulatedFleet, nodes: list[str]) -> None:
    """Wait until the feed shows each node's last change, while the fleet keeps sending heartbeats."""
    broker, awaited = Broker.parse(url), {}
    for node in nodes:
        record = pods.record(node, _CHANGED_OFFLINE - 1, version=1)
        awaited[broker.topics.pod(node, record["Namespace"], record["Name"])] = record["At"]

    def note(message: MQTTMessage) -> None:
        if awaited.get(message.topic) == orjson.loads(message.payload)["At"]:
            del awaited[message.topic]

    def has_all() -> bool:
        link.poll(0)
        return not awaited

    with connect_sync(broker, "subscriber", note) as link:
        link.subscribe(list(awaited))
        fleet.idle_until(has_all)


def _reconnect_all(env: Environment, kind: str, db: str, changes: NodeReports) -> Iterator[Figure]:
    """The broker has lost everything too, so the feed must publish every pod."""
    nodes = list(changes)
    outages = "SELECT count(*) FROM node_history WHERE state = 'offline'"
    real_outages = scalar(db, outages)
    with env.broker() as broker, env.cloud(broker, db) as cloud, connect_fleet(broker.url, nodes) as fleet:
        started = time.monotonic()
        yield Figure("until every change is stored and acknowledged", f"{fleet.deliver(changes):.0f} s", kind)
        _wait_for_feed(broker.url, fleet, nodes)
        yield Figure("until the feed has them too", f"{time.monotonic() - started:.0f} s", kind)
        expect("nodes online", scalar(db, _ONLINE), len(nodes))
        yield at_most("nodes falsely offline", scalar(db, outages) - real_outages, 0, "{:,}", kind)
        for name, pid in (("consumer", cloud.pid), ("broker", broker.process.pid)):
            yield Figure(f"the {name}'s peak memory", f"{resident_bytes(pid, peak=True) / MB:,.0f} MB", kind)


def _fill(env: Environment, db: str, initial: NodeReports) -> None:
    """Store every node's pods, and leave every node offline."""
    with _ingest_only(env, db, list(initial)) as fleet:
        fleet.deliver(initial)
        fleet.disconnect_all()
        fleet.idle_until(lambda: not scalar(db, _ONLINE))


def measure(env: Environment) -> Iterator[Figure]:
    nodes = node_names(env.scaled(10_000, 30))
    few, some = nodes[::_PODS_EACH], nodes[:: _PODS_EACH // _TIMED_ROUNDS]
    initial, held = rounds(nodes, _PODS_EACH, range(1)), _PODS_EACH + _CHANGED_OFFLINE
    missed = {
        node: pack_batches(node, _PODS_EACH, [pods.records(node, _CHANGED_OFFLINE, [1])]) for node in nodes
    }
    later = {node: pack_batches(node, held, [pods.records(node, _PODS_EACH, [2])]) for node in some}
    for kind in DATABASES:
        with env.database(kind) as db:
            _fill(env, db, initial)
            yield from _reconnect_all(env, kind, db, missed)
            with _ingest_only(env, db, some) as fleet:
                fleet.heartbeat_all()
                big = len(some) * _PODS_EACH / fleet.deliver(later)
            expect_history(db, len(nodes) * held + len(some) * _PODS_EACH)
        small = _small_fleet_rate(env, kind, few)
        growth = (
            Figure(f"at {len(few) * _PODS_EACH:,} pods", f"{small:,.0f}/s", kind),
            Figure(f"at {len(nodes) * _PODS_EACH:,} pods", f"{big:,.0f}/s", kind),
            at_least("the second, against the first", big / small, 0.5, "{:.0%}", kind),
        )
        yield from (figure._replace(table="growth") for figure in growth)
