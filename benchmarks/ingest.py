"""Changes a second from the broker into the store, history included, beside two yardsticks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

from benchmarks.forwarding import forwarding_flags
from benchmarks.support import pods
from benchmarks.support.baselines import Changes, baseline, database_alone
from benchmarks.support.environment import DATABASES, Rig, expect_history
from benchmarks.support.figures import Figure, at_least
from benchmarks.support.fleet import Loads, backlogs, node_names, one_by_one, rounds, simulated


class _Workload:
    """Nodes with `each` pods, which are stored before the clock starts and then change `times` times."""

    def __init__(self, nodes: int, each: int, times: int, packing: Callable[..., Loads]) -> None:
        self.nodes, self.each, self.versions = node_names(nodes), each, range(1, times + 1)
        self.pods, self.count = nodes * each, nodes * each * times
        self.first_sights = rounds(self.nodes, each, range(1))
        self.changes = packing(self.nodes, each, self.versions)

    def unpacked(self, versions: range) -> Changes:
        return [
            (node, record)
            for version in versions
            for node in self.nodes
            for record in pods.records(node, self.each, [version])
        ]


def _rate(rig: Rig, kind: str, workload: _Workload, followed: bool = False) -> float:
    """From the first report to the last ack."""
    with rig.broker() as broker, rig.database(kind) as db, ExitStack() as running:
        flags = forwarding_flags(running.enter_context(rig.control_plane())) if followed else ["--no-feed"]
        running.enter_context(rig.cloud(broker, db, *flags))
        fleet = running.enter_context(simulated(broker.url, workload.nodes))
        fleet.deliver(workload.first_sights)
        seconds = fleet.deliver(workload.changes)
        expect_history(db, workload.pods + workload.count)
    return workload.count / seconds


def measure(rig: Rig) -> Iterator[Figure]:
    queued = _Workload(rig.scaled(100), each=100, times=10, packing=backlogs)
    single = _Workload(rig.scaled(1000), each=10, times=3, packing=one_by_one)
    seen, changes = queued.unpacked(range(1)), queued.unpacked(queued.versions)
    for kind in DATABASES:
        textbook = baseline(rig, kind, seen, changes[: rig.scaled(2000, 200)])
        yield Figure("the textbook baseline", f"{textbook:,.0f}/s", kind)
        alone = database_alone(rig, kind, seen, changes)
        yield Figure("the database alone", f"{alone:,.0f}/s", kind)

        drained = _rate(rig, kind, queued)
        yield Figure(f"a backlog of {queued.count:,} changes, feed off", f"{drained:,.0f}/s", kind)
        yield at_least("that backlog, against the baseline", drained / textbook, 15, "{:.1f} times", kind)
        yield at_least("that backlog, against the database alone", drained / alone, 0.5, "{:.0%}", kind)

        followed = _rate(rig, kind, queued, followed=True)
        yield Figure("that backlog, feed and forwarder on", f"{followed:,.0f}/s", kind)
        yield at_least("on, against off", followed / drained, 0.7, "{:.0%}", kind)

        trickled = _rate(rig, kind, single)
        yield Figure(f"reports of one record, from {len(single.nodes):,} nodes", f"{trickled:,.0f}/s", kind)
        yield at_least("those reports, against the baseline", trickled / textbook, 4, "{:.1f} times", kind)
