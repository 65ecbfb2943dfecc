"""Plays a shop's script twice: once undisturbed, and once with its changes late and processes killed.

`workload_history` and `crashes` must come out the same. Each step of the script is at a whole second, and the
network is quicker than half a second, so times are compared to the second.
"""

import random
from contextlib import suppress
from itertools import groupby, pairwise

from sqlalchemy import event

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.rules import parse_rules
from podcourier.edge.uplink.delivery import DeliverySettings
from tests.simulation import shop
from tests.simulation.cloud import Consumer
from tests.simulation.edge import Edge
from tests.simulation.network import START, Broker, Timeline

_HEARTBEAT_S = 60
_EXPECT = "expect: [{workload: till, min: 2}, {workload: scale}]"
_CLOSED = 'closed: [{time_zone: UTC, from: "08:02", to: "08:05"}]'  # START is at 08:00.
_RULES = [parse_rules(text) for text in ("{}", _EXPECT, f"{_EXPECT}\n{_CLOSED}")]
SECOND = f"round((julianday({{}}) - 2440587.5) * 86400) - {START}"
_STRETCHES = f"""SELECT workload, {SECOND.format("since")}, {SECOND.format("until")}, health, cause, planned
    FROM workload_history ORDER BY workload, since"""
_CRASHES = f"""SELECT uid, {SECOND.format("happened_at")}, workload, container, exit_code, reason, times
    FROM crashes ORDER BY 1, 2, exit_code"""


class Killed(BaseException):
    """No `except Exception` in the assessor may see it."""


class _Run:
    def __init__(self, store, rng, rules, clock_error):
        self.store, self.rng, self.timeline, self._rules = store, rng, Timeline(), rules
        store.reset(self.cloud_wall)
        self.broker = Broker(self.timeline, rng)
        self.consumers = [Consumer(self)]
        settings = DeliverySettings(_HEARTBEAT_S, "msgpack", rng.choice([1500, 100_000]))
        self.edge = Edge("shop", self, settings, 10**9, shop.as_record)
        self.edge.clock_error = clock_error
        self._assessor = Assessor(store.database)

    def cloud_wall(self):
        return START + self.timeline.now

    def after_commit(self):
        self._assess_all()

    def _assess_all(self):
        for _ in range(200):
            if not self._assessor.step(self._rules, self.cloud_wall()):
                return
        raise AssertionError("the assessor spins")

    def _disturb(self):
        """Called after each step of the script."""

    def _end_disturbances(self):
        pass

    def _run_until(self, moment):
        self.timeline.run(moment - self.timeline.now)

    def play(self, steps):
        edge = self.edge
        edge.site = steps[0].pods
        edge.start()
        for step in steps:
            self._run_until(step.at)
            self.consumers[0].expire()
            edge.site = step.pods
            edge.read_source()
            if step.off_for:
                self.timeline.run(0.2)
                edge.shut_down()
                self._run_until(step.at + step.off_for)
                edge.start()
            self._disturb()
        self._end_disturbances()
        self._run_until(steps[-1].at + 500)
        assert not edge.outbox.counters.held, "it never settles"
        self._assess_all()
        assert self._assessor.problem is None, self._assessor.problem
        return self.store.rows(_STRETCHES), self.store.rows(_CRASHES)


class _DisturbedRun(_Run):
    def __init__(self, store, rng, rules, clock_error):
        super().__init__(store, rng, rules, clock_error)
        self._cut_chance, self._assess_chance = rng.choice([0.2, 1]), rng.choice([0, 0.5, 1])
        self.edge.has_link = rng.random() < 0.8  # Or the cloud first hears of the site with its backlog.
        self.broker.loss, self.broker.repeats = rng.choice([0, 0.2]), rng.choice([0, 0.2])
        self.consumers[0].kill_chance = rng.choice([0, 0.1])
        self._restart_assessor()

    def _restart_assessor(self):
        self._assessor = Assessor(self.store.database, rows_per_step=self.rng.choice([1, 3, 1000]))

    def _kill_before_commit(self, _):
        self._restart_assessor()
        raise Killed

    def after_commit(self):
        """The assessor may be away or behind, and may be killed between two steps or within one."""
        while self.rng.random() < self._assess_chance * 0.6:
            if dies := self.rng.random() < 0.2:
                event.listen(self.store.database.engine, "commit", self._kill_before_commit)
            with suppress(Killed):
                self._assessor.step(self._rules, self.cloud_wall())
            if dies:
                event.remove(self.store.database.engine, "commit", self._kill_before_commit)
                self._restart_assessor()

    def _disturb(self):
        edge, rng = self.edge, self.rng
        if edge.has_link and rng.random() < self._cut_chance:
            edge.has_link = False
            edge.disconnect(is_noticed=rng.random() < 0.5)
        elif rng.random() > self._cut_chance + 0.4:
            edge.has_link = True
            edge.connect()
        if rng.random() < 0.1:
            edge.kill()
            edge.start()
        self.after_commit()

    def _end_disturbances(self):
        self.timeline.run(self.rng.choice([0, 200]))
        self.consumers[0].expire()
        self.after_commit()
        self.broker.loss = self.consumers[0].kill_chance = 0
        self.edge.has_link = True
        self.edge.connect()


def _check_shape(stretches):
    assert stretches, "no workload has a history"
    for _, own in groupby(stretches, lambda stretch: stretch[0]):
        for before, after in pairwise(own):
            assert before[2] is not None and before[2] <= after[1], f"{before} overlaps {after}"
    assert "unknown" not in {stretch[3] for stretch in stretches}, f"some stays unknown: {stretches}"


def _without_instants(stretches):
    """Leave out what held for under a second, and join what it had parted."""
    joined = []
    for workload, since, until, *state in stretches:
        if since == until:
            continue
        if joined and (joined[-1][0], joined[-1][2], *joined[-1][3:]) == (workload, since, *state):
            since = joined.pop()[1]
        joined.append((workload, since, until, *state))
    return joined


def compare_live_and_late(seed, store):
    rng = random.Random(seed)
    rules, clock_error = rng.choice(_RULES), rng.choice([0, 0, 3600])
    steps = shop.script(rng, START + clock_error)
    live_stretches, live_crashes = _Run(store, rng, rules, clock_error).play(steps)
    _check_shape(live_stretches)
    stretches, crashes = _DisturbedRun(store, rng, rules, clock_error).play(steps)
    assert crashes == live_crashes, f"crashes are {crashes}, but live {live_crashes}"
    stretches, live_stretches = _without_instants(stretches), _without_instants(live_stretches)
    late_only, live_only = set(stretches) - set(live_stretches), set(live_stretches) - set(stretches)
    assert stretches == live_stretches, (
        f"workload_history has {sorted(late_only)}, but live {sorted(live_only)}"
    )
