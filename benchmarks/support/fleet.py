"""Simulated edges. They share one connection, and each follows the protocol with its own stream.

Reports are packed before the clock starts, so that generating the load takes little CPU.
"""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage

from benchmarks.support import pods
from podcourier import __version__
from podcourier.backoff import backoff
from podcourier.edge.state.database import prepare
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.uplink.delivery import DeliverySettings
from podcourier.edge.uplink.latest import LatestQueue
from podcourier.edge.uplink.packing import pack
from podcourier.link.broker import Broker
from podcourier.link.sync_client import SyncClient, connect_sync
from podcourier_schemas import decode, encode
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S

_TIMEOUT_S = 5.0
_TIMERS_EVERY_S = 0.2
_POLL_EVERY_S = 0.25
_DEADLINE_S = 600


class PackedReport(NamedTuple):
    last_seq: int
    payload: bytes


NodeReports = dict[str, list[PackedReport]]


def node_names(count: int) -> list[str]:
    return [f"shop-{number}" for number in range(count)]


def stream_of(node: str) -> str:
    return f"s-{node}"


def _header(node: str, after: int, n: int) -> Json:
    return {"stream": stream_of(node), "after": after, "conn": "5d41402a", "n": n}


def pack_batches(node: str, after: int, batches: Iterable[list[Json]]) -> list[PackedReport]:
    """One report for each batch, as from an edge that keeps up."""
    reports = []
    for batch in batches:
        report = _header(node, after, after) | {"live": True, "records": batch}
        after += len(batch)
        reports.append(PackedReport(after, encode(report)))
    return reports


def rounds(nodes: list[str], each: int, versions: range) -> NodeReports:
    """For each version, one report with all of a node's pods. Version 0 creates them."""
    return {
        node: pack_batches(
            node, versions.start * each, (pods.records(node, each, [version]) for version in versions)
        )
        for node in nodes
    }


def one_by_one(nodes: list[str], each: int, versions: range) -> NodeReports:
    """A report for each change."""
    return {
        node: pack_batches(
            node, versions.start * each, ([record] for record in pods.records(node, each, versions))
        )
        for node in nodes
    }


def backlogs(nodes: list[str], each: int, versions: range) -> NodeReports:
    return {node: backlog(node, versions.start * each, pods.records(node, each, versions)) for node in nodes}


def backlog(node: str, after: int, changes: list[Json]) -> list[PackedReport]:
    """The reports in which the edge's own outbox ships these changes after an outage."""
    reports = []
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        prepare(connection)
        outbox = Outbox(connection, limit=2**40)
        outbox.add(changes)
        latest = LatestQueue(outbox)
        outbox.counters.acked = outbox.counters.sent = after

        def header(count: int) -> Json:
            counters = outbox.counters
            return _header(node, counters.acked, counters.acked) | {"live": count == counters.held}

        while outbox.counters.held:
            report = pack(outbox, header, DeliverySettings.max_report, "packed", latest, may_group=True)
            after = report.last_seq
            latest.note_delivered(report.latest_ids)
            outbox.mark_sent(after)
            outbox.acknowledge(after)
            reports.append(PackedReport(after, report.payload))
    return reports


class _SimulatedEdge:
    def __init__(self, node: str, acked: int) -> None:
        self.node = node
        self.reports: deque[PackedReport] = deque()
        self.acked, self.unanswered = acked, 0
        self.probing, self.waiting, self.due = True, False, 0.0

    def small_report(self, **keys: object) -> bytes:
        return encode(_header(self.node, self.acked, self.acked) | keys, "msgpack")

    def next_report(self, now: float) -> bytes:
        """The next packed report, or a heartbeat if the cloud is not answering or none is left."""
        self.probing |= self.waiting
        self.waiting, self.due = True, now + _TIMEOUT_S
        if self.probing:
            self.unanswered += 1
            self.due = now + backoff(self.unanswered + 1, 1, DEFAULT_HEARTBEAT_S)
            return self.small_report(node={"version": __version__, "heartbeat": DEFAULT_HEARTBEAT_S})
        return self.reports[0].payload if self.reports else self.small_report(live=True)

    def on_ack(self, seq: int, now: float) -> bool:
        """Return whether this ack answers the report in flight."""
        if self.reports and seq >= self.reports[0].last_seq:
            self.acked = self.reports.popleft().last_seq
        elif self.reports and not self.probing:
            return False
        self.probing, self.waiting, self.unanswered, self.due = False, False, 0, now + DEFAULT_HEARTBEAT_S
        return True


class SimulatedFleet:
    def __init__(self, broker: Broker, nodes: list[str], acked: int = 0) -> None:
        self.link: SyncClient
        self._topics = broker.topics
        self._edges = {node: _SimulatedEdge(node, acked) for node in nodes}
        self._busy: set[str] = set()
        self._last_ack_at = self._timers_at = 0.0

    def deliver(self, reports: NodeReports) -> float:
        """Send these, one in flight for each node. Return the seconds until the last was acknowledged."""
        started = time.monotonic()
        self.start(reports)
        self.finish()
        return self._last_ack_at - started

    def start(self, reports: NodeReports) -> None:
        now = time.monotonic()
        for node, own in reports.items():
            edge = self._edges[node]
            edge.reports.extend(own)
            self._busy.add(node)
            self._send(edge, now)

    def finish(self) -> None:
        self._step_until(lambda: not self._busy, self.step)

    def heartbeat_all(self) -> float:
        """One answered heartbeat from each node."""
        return self.deliver({node: [] for node in self._edges})

    def disconnect_all(self) -> None:
        """Publish each edge's will, as the broker does when a link fails."""
        for edge in self._edges.values():
            self.link.publish(self._topics.up(edge.node), edge.small_report(bye=True))
            edge.probing, edge.waiting, edge.due = True, False, math.inf
        self.link.flush()

    def idle(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.step()

    def idle_until(self, condition: Callable[[], object]) -> None:
        self._step_until(condition, lambda: self.idle(_POLL_EVERY_S))

    def _step_until(self, condition: Callable[[], object], step: Callable[[], None]) -> None:
        deadline = time.monotonic() + _DEADLINE_S
        while not condition():
            step()
            if time.monotonic() > deadline:
                raise TimeoutError(f"the cloud has not finished in {_DEADLINE_S} s")

    def step(self) -> None:
        self.link.poll(0.02)
        if (now := time.monotonic()) >= self._timers_at:
            self._timers_at = now + _TIMERS_EVERY_S
            for edge in self._edges.values():
                if now >= edge.due:
                    self._send(edge, now)

    def _send(self, edge: _SimulatedEdge, now: float) -> None:
        self.link.publish(self._topics.up(edge.node), edge.next_report(now))

    def receive(self, message: MQTTMessage) -> None:
        edge, now = self._edges.get(message.topic.rpartition("/")[2]), time.monotonic()
        if edge and edge.due < math.inf and edge.on_ack(decode(message.payload)["seq"], now):
            self._last_ack_at = now
            if edge.reports:
                self._send(edge, now)
            else:
                self._busy.discard(edge.node)


@contextmanager
def connect_fleet(url: str, nodes: list[str], acked: int = 0) -> Iterator[SimulatedFleet]:
    """`acked` is how many of each node's records the store has already."""
    broker = Broker.parse(url)
    fleet = SimulatedFleet(broker, nodes, acked)
    with connect_sync(broker, "fleet", fleet.receive) as fleet.link:
        fleet.link.subscribe([broker.topics.down("+")])
        yield fleet
