"""One seed's run: random changes and faults, then a period without faults, then the checks."""

import itertools
import random
from functools import partial

from podcourier.edge.uplink.delivery import DAY_S, DeliverySettings
from tests.simulation import episodes, promises
from tests.simulation.cloud import Consumer
from tests.simulation.edge import Edge
from tests.simulation.health import compare_live_and_late
from tests.simulation.incidents import check_incidents
from tests.simulation.network import START, Broker, Timeline

NODE = "site"
HEARTBEAT_S = 60
NO_LIMIT = 10**9
_DAMAGE = ("wipe_edge", "roll_back_edge", "wipe_store", "roll_back_store", "clone_edge")
_SETTLE_TIMEOUT_S = 3600
_HEALTH_EVERY = 5  # One seed in this many, since it takes longer than all the rest.
_INCIDENTS_EVERY = 50


class World:
    def __init__(self, seed, store):
        self.rng = rng = random.Random(seed)
        self.store, self.timeline = store, Timeline()
        store.reset(self.cloud_wall)
        self.broker = Broker(self.timeline, rng)
        self.cloud_clock_error = 0.0
        self.consumers = [Consumer(self) for _ in range(rng.choice([1, 2]))]
        encoding = rng.choice(["packed", "msgpack", "msgpack", "json"])
        max_report = rng.choice([500, 900, 1500, 10_000]) // (2 if encoding == "packed" else 1)
        self._settings = DeliverySettings(HEARTBEAT_S, encoding, max_report)
        self.outbox_limit = rng.choice([NO_LIMIT, NO_LIMIT, NO_LIMIT, 700, 2500])
        self.edge = Edge(NODE, self, self._settings, self.outbox_limit)
        self.edge.has_logs = seed % 2 == 1
        self.broker.older_cloud_chance = 0.5 if seed % 3 == 0 else 0
        self.clone = None
        self._may_damage = rng.sample(_DAMAGE, rng.choice([0, 0, 0, 1, 1, 5]))
        self.damage = set()
        self._reject_chance = rng.choice([0, 0, 0.1])
        self.next_version = itertools.count(1).__next__
        self._edge_backup, self._store_backup = None, store.empty
        self._rows = promises.RowsNeverRegress()
        self._tick()

    def cloud_wall(self):
        return START + self.timeline.now + self.cloud_clock_error

    def _tick(self):
        self.rng.choice(self.consumers).expire()
        self.timeline.after(HEARTBEAT_S, self._tick)

    def after_commit(self):
        if not self.damage:
            self._rows.check(self.store.pods(NODE), self.edge.site)

    def change(self, edge):
        rng, site = self.rng, edge.site
        for _ in range(rng.choice([1, 1, 2])):
            version = self.next_version() * (-1 if rng.random() < self._reject_chance else 1)
            chance = rng.random()
            if not site or (chance < 0.2 and len(site) < 6):
                site[f"u{abs(version)}"] = version
            elif chance > 0.87:
                del site[rng.choice(list(site))]
            else:
                site[rng.choice(list(site))] = version
        edge.read_source()

    def burst(self):
        for _ in range(self.rng.randint(3, 15)):
            self.change(self.edge)

    def draw_fault_rates(self):
        rng, broker = self.rng, self.broker
        broker.loss, broker.repeats, broker.long_delays = (rng.choice([0, 0.1, 0.4]) for _ in range(3))
        broker.latency = rng.choice([0.05, 0.05, 2, 8])  # At 8, a round trip outlasts the time-out.
        self.edge.kill_chance = rng.choice([0, 0, 0.04])
        for consumer in self.consumers:
            consumer.pause, consumer.kill_chance = rng.choice([0.01, 0.01, 10]), rng.choice([0, 0, 0.1])

    def _undo_later(self, undo):
        self.timeline.after(self.rng.uniform(0, 40), undo)

    def cut_link(self):
        self.edge.disconnect()
        self._undo_later(self.edge.connect)

    def kill_edge(self):
        self.edge.kill()
        self._undo_later(self.edge.start)

    def reboot_edge(self):
        self.edge.reboot()
        self._undo_later(self.edge.start)

    def refuse_records(self):
        self.broker.refuses_records = self.rng.choice(["drop", "disconnect"])
        self._undo_later(lambda: setattr(self.broker, "refuses_records", None))

    def freeze_consumer(self):
        consumer = self.rng.choice(self.consumers)
        consumer.freeze()
        self._undo_later(consumer.thaw)

    def make_noise(self):
        """Under the site's own name, it gets the site's real reports shed too."""
        node, noise = self.rng.choice([NODE, "noisy"]), self.rng.choice(episodes.HARMLESS_NOISE)
        for consumer in self.consumers:
            consumer.decoding_s = 1
            self._undo_later(partial(setattr, consumer, "decoding_s", 0))
        for _ in range(20):
            self.broker.to_consumers(node, noise)

    def fail_source(self):
        self.edge.source_works = False
        self._undo_later(lambda: setattr(self.edge, "source_works", True))

    def fill_disk(self):
        self.edge.fill_disk(True)
        self._undo_later(lambda: self.edge.fill_disk(False))

    def jump_clocks(self):
        self.edge.clock_error = self.rng.choice([-3 * 3600, 365 * DAY_S, -1.8e9, 0])
        self.cloud_clock_error += self.rng.choice([0, 0, -3600, 3600])

    def pass_a_day(self):
        self.edge.outbox.counters.ran_s += DAY_S
        self.edge.send()

    def back_up(self):
        if self._may_damage:
            self._edge_backup, self._store_backup = self.edge.disk.serialize(), self.store.back_up()

    def wipe_edge(self, image=None):
        self.kill_edge()
        self.edge.replace_disk(image)

    def roll_back_edge(self):
        self.wipe_edge(self._edge_backup)

    def wipe_store(self):
        self.store.restore(self.store.empty)

    def roll_back_store(self):
        self.store.restore(self._store_backup)

    def clone_edge(self):
        if not self.clone:
            self.clone = Edge(NODE, self, self._settings, self.outbox_limit)
            if self.rng.random() < 0.5:
                self.clone.replace_disk(self.edge.disk.serialize())
                self.clone.site = dict(self.edge.site)
            self.clone.start()
        self.change(self.clone)

    def run_faults(self):
        rng = self.rng
        faults = [self.draw_fault_rates, self.cut_link, self.kill_edge, self.fail_source, self.fill_disk]
        faults += [self.jump_clocks, self.pass_a_day, self.back_up, self.burst, self.burst]
        rarer = [self.reboot_edge, self.refuse_records, self.freeze_consumer, self.make_noise]
        faults += rng.sample(rarer, 2)
        self.draw_fault_rates()
        self.edge.start()
        for _ in range(rng.randint(10, 50)):
            chance = rng.random()
            if chance < 0.1 and self._may_damage:
                self.damage.add(kind := rng.choice(self._may_damage))
                getattr(self, kind)()
            elif chance < 0.55:
                rng.choice(faults)()
            else:
                self.change(self.edge)
            self.timeline.run(rng.choice([0, 0.1, 1, 8, 20]))

    def end_faults(self):
        """Also wait for the last delayed message to arrive."""
        broker = self.broker
        broker.loss = broker.repeats = broker.long_delays = broker.older_cloud_chance = 0
        self.edge.kill_chance = 0
        broker.latency = 0.05
        for consumer in self.consumers:
            consumer.pause, consumer.kill_chance = 0.01, 0
        self.timeline.run(45)
        self.edge.read_source()
        self.timeline.run(
            300,
            lambda: not broker.in_flight and not any(each.inbox.waiting_since() for each in self.consumers),
        )

    def settle(self, edge):
        """Wait for a new ack which shows that the cloud has everything."""
        self.timeline.run(HEARTBEAT_S + 1)
        assert self.timeline.run(_SETTLE_TIMEOUT_S, lambda: edge.delivery.is_settled), "it never settles"

    def _check_conflict_and_stop_clone(self):
        edges = (self.edge, self.clone)
        self.timeline.run(6 * HEARTBEAT_S)  # Both are refused until the replaced stream times out.
        is_decided = self.timeline.run(
            _SETTLE_TIMEOUT_S, lambda: any(edge.delivery.refusal for edge in edges)
        )
        assert is_decided, "two machines share a name, and neither is refused"
        self.timeline.run(2 * HEARTBEAT_S)
        streams = [edge.outbox.counters.stream for edge in edges]
        self.timeline.run(4 * HEARTBEAT_S)
        assert streams == [edge.outbox.counters.stream for edge in edges], (
            "the clones keep starting new streams"
        )
        assert self.store.node(NODE, "state") == "conflict", "the conflict does not show"
        self.clone.kill()

    def run(self, choices=(*episodes.ALL, None, None, None)):
        """One of `choices` follows the mixed faults, unless they damaged a disk."""
        self.run_faults()
        self.end_faults()
        if self.clone:
            self._check_conflict_and_stop_clone()
        self.settle(self.edge)
        # Two outboxes with one stream and the same numbers can differ unnoticed, until the daily new stream.
        if self.damage & {"roll_back_edge", "clone_edge"} and not promises.is_equal(self.store, self.edge):
            self.pass_a_day()
            self.settle(self.edge)
        assert promises.is_equal(self.store, self.edge), f"{self.store.pods(NODE)} is not {self.edge.site}"
        assert self.timeline.run(_SETTLE_TIMEOUT_S, lambda: self.store.node(NODE, "state") == "online"), (
            "it stays not online"
        )
        if not self.damage:
            if episode := self.rng.choice(choices):
                episode(self)
                self.settle(self.edge)
            assert self.store.node(NODE, "health") != "stuck", "it stays stuck"
            promises.check_history(self.store, self.edge, may_drop=self.outbox_limit != NO_LIMIT)
        if self.edge.has_logs:
            promises.check_logs(
                self.store, self.edge, may_lack=bool(self.damage) or self.outbox_limit != NO_LIMIT
            )


def run_seed(seed, store):
    try:
        World(seed, store).run()
        if seed % _HEALTH_EVERY == 0:
            compare_live_and_late(seed, store)
        if seed % _INCIDENTS_EVERY == 1:
            check_incidents(seed, store)
    except Exception as error:
        error.add_note(f"seed {seed}: repeat it with `python -m tests.simulation --first {seed} --seeds 1`")
        raise
