"""One consumer with 10,000 nodes and 300,000 pods: its rate at that size, and all of them returning at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import orjson
from paho.mqtt.client import MQTTMessage

from benchmarks.support import pods
from benchmarks.support.environment import DATABASES, Rig, expect, expect_history, scalar
from benchmarks.support.figures import MB, Figure, at_least, at_most
from benchmarks.support.fleet import Fleet, Loads, node_names, reports, rounds, simulated
from benchmarks.support.usage import resident_bytes
from podcourier.link.broker import Broker
from podcourier.link.sync_client import connect_sync

_PODS_EACH = 30
_CHANGED_OFFLINE = 10  # Of each node's pods.
_TIMED_ROUNDS = 5  # Of the small fleet. The big one makes as many changes, each to another pod.
_ONLINE = "SELECT count(*) FROM nodes WHERE state = 'online'"


@contextmanager
def _ingest_alone(rig: Rig, db: str, nodes: list[str]) -> Iterator[Fleet]:
    with rig.broker() as broker, rig.cloud(broker, db, "--no-feed"), simulated(broker.url, nodes) as fleet:
        yield fleet


def _rate_of_a_small_fleet(rig: Rig, kind: str, nodes: list[str]) -> float:
    changes = rounds(nodes, _PODS_EACH, range(1, _TIMED_ROUNDS + 1))
    with rig.database(kind) as db, _ingest_alone(rig, db, nodes) as fleet:
        fleet.deliver(rounds(nodes, _PODS_EACH, range(1)))
        seconds = fleet.deliver(changes)
        expect_history(db, len(nodes) * _PODS_EACH * (_TIMED_ROUNDS + 1))
    return len(nodes) * _PODS_EACH * _TIMED_ROUNDS / seconds


def _wait_for_feed(url: str, fleet: Fleet, nodes: list[str]) -> None:
    """Until the feed shows each node's last change. The fleet goes on with its heartbeats."""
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


def _come_back(rig: Rig, kind: str, db: str, changes: Loads) -> Iterator[Figure]:
    """The broker has lost everything too, so the feed must publish every pod."""
    nodes = list(changes)
    outages = "SELECT count(*) FROM node_history WHERE state = 'offline'"
    real_outages = scalar(db, outages)
    with rig.broker() as broker, rig.cloud(broker, db) as cloud, simulated(broker.url, nodes) as fleet:
        started = time.monotonic()
        yield Figure("until every change is stored and acknowledged", f"{fleet.deliver(changes):.0f} s", kind)
        _wait_for_feed(broker.url, fleet, nodes)
        yield Figure("until the feed has them too", f"{time.monotonic() - started:.0f} s", kind)
        expect("nodes online", scalar(db, _ONLINE), len(nodes))
        yield at_most("nodes falsely offline", scalar(db, outages) - real_outages, 0, "{:,}", kind)
        yield Figure(
            "the consumer's peak memory", f"{resident_bytes(cloud.pid, peak=True) / MB:,.0f} MB", kind
        )
        yield Figure(
            "the broker's peak memory", f"{resident_bytes(broker.process.pid, peak=True) / MB:,.0f} MB", kind
        )


def _fill(rig: Rig, db: str, first_sights: Loads) -> None:
    """Leaves every node offline."""
    with _ingest_alone(rig, db, list(first_sights)) as fleet:
        fleet.deliver(first_sights)
        fleet.drop_off()
        fleet.idle_until(lambda: not scalar(db, _ONLINE))


def measure(rig: Rig) -> Iterator[Figure]:
    nodes = node_names(rig.scaled(10_000, 30))
    few, some = nodes[::_PODS_EACH], nodes[:: _PODS_EACH // _TIMED_ROUNDS]
    first_sights, held = rounds(nodes, _PODS_EACH, range(1)), _PODS_EACH + _CHANGED_OFFLINE
    missed = {node: reports(node, _PODS_EACH, [pods.records(node, _CHANGED_OFFLINE, [1])]) for node in nodes}
    later = {node: reports(node, held, [pods.records(node, _PODS_EACH, [2])]) for node in some}
    for kind in DATABASES:
        with rig.database(kind) as db:
            _fill(rig, db, first_sights)
            yield from _come_back(rig, kind, db, missed)
            with _ingest_alone(rig, db, some) as fleet:
                fleet.greet()
                big = len(some) * _PODS_EACH / fleet.deliver(later)
            expect_history(db, len(nodes) * held + len(some) * _PODS_EACH)
        small = _rate_of_a_small_fleet(rig, kind, few)
        growth = (
            Figure(f"at {len(few) * _PODS_EACH:,} pods", f"{small:,.0f}/s", kind),
            Figure(f"at {len(nodes) * _PODS_EACH:,} pods", f"{big:,.0f}/s", kind),
            at_least("the second, against the first", big / small, 0.5, "{:.0%}", kind),
        )
        yield from (figure._replace(table="growth") for figure in growth)
