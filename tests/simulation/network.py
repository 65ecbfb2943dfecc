"""Virtual time, and a broker that drops, repeats, delays and reorders."""

import heapq
import itertools

from podcourier_schemas import decode
from tests.support.samples.wire import as_an_older_cloud_reads_it, is_by_pod

START = 1_800_000_000


class Timeline:
    def __init__(self):
        self.now = 0.0
        self._events = []
        self._order = itertools.count()

    def after(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + max(delay, 0), next(self._order), action, arguments))

    def run(self, seconds, until=lambda: False):
        """Return whether `until` came true."""
        end = self.now + seconds
        for _ in range(100_000):
            if not self._events or self._events[0][0] > end:
                self.now = end
                return until()
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
            if until():
                return True
        raise AssertionError("the system spins: 100,000 events in one run")


class Broker:
    def __init__(self, timeline, rng):
        self._timeline, self._rng = timeline, rng
        self.edges, self.consumers = [], []
        self.loss = self.repeats = self.long_delays = 0.0
        self.latency = 0.05
        self.in_flight = 0
        self.refuses_records = None  # Or what it does with a report that has some: "drop" or "disconnect".
        self.refused = 0
        self.older_cloud_chance = 0.0  # That a report with `by_pod` meets a cloud that was rolled back.

    def _transmit(self, deliver, *message):
        rng = self._rng
        if rng.random() >= self.loss:
            for _ in range(1 + (rng.random() < self.repeats)):
                extra = rng.uniform(0, 200) if rng.random() < self.long_delays else 0
                self.in_flight += 1
                self._timeline.after(self.latency * rng.uniform(0.5, 1.5) + extra, deliver, *message)

    def up(self, node, payload):
        self._transmit(self._to_a_consumer, node, payload)

    def report(self, edge, payload):
        if not (self.refuses_records and decode(payload).get("records")):
            if (
                self.older_cloud_chance
                and is_by_pod(payload)
                and self._rng.random() < self.older_cloud_chance
            ):
                payload = as_an_older_cloud_reads_it(payload)
            return self.up(edge.node, payload)
        self.refused += 1
        if self.refuses_records == "disconnect":
            self._timeline.after(self.latency, edge.disconnect)
            self._timeline.after(self.latency + 1, edge.connect)

    def down(self, node, payload):
        self._transmit(self._to_edges, node, payload)

    def _to_a_consumer(self, node, payload):
        self.in_flight -= 1
        self.to_consumers(node, payload)

    def to_consumers(self, node, payload):
        """One of those that share the subscription gets it, and each that covers for a silent one."""
        connected = [each for each in self.consumers if each.is_connected]
        sharing = [each for each in connected if not each.peers.one_is_silent]
        covering = [each for each in connected if each.peers.one_is_silent]
        for consumer in covering + self._rng.sample(sharing, min(len(sharing), 1)):
            consumer.receive(node, payload)

    def _to_edges(self, node, payload):
        self.in_flight -= 1
        for edge in self.edges:
            if edge.node == node:
                edge.receive(payload)
