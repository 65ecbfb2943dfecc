"""Plays troubles whose incidents are known beforehand, while the cloud is killed between and within its steps.

Each trouble is far from the thresholds, so the script alone says what must be told. The one exception is an
outage in which the cloud is killed: that starts the wait again, so it must be told only if enough of it is left.
"""

import random
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import event

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.assess.rules import Rules
from podcourier.edge.uplink.delivery import DeliverySettings
from tests.simulation import shop
from tests.simulation.cloud import Consumer
from tests.simulation.edge import Edge
from tests.simulation.health import SECOND, Killed
from tests.simulation.network import START, Broker, Timeline

_WAIT_S, _HEARTBEAT_S, _TICK_S = 120, 30, 20
_BEGINS_S, _POWER_CUT_S, _ENDS_S = 200, 1600, 2500
_SURELY_NOTICED_S = _WAIT_S + 3 * _TICK_S
_WORKLOADS = ("a", "b", "c")
_INCIDENTS = f"""SELECT id, kind, workload, {SECOND.format("started_at")}, {SECOND.format("ended_at")}, offline
    FROM incidents ORDER BY id"""


class Truth(NamedTuple):
    kind: str
    workload: str | None
    since: int
    until: int

    def is_shown_by(self, kind, workload, since, until, kills):
        """An outage begins when the site was last heard. The cloud samples its problems, and a kill loses a sample."""
        lost = sum(0 <= at - edge <= 5 * _TICK_S for at in kills for edge in (self.since, self.until))
        slack = _HEARTBEAT_S + 1 if kind == "node-offline" else (2 + lost) * _TICK_S if kind == "cloud" else 1
        is_on_time = (
            until is not None and abs(since - self.since) <= slack and abs(until - self.until) <= slack
        )
        return (kind, workload) == self[:2] and is_on_time


def _as_record(uid, pod):
    return shop.as_record(uid, pod) | {"Name": uid}


