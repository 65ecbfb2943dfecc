"""Virtual time, and a broker that drops, repeats, delays and reorders."""

import heapq
import itertools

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
        self.reports = []

    def _transmit(self, deliver, *message):
        rng = self._rng
        if rng.random() >= self.loss:
            for _ in range(1 + (rng.random() < self.repeats)):
                extra = rng.uniform(0, 200) if rng.random() < self.long_delays else 0
                self.in_flight += 1
                self._timeline.after(self.latency * rng.uniform(0.5, 1.5) + extra, deliver, *message)

    def up(self, node, payload):
        self.reports.append(payload)
        self._transmit(self._to_a_consumer, node, payload)

    def down(self, node, payload):
        self._transmit(self._to_edges, node, payload)

    def _to_a_consumer(self, node, payload):
        self.in_flight -= 1
        self._rng.choice(self.consumers).receive(node, payload)

    def _to_edges(self, node, payload):
        self.in_flight -= 1
        for edge in self.edges:
            if edge.node == node:
                edge.receive(payload)
