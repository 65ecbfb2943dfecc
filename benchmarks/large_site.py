"""The cloud's CPU for one change at a site of 10,000 pods, against one of 100, with everything on.

Half of each site's pods are workloads of their own, and the others are the replicas of two workloads.
"""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.forwarding import forwarding_flags, wait_until_forwarded
from benchmarks.support import pods
from benchmarks.support.environment import EARLIER, NOW, Environment, expect, expect_history, is_judged
from benchmarks.support.figures import TIMES, Figure, at_most
from benchmarks.support.fleet import PackedReport, SimulatedFleet, connect_fleet, pack_batches
from benchmarks.support.usage import cpu_per_item
from podcourier.link.topics import Topics
from podcourier_schemas.kubernetes import Json
from tests.support.network.subscriber import retained
from tests.support.servers import ControlPlane

_SHAPES = ("a workload of one pod", "a workload of a quarter of the pods")  # By a pod's index, even or odd.
_CRASH = range(1, pods.CHANGES_PER_CRASH + 1)  # Versions of a pod.
_CRASHES = 10
_PAUSE_S = 0.2
_PODS_IN_A_REPORT = 200
_IDLE_S = 4
_QUIET_SHARE = 0.1  # Of a core.


class _Site:
    def __init__(self, node: str, size: int) -> None:
        self.node, self.size, self.sent = node, size, 0

    def record(self, index: int, version: int) -> Json:
        if index % 2 == 0:
            return pods.record(self.node, 2 + index // 2, version, time.time())
        replica = pods.record(f"{self.node}-{index}", index // 2 % 2, version, time.time())
        replica["Pod"]["spec"]["nodeName"] = self.node
        return replica | {"Name": f"{replica['Name']}{index}"}

    def reports(self, records: list[Json]) -> dict[str, list[PackedReport]]:
        batches = (records[at : at + _PODS_IN_A_REPORT] for at in range(0, len(records), _PODS_IN_A_REPORT))
        after, self.sent = self.sent, self.sent + len(records)
        return {self.node: pack_batches(self.node, after, batches)}


def _idle_share(fleet: SimulatedFleet, pid: int, seconds: int) -> float:
    return cpu_per_item(partial(fleet.idle, seconds), seconds, [pid])[0]


def _cpu_of_a_change(
    fleet: SimulatedFleet, pid: int, site: _Site, indexes: range, idle_share: float
) -> float:
    def crash_each() -> None:
        for index in indexes:
            for version in _CRASH:
                fleet.deliver(site.reports([site.record(index, version)]))
                fleet.idle(_PAUSE_S)
        fleet.idle(_PAUSE_S)

    started, count = time.monotonic(), len(indexes) * len(_CRASH)
    [spent] = cpu_per_item(crash_each, count, [pid])
    return spent - idle_share * (time.monotonic() - started) / count


def _measure_on(env: Environment, plane: ControlPlane, release: str) -> Iterator[Figure]:
    sites = _Site("small", 100), _Site("large", env.scaled(10_000, 200))
    nodes, crashes = [site.node for site in sites], env.scaled(_CRASHES, 5)
    flags = *forwarding_flags(plane), "--forward-rate", 100_000
    with env.broker() as broker, env.database("SQLite") as db, connect_fleet(broker.url, nodes) as fleet:
        # The store is filled first, so that the feed's audit finds it full, and is not due again for minutes.
        with env.cloud(broker, db, "--no-feed", release=release):
            for site in sites:
                fleet.deliver(site.reports([site.record(index, 0) for index in range(site.size)]))
        with env.cloud(broker, db, *flags, release=release) as cloud:
            fleet.heartbeat_all()
            wait_until_forwarded(fleet, db, nodes)
            fleet.idle_until(lambda: release == EARLIER or is_judged(db))
            fleet.idle_until(lambda: _idle_share(fleet, cloud.pid, 2) < _QUIET_SHARE)
            idle_share = _idle_share(fleet, cloud.pid, _IDLE_S)
            for first, shape in enumerate(_SHAPES):
                indexes = range(first, 2 * crashes, 2)
                costs = [_cpu_of_a_change(fleet, cloud.pid, site, indexes, idle_share) for site in sites]
                for site, cost in zip(sites, costs, strict=True):
                    yield Figure(f"{shape}, at {site.size:,} pods", f"{cost * 1000:.1f} ms", release)
                bound = 2 if release == NOW else None
                yield at_most(f"{shape}: large against small", costs[1] / costs[0], bound, TIMES, release)
            wait_until_forwarded(fleet, db, nodes)
            last = sites[1].record(indexes[-1], _CRASH[-1])
            [fed] = retained(broker.port, Topics().pod("large", last["Namespace"], last["Name"])).values()
            expect(
                "the last pod's restarts on the feed",
                fed["Status"]["containerStatuses"][0]["restartCount"],
                1,
            )
        expect_history(db, sum(site.sent for site in sites))


def measure(env: Environment) -> Iterator[Figure]:
    with env.control_plane() as plane:  # The second cloud takes over the mirrors of the first.
        for release in (NOW, EARLIER):
            yield from _measure_on(env, plane, release)