class _Run:
    def __init__(self, store, rng):
        self.store, self.rng, self.timeline = store, rng, Timeline()
        store.reset(self.cloud_wall)
        self.broker = Broker(self.timeline, rng)
        self.consumers = [Consumer(self)]
        settings = DeliverySettings(_HEARTBEAT_S, "msgpack", rng.choice([1500, 100_000]))
        self.edge = Edge("shop", self, settings, 10**9, _as_record)
        self.edge.site = dict.fromkeys(_WORKLOADS, shop.Pod("scale", START, START))
        self.truth, self.absences, self.kills = [], [], []
        self._problems, self._kill_chance = {"broker": None}, rng.choice([0, 0.03, 0.15])
        self._restart_cloud()

    def cloud_wall(self):
        return START + self.timeline.now

    def _at(self, moment, action, *arguments):
        self.timeline.after(moment - self.timeline.now, action, *arguments)

    def _restart_cloud(self):
        self.kills.append(self.timeline.now)
        self.consumers[0].kill()
        self._assessor = Assessor(self.store.database, rows_per_step=self.rng.choice([2, 1000]))
        self._tracker = Tracker(self.store.database, _WAIT_S, self.cloud_wall())

    def after_commit(self):
        """The cloud's jobs run at each tick, and so find ingest ahead of them by a random amount."""

    def _work(self):
        for _ in range(self.rng.choice([0, 1, 100, 100, 100])):
            if not self._assessor.step(Rules(), self.cloud_wall()):
                break
        self._tracker.search(self.cloud_wall())
        self._tracker.tick([self._problems], self.cloud_wall())
        while self._tracker.has_work:
            self._tracker.work(self.cloud_wall())
        assert (self._assessor.problem, self._tracker.problem) == (None, None)

    def _tick(self):
        self.timeline.after(_TICK_S, self._tick)
        if not self._problems["broker"]:
            self.consumers[0].expire()
        if self.timeline.now > _ENDS_S - 300 or self.rng.random() >= self._kill_chance:
            return self._work()

        def maybe_die(_):
            if self.rng.random() < 0.5:
                raise Killed

        event.listen(self.store.database.engine, "commit", maybe_die)
        with suppress(Killed):
            self._work()
        event.remove(self.store.database.engine, "commit", maybe_die)
        self._restart_cloud()

    def _set(self, name, **fields):
        self.edge.site[name] = replace(self.edge.site[name], **fields)
        self.edge.read_source()

    def _crash(self, name):
        self._set(name, ready=False, ended=(1, self.edge.site[name].started, round(self.cloud_wall())))

    def _restart(self, name):
        pod, now = self.edge.site[name], round(self.cloud_wall())
        self._set(
            name, ready=True, started=now, restarts=pod.restarts + 1, ended=None, ended_before=pod.ended
        )

    def _plan_workload(self, name):
        rng, since = self.rng, self.rng.randrange(_BEGINS_S, 700)
        story = rng.choice(["blip", "down", "flaps", "loop"])
        count, down_s, period_s = {
            "blip": (2, 10, 100),
            "down": (1, rng.randrange(140, 600), 0),
            "flaps": (rng.randint(3, 6), 50, 110),
            "loop": (rng.randint(3, 6), 5, 30),
        }[story]
        for at in (since + number * period_s for number in range(count)):
            if story == "flaps":
                self._at(at, lambda: self._set(name, ready=False))
                self._at(at + down_s, lambda: self._set(name, ready=True))
            else:
                self._at(at, self._crash, name)
                self._at(at + down_s, self._restart, name)
        if story != "blip":
            kind, until = ("crash-loop", at + 600) if story == "loop" else ("workload-down", at + down_s)
            self.truth.append(Truth(kind, name, since, until))

    def _set_link(self, works):
        self.edge.has_link = works
        self.edge.connect() if works else self.edge.disconnect(is_noticed=self.rng.random() < 0.5)

    def _set_broker(self, works):
        self._problems["broker"], self.edge.has_link = None if works else "refused", works
        self.consumers[0].kill()
        self.edge.connect() if works else self.edge.disconnect(is_noticed=False)

    def _set_power(self, works):
        self.edge.disconnect(is_noticed=False)
        self.edge.reboot()
        if works:
            self.edge.start()

    def _plan_absence(self, switch, since, lasts_s):
        self._at(since + 0.5, switch, False)
        self._at(since + lasts_s + 0.5, switch, True)
        self.absences.append((since, since + lasts_s))
        if lasts_s > _WAIT_S:
            names = ("cloud", "broker") if switch == self._set_broker else ("node-offline", None)
            self.truth.append(Truth(*names, since, since + lasts_s))

    def play(self):
        rng, at = self.rng, _BEGINS_S
        for name in _WORKLOADS:
            self._plan_workload(name)
        while (at := at + rng.randrange(200)) < _POWER_CUT_S - 500:
            lasts_s = min(rng.choice([20, 300, 900]), _POWER_CUT_S - 250 - at)
            self._plan_absence(rng.choice([self._set_link, self._set_link, self._set_broker]), at, lasts_s)
            at += lasts_s + 250
        self._plan_absence(self._set_power, _POWER_CUT_S, rng.choice([20, 300]))
        self.edge.start()
        self._tick()
        self.timeline.run(_ENDS_S)

    def may_be_missed(self, truth):
        if truth.kind not in ("cloud", "node-offline") or truth.since == _POWER_CUT_S:
            return False
        times = [truth.since, *(at for at in self.kills if truth.since < at < truth.until), truth.until]
        return max(later - earlier for earlier, later in pairwise(times)) < _SURELY_NOTICED_S


def check_incidents(seed, store):
    run = _Run(store, random.Random(seed))
    run.play()
    told = defaultdict(list)
    for incident, what in store.rows("SELECT incident_id, event FROM incident_event_rows ORDER BY id"):
        told[incident].append(what)
    untold = set(run.truth)
    for incident, *row, offline in store.rows(_INCIDENTS):
        truth = next((each for each in untold if each.is_shown_by(*row, run.kills)), None)
        assert truth, f"the incident {row} is none of {sorted(untold, key=str)}"
        untold.remove(truth)
        events = told.pop(incident, [])
        # A return tells again what is still down.
        starts = (
            [0]
            if offline
            else range(1, 2 + sum(truth.since < until < truth.until for _, until in run.absences))
        )
        is_whole = any(events == ["opened"] * count + ["ended"] for count in starts)
        assert is_whole, f"of {truth} is told {events}"
        if truth.kind in ("workload-down", "crash-loop"):
            was_away = any(since < truth.since and truth.until < until for since, until in run.absences)
            is_near = any(since - 40 < truth.until < until + 40 for since, until in run.absences)
            assert was_away <= offline <= is_near, f"{truth} has offline = {offline}"
    assert not told, f"events have no incident: {told}"
    missed = [each for each in untold if not run.may_be_missed(each)]
    assert not missed, f"{missed} is never told"
