"""Changes a second from the broker into the store, history included, compared with two baselines."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

from benchmarks.forwarding import forwarding_flags
from benchmarks.support import pods
from benchmarks.support.baselines import Changes, baseline, database_alone
from benchmarks.support.environment import DATABASES, Environment, expect_history
from benchmarks.support.figures import Figure, at_least
from benchmarks.support.fleet import NodeReports, backlogs, connect_fleet, node_names, one_by_one, rounds


class _Scenario:
    """Nodes with `each` pods, which are stored before the clock starts and then change `times` times."""

    def __init__(self, nodes: int, each: int, times: int, packing: Callable[..., NodeReports]) -> None:
        self.nodes, self.each, self.versions = node_names(nodes), each, range(1, times + 1)
        self.pods, self.count = nodes * each, nodes * each * times
        self.initial = rounds(self.nodes, each, range(1))
        self.changes = packing(self.nodes, each, self.versions)

    def unpacked(self, versions: range) -> Changes:
        return [
            (node, record)
            for version in versions
            for node in self.nodes
            for record in pods.records(node, self.each, [version])
        ]


def _rate(env: Environment, kind: str, scenario: _Scenario, forward: bool = False) -> float:
    """From the first report to the last ack."""
    with env.broker() as broker, env.database(kind) as db, ExitStack() as running:
        flags = forwarding_flags(running.enter_context(env.control_plane())) if forward else ["--no-feed"]
        running.enter_context(env.cloud(broker, db, *flags))
        fleet = running.enter_context(connect_fleet(broker.url, scenario.nodes))
        fleet.deliver(scenario.initial)
        seconds = fleet.deliver(scenario.changes)
        expect_history(db, scenario.pods + scenario.count)
    return scenario.count / seconds


def measure(env: Environment) -> Iterator[Figure]:
    queued = _Scenario(env.scaled(100), each=100, times=10, packing=backlogs)
    single = _Scenario(env.scaled(1000), each=10, times=3, packing=one_by_one)
    seen, changes = queued.unpacked(range(1)), queued.unpacked(queued.versions)
    for kind in DATABASES:
        textbook = baseline(env, kind, seen, changes[: env.scaled(2000, 200)])
        yield Figure("the textbook baseline", f"{textbook:,.0f}/s", kind)
        alone = database_alone(env, kind, seen, changes)
        yield Figure("the database alone", f"{alone:,.0f}/s", kind)

        drained = _rate(env, kind, queued)
        yield Figure(f"a backlog of {queued.count:,} changes, feed off", f"{drained:,.0f}/s", kind)
        yield at_least("that backlog, against the baseline", drained / textbook, 15, "{:.1f} times", kind)
        yield at_least("that backlog, against the database alone", drained / alone, 0.5, "{:.0%}", kind)

        followed = _rate(env, kind, queued, forward=True)
        yield Figure("that backlog, feed and forwarder on", f"{followed:,.0f}/s", kind)
        yield at_least("on, against off", followed / drained, 0.7, "{:.0%}", kind)

        trickled = _rate(env, kind, single)
        yield Figure(f"reports of one record, from {len(single.nodes):,} nodes", f"{trickled:,.0f}/s", kind)
        yield at_least("those reports, against the baseline", trickled / textbook, 4, "{:.1f} times", kind)
