"""Changes a second from the broker into the store, history included, beside two yardsticks."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks import pods
from benchmarks.figures import Figure, at_least
from benchmarks.fleet import Load, backlog, node_names, reports, simulated
from benchmarks.forwarding import forwarding_flags
from benchmarks.rig import DATABASES, Rig, expect, scalar
from benchmarks.yardsticks import baseline, database_alone
from podcourier_schemas.kubernetes import Json

_CHANGES_OF_A_POD = 10


class Workload(NamedTuple):
    first_sights: dict[str, list[Load]]
    changes: dict[str, list[Load]]

    @property
    def pods(self) -> int:
        return sum(loads[-1].through for loads in self.first_sights.values())

    @property
    def count(self) -> int:
        return sum(
            loads[-1].through - self.first_sights[node][-1].through for node, loads in self.changes.items()
        )


def first_sights(nodes: list[str], each: int) -> dict[str, list[Load]]:
    return {node: reports(node, 0, [pods.records(node, each, range(1))]) for node in nodes}


def backlogs(changes: dict[str, list[Json]], each: int) -> Workload:
    loads = {node: backlog(node, each, own) for node, own in changes.items()}
    return Workload(first_sights(list(changes), each), loads)


def one_by_one(nodes: list[str], each: int, rounds: int) -> Workload:
    """Each pod changes `rounds` times, and each change is a report."""
    singles = {
        node: [[record] for record in pods.records(node, each, range(1, rounds + 1))] for node in nodes
    }
    return Workload(first_sights(nodes, each), {node: reports(node, each, singles[node]) for node in nodes})


def rate(rig: Rig, kind: str, workload: Workload, followed: bool = False) -> float:
    """Changes a second, from the first report to the last ack."""
    with ExitStack() as running:
        broker, db = running.enter_context(rig.broker()), running.enter_context(rig.database(kind))
        flags = forwarding_flags(running.enter_context(rig.control_plane())) if followed else ["--no-feed"]
        running.enter_context(rig.cloud(broker, db, *flags))
        fleet = running.enter_context(simulated(broker.url, list(workload.first_sights)))
        fleet.deliver(workload.first_sights)
        seconds = fleet.deliver(workload.changes)
        expect("history rows", scalar(db, "SELECT count(*) FROM history"), workload.pods + workload.count)
    return workload.count / seconds


def measure(rig: Rig) -> Iterator[Figure]:
    nodes, each = node_names(rig.scaled(100)), 100
    changes = {node: pods.records(node, each, range(1, _CHANGES_OF_A_POD + 1)) for node in nodes}
    queued, single = backlogs(changes, each), one_by_one(node_names(rig.scaled(1000)), 10, 3)
    seen = [(node, record) for node in nodes for record in pods.records(node, each, range(1))]
    in_turn = [pair for turn in zip(*changes.values(), strict=True) for pair in zip(nodes, turn, strict=True)]
    for kind in DATABASES:
        textbook = baseline(rig, kind, seen, in_turn[: rig.scaled(2000, 200)])
        yield Figure("the textbook baseline", f"{textbook:,.0f}/s", kind)
        alone = database_alone(rig, kind, seen, in_turn)
        yield Figure("the database alone", f"{alone:,.0f}/s", kind)

        drained = rate(rig, kind, queued)
        yield Figure(f"a backlog of {queued.count:,} changes, feed off", f"{drained:,.0f}/s", kind)
        yield at_least("that backlog, against the baseline", drained / textbook, 15, "{:.1f} times", kind)
        yield at_least("that backlog, against the database alone", drained / alone, 0.5, "{:.0%}", kind)

        followed = rate(rig, kind, queued, followed=True)
        yield Figure("that backlog, feed and forwarder on", f"{followed:,.0f}/s", kind)
        yield at_least("on, against off", followed / drained, 0.7, "{:.0%}", kind)

        trickled = rate(rig, kind, single)
        yield Figure(f"reports of one record, from {len(single.changes):,} nodes", f"{trickled:,.0f}/s", kind)
        yield at_least("those reports, against the baseline", trickled / textbook, 4, "{:.1f} times", kind)
