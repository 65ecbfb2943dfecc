"""Holds the first promise against real processes: each change reaches `history` once and in order.

The record of changes is the sites' own script, and owes nothing to the outbox or the wire. A site takes
its next step only when the edge's table of pods shows the last one, so the edge saw every step: one that
is killed before it wrote a step down finds that step still in the file.

Each round frees a share of the changes, harms one link, and kills one process just after records have
reached the store, so that the kill finds them on the move.
"""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from tests.soak.rig import Rig
from tests.support.programs import wait_until
from tests.support.scripted import Verdict, ask

_PODS = 40
_CHANGED_IN_A_STEP = 24
_REPLACED_EVERY = 4  # Steps.
_ROUNDS_OF_BACKLOG = 5  # Beyond this the run waits, or most records would travel after the last fault.
_PATIENCE_S = 300
_LINK_FAULTS = {
    "cut": lambda relay: relay.cut(),
    "stalled": lambda relay: relay.stall(),
    "stalled up": lambda relay: relay.stall("up"),
    "stalled down": lambda relay: relay.stall("down"),
    "slowed": lambda relay: relay.slow(10_000),
}


@dataclass(frozen=True)
class Plan:
    db: str = "sqlite"
    changes: int = 100_000
    kills: int = 100
    edges: int = 4
    seed: int = 1


@dataclass
class Result:
    plan: Plan
    changes: int
    kills: Counter
    kills_with_backlog: int
    link_faults: Counter
    verdict: Verdict
    complaints: list[str]
    seconds: float

    @property
    def passed(self):
        return self.verdict == Verdict() and not self.complaints

    def __str__(self):
        def tally(counts):
            return f"{counts.total()} ({', '.join(f'{kind} {n}' for kind, n in sorted(counts.items()))})"

        found = ", ".join(f"{n} {kind.replace('_', ' ')}" for kind, n in self.verdict._asdict().items())
        lines = [
            f"{self.changes:,} changes at {self.plan.edges} sites into {self.plan.db}, "
            f"seed {self.plan.seed}, {self.seconds:.0f} s",
            f"kill -9: {tally(self.kills)}; {self.kills_with_backlog} with changes still undelivered",
            f"link faults: {tally(self.link_faults)}",
            f"history: {found}",
        ]
        return "\n".join([*lines, *self.complaints, "passed" if self.passed else "FAILED"])


class _Script(threading.Thread):
    """Steps the sites until they have made `quota` changes."""

    def __init__(self, sites, seed):
        super().__init__(daemon=True)
        self._sites = [(site, random.Random(f"{seed} {site.node}")) for site in sites]
        self.quota = self.made = 0
        self.ended = threading.Event()

    def run(self):
        while not self.ended.wait(0.02):
            for site, rng in self._sites:
                if self.made < self.quota and site.recorded() == site.present():
                    _step(site, rng)
                    self.made = sum(len(each.changes) for each, _ in self._sites)


def _step(site, rng):
    names = list(site.pods)
    rng.shuffle(names)
    removed = [names.pop()] if names and site.steps % _REPLACED_EVERY == 0 else []
    new = [f"pod-{site.steps}-{index}" for index in range(_PODS - len(names))]
    site.change(*names[:_CHANGED_IN_A_STEP], *new, remove=removed)


def _turns(kinds, rng):
    """Every kind comes once before any comes again."""
    while True:
        yield from rng.sample(kinds, len(kinds))


class _Soak:
    def __init__(self, plan, rig, script):
        self._plan, self._rig, self._script = plan, rig, script
        self._rng = random.Random(plan.seed)
        self._victims = _turns([*rig.victims, "edge"], self._rng)
        self._faults = _turns(list(_LINK_FAULTS), self._rng)
        self.kills, self.link_faults, self.kills_with_backlog = Counter(), Counter(), 0

    def stored(self):
        self._rig.require_all_running()
        return ask(self._rig.db, "SELECT count(*) FROM history")[0][0]

    def play_round(self, number):
        rng, script, share = self._rng, self._script, self._plan.changes / self._plan.kills
        kind, fault = next(self._victims), next(self._faults)
        victim, program = rng.choice(self._rig.victims[kind]), rng.choice(self._rig.programs)

        if victim in self._rig.programs:  # To kill one that is still importing would prove nothing.
            wait_until(lambda: victim.is_at_work, _PATIENCE_S)
        wait_until(lambda: self.stored() >= script.quota - _ROUNDS_OF_BACKLOG * share, _PATIENCE_S)
        before = self.stored()
        script.quota = max(number * share, script.made + 1)
        wait_until(lambda: self.stored() > before, _PATIENCE_S, "records to move")
        _LINK_FAULTS[fault](program.relay)
        time.sleep(rng.uniform(0, 0.3))
        self.kills_with_backlog += script.made > self.stored()
        victim.kill()
        time.sleep(rng.uniform(0, 0.5))
        victim.start()
        program.relay.restore()
        self.kills[kind] += 1
        self.link_faults[fault] += 1

    def drain(self):
        """Then stop all, so that a late repeat would be in the store by the time that it is judged."""
        rig, script = self._rig, self._script
        wait_until(lambda: script.made >= script.quota, _PATIENCE_S, "the last steps")
        with suppress(AssertionError):  # The verdict says what is missing.
            wait_until(lambda: self.stored() >= script.made, _PATIENCE_S)
            wait_until(lambda: not any(site.status()["backlog"] for site in rig.sites), _PATIENCE_S)
        rig.require_all_running()
        for program in reversed(rig.programs):
            program.process.stop()


def _complaints(rig):
    for site in rig.sites:
        if site.stored(rig.db) != site.present():
            yield f"the pods of {site.node} differ from the site's"
    for program in rig.programs:
        if "Traceback" in program.process.log:
            yield f"{program.process.log_path.name} has a traceback"
    irregular = itertools.chain(
        ask(rig.db, "SELECT node, 'dropped history' FROM nodes WHERE history_dropped > 0"),
        ask(rig.db, "SELECT node, reason FROM node_history WHERE state = 'conflict' OR reason LIKE '%gap%'"),
        ask(rig.db, "SELECT node, reason FROM rejects"),
    )
    yield from (f"{node}: {what}" for node, what in irregular)


def soak(plan, folder, say):
    started = time.monotonic()
    with Rig() as rig:
        rig.build(folder, plan.db, plan.edges)
        script = _Script(rig.sites, plan.seed)
        script.start()
        rig.callback(script.ended.set)
        run = _Soak(plan, rig, script)
        for number in range(1, plan.kills + 1):
            run.play_round(number)
            if number % 10 == 0:
                say(f"{time.monotonic() - started:.0f} s: {number} kills, {script.made:,} changes")
        run.drain()
        return Result(
            plan,
            script.made,
            run.kills,
            run.kills_with_backlog,
            run.link_faults,
            Verdict(*map(sum, zip(*(site.verdict(rig.db) for site in rig.sites), strict=True))),
            list(_complaints(rig)),
            time.monotonic() - started,
        )
