"""Two consumers on one Postgres: what the second adds, and how soon it takes over from the leader."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.forwarding import forwarding_flags, wait_until_forwarded
from benchmarks.support.environment import Environment, expect_history
from benchmarks.support.figures import Figure, at_most
from benchmarks.support.fleet import NodeReports, connect_fleet, node_names, rounds

_GROUP = ("--group", "benchmark")
_PODS_EACH = 30
_VERSIONS = range(1, 4)


def _rate(env: Environment, consumers: int, initial: NodeReports, changes: NodeReports) -> float:
    nodes = list(initial)
    with env.broker() as broker, env.database("Postgres") as db, ExitStack() as running:
        for _ in range(consumers):
            running.enter_context(env.cloud(broker, db, *_GROUP, "--no-feed"))
        fleet = running.enter_context(connect_fleet(broker.url, nodes))
        fleet.deliver(initial)
        seconds = fleet.deliver(changes)
        expect_history(db, len(nodes) * _PODS_EACH * _VERSIONS.stop)
    return len(nodes) * _PODS_EACH * len(_VERSIONS) / seconds


def _takeover(env: Environment) -> Iterator[Figure]:
    """The first consumer becomes the leader, and is killed while it has uncommitted reports."""
    nodes, each, versions = node_names(env.scaled(50, 10)), 2, range(1, 20)
    changes = rounds(nodes, each, versions)
    with env.control_plane() as plane, env.broker() as broker, env.database("Postgres") as db:
        flags = [*_GROUP, *forwarding_flags(plane)]
        with env.cloud(broker, db, *flags) as leader, connect_fleet(broker.url, nodes) as fleet:
            fleet.deliver(rounds(nodes, each, range(1)))
            wait_until_forwarded(fleet, db, nodes)
            with env.cloud(broker, db, *flags):
                fleet.start(changes)
                fleet.step()
                leader.kill()
                killed_at = time.monotonic()
                fleet.finish()
                stored = time.monotonic() - killed_at
                wait_until_forwarded(fleet, db, nodes)
                forwarded = time.monotonic() - killed_at
        expect_history(db, len(nodes) * each * versions.stop)
    yield at_most("from `kill -9` of the leader until all is stored, once each", stored, 15, "{:.1f} s")
    yield at_most("until all is on the API server", forwarded, 15, "{:.1f} s")


def measure(env: Environment) -> Iterator[Figure]:
    nodes = node_names(env.scaled(400))
    initial, changes = rounds(nodes, _PODS_EACH, range(1)), rounds(nodes, _PODS_EACH, _VERSIONS)
    one, two = (_rate(env, consumers, initial, changes) for consumers in (1, 2))
    yield Figure("one consumer", f"{one:,.0f}/s")
    yield Figure("two consumers", f"{two:,.0f}/s")
    yield Figure("what the second adds", f"{two / one - 1:+.0%}")
    yield from _takeover(env)
