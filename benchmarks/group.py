"""Two consumers on one Postgres: what the second adds, and how soon it takes over from the one that leads."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.forwarding import forwarding_flags, wait_until_forwarded
from benchmarks.support.environment import Rig, expect_history
from benchmarks.support.figures import Figure, at_most
from benchmarks.support.fleet import node_names, rounds, simulated

_GROUP = ("--group", "benchmark")
_PODS_EACH = 30


def _rate(rig: Rig, consumers: int) -> float:
    nodes, versions = node_names(rig.scaled(1000)), range(1, 4)
    first_sights, changes = rounds(nodes, _PODS_EACH, range(1)), rounds(nodes, _PODS_EACH, versions)
    with rig.broker() as broker, rig.database("Postgres") as db, ExitStack() as running:
        for _ in range(consumers):
            running.enter_context(rig.cloud(broker, db, *_GROUP, "--no-feed"))
        fleet = running.enter_context(simulated(broker.url, nodes))
        fleet.deliver(first_sights)
        seconds = fleet.deliver(changes)
        expect_history(db, len(nodes) * _PODS_EACH * versions.stop)
    return len(nodes) * _PODS_EACH * len(versions) / seconds


def _takeover(rig: Rig) -> Iterator[Figure]:
    """The consumer that started first forwards. It is killed with reports in its hands."""
    nodes, each, versions = node_names(rig.scaled(50, 10)), 2, range(1, 20)
    changes = rounds(nodes, each, versions)
    with rig.control_plane() as plane, rig.broker() as broker, rig.database("Postgres") as db:
        flags = [*_GROUP, *forwarding_flags(plane)]
        with rig.cloud(broker, db, *flags) as leader, simulated(broker.url, nodes) as fleet:
            fleet.deliver(rounds(nodes, each, range(1)))
            wait_until_forwarded(fleet, db)
            with rig.cloud(broker, db, *flags):
                fleet.start(changes)
                fleet.step()
                leader.kill()
                killed_at = time.monotonic()
                fleet.finish()
                stored = time.monotonic() - killed_at
                wait_until_forwarded(fleet, db)
                forwarded = time.monotonic() - killed_at
        expect_history(db, len(nodes) * each * versions.stop)
    yield at_most("from `kill -9` of the leader until all is stored, once each", stored, 15, "{:.1f} s")
    yield at_most("until all is on the API server", forwarded, 15, "{:.1f} s")


def measure(rig: Rig) -> Iterator[Figure]:
    one, two = _rate(rig, 1), _rate(rig, 2)
    yield Figure("one consumer", f"{one:,.0f}/s")
    yield Figure("two consumers", f"{two:,.0f}/s")
    yield Figure("what the second adds", f"{two / one - 1:+.0%}")
    yield from _takeover(rig)
