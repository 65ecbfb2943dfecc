"""Status patches a second among 20,000 mirrors: the forwarder, that of 0.1.0, and a bare HTTP client.

They take turns on one API server, and only one runs at a time. A turn changes a sample of the pods and then
changes it back, so the next one finds the mirrors as its own store has them.
"""

import asyncio
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import aiohttp
import orjson

from benchmarks.support import pods
from benchmarks.support.environment import EARLIER, NOW, Environment, expect, scalar
from benchmarks.support.figures import MB, Figure, at_least
from benchmarks.support.fleet import NodeReports, SimulatedFleet, connect_fleet, node_names, pack_batches
from benchmarks.support.usage import cpu_per_item, resident_bytes
from podcourier.cloud.forward.plan.names import mirror_name
from podcourier.cloud.forward.settings import DEFAULT_MIRROR_NAMESPACE
from podcourier.kubeconfig import load_access
from podcourier_schemas.kubernetes import Json
from tests.support.servers import ControlPlane, Mosquitto

MIRRORS = f"/api/v1/namespaces/{DEFAULT_MIRROR_NAMESPACE}/pods"
_BARE = "a bare client"
_PODS_EACH = 50
_IN_FLIGHT = 16
_TURNS = 3
_THERE_AND_BACK = (1, 0)  # Versions of a pod: it exits, and runs again.
_IDLE_SHARE = 0.15  # Of a core. Renewing the Leases takes less.


class _Run(NamedTuple):
    """Seconds for one pod."""

    elapsed: float
    client_cpu: float
    server_cpu: float


def forwarding_flags(plane: ControlPlane) -> list[Any]:
    return ["--kubeconfig", plane.kubeconfig, "--create-nodes"]


def api_session(plane: ControlPlane) -> aiohttp.ClientSession:
    access = load_access(plane.kubeconfig)
    connector = aiohttp.TCPConnector(ssl=access.ssl_context())
    return aiohttp.ClientSession(
        access.server, headers=access.headers(), connector=connector, raise_for_status=True
    )


def wait_until_forwarded(fleet: SimulatedFleet, db: str, nodes: list[str]) -> None:
    # Nodes are served in turn, so while one has a pod left the query ends early, and takes little CPU.
    of_nodes = f"node IN ({', '.join(map(repr, nodes))})"
    query = f"SELECT EXISTS (SELECT 1 FROM pods WHERE {of_nodes} AND forward_state <> 'done')"
    fleet.idle_until(lambda: not scalar(db, query))


async def _collect_garbage(plane: ControlPlane) -> None:
    async with api_session(plane) as session:
        await (await session.get("/debug/pprof/heap?gc=1")).read()


def _timed(work: Callable[[], object], count: int, client: int, plane: ControlPlane) -> _Run:
    servers = [int((plane.folder / f"{name}.pid").read_text()) for name in ("apiserver", "etcd")]
    asyncio.run(_collect_garbage(plane))  # Else one client would pay for what the others left.
    started = time.monotonic()
    ours, *theirs = cpu_per_item(work, count, [client, *servers])
    return _Run((time.monotonic() - started) / count, ours, sum(theirs))


def _patch(node: str, record: Json) -> tuple[str, bytes]:
    status = {key: value for key, value in record["Status"].items() if key != "qosClass"}
    name = mirror_name(node, record["Namespace"], record["Name"])
    return f"{MIRRORS}/{name}/status", orjson.dumps({"status": status})


async def _send_patches(plane: ControlPlane, patches: list[tuple[str, bytes]]) -> None:
    remaining, merge = iter(patches), {"Content-Type": "application/merge-patch+json"}

    async def work(session: aiohttp.ClientSession) -> None:
        for path, body in remaining:
            async with session.patch(path, data=body, headers=merge) as answer:
                await answer.read()

    async with api_session(plane) as session:
        await asyncio.gather(*(work(session) for _ in range(_IN_FLIGHT)))


def _bare_client(plane: ControlPlane, nodes: list[str], version: int) -> _Run:
    """Ready-made merge patches, the API server's quickest write. No answer is parsed."""
    patches = [_patch(node, each) for node in nodes for each in pods.records(node, _PODS_EACH, [version])]
    return _timed(lambda: asyncio.run(_send_patches(plane, patches)), len(patches), os.getpid(), plane)


class _Cloud:
    """One release's cloud, with a store of its own."""

    def __init__(self, env: Environment, plane: ControlPlane, broker: Mosquitto, release: str) -> None:
        self._plane, self._broker, self._db = plane, broker, env.enter_context(env.database("SQLite"))
        flags = [*forwarding_flags(plane), "--forward-rate", 100_000, "--no-feed"]
        self._start = partial(env.cloud, broker, self._db, *flags, release=release)
        self._sent: Counter[str] = Counter()
        self.restarts_s: list[float] = []
        self.peak_bytes = 0

    def load(self, nodes: list[str]) -> _Run:
        with self._running(nodes):
            return self._change(nodes, _PODS_EACH, 0)

    def take_turn(self, nodes: list[str], sample: list[str]) -> list[_Run]:
        started = time.monotonic()
        with self._running(nodes):
            there, back = _THERE_AND_BACK
            self._change(nodes[-1:], 1, there)
            self.restarts_s.append(time.monotonic() - started)
            self._change(nodes[-1:], 1, back)
            self._fleet.idle_until(self._is_idle)  # It has compared every mirror with the store.
            return [self._change(sample, _PODS_EACH, version) for version in _THERE_AND_BACK]

    @contextmanager
    def _running(self, nodes: list[str]) -> Iterator[None]:
        with self._start() as process, connect_fleet(self._broker.url, nodes) as self._fleet:
            self._pid = process.pid
            self._fleet.heartbeat_all()
            yield
            self.peak_bytes = max(self.peak_bytes, resident_bytes(process.pid, peak=True))

    def _is_idle(self) -> bool:
        return cpu_per_item(partial(self._fleet.idle, 1), 1, [self._pid])[0] < _IDLE_SHARE

    def _change(self, nodes: list[str], each: int, version: int) -> _Run:
        """Bring `each` pod of these nodes to this version, and wait until the API server has them."""
        reports: NodeReports = {}
        for node in nodes:
            records = [one | {"At": time.time_ns() // 10**6} for one in pods.records(node, each, [version])]
            reports[node] = pack_batches(node, self._sent[node], [records])
            self._sent[node] += each

        def forward() -> None:
            self._fleet.deliver(reports)
            wait_until_forwarded(self._fleet, self._db, nodes)

        run = _timed(forward, len(nodes) * each, self._pid, self._plane)
        last = pods.record(nodes[-1], each - 1, version)
        mirror = self._plane.call("GET", _patch(nodes[-1], last)[0])
        expect("a mirror's states", _states(mirror["status"]), _states(last["Status"]))
        return run


def _states(status: Json) -> list[list[str]]:
    return [list(container["state"]) for container in status["containerStatuses"]]


def _figures(client: str, what: str, run: _Run) -> Iterator[Figure]:
    yield Figure(what, f"{1 / run.elapsed:,.0f}/s", client)
    yield Figure("its CPU for each", f"{run.client_cpu * 1000:.2f} ms", client)
    yield Figure("the API server's and etcd's", f"{run.server_cpu * 1000:.2f} ms", client)


def measure(env: Environment) -> Iterator[Figure]:
    nodes = node_names(env.scaled(400))
    sample, mirrors = nodes[: env.scaled(40)], len(nodes) * _PODS_EACH
    runs: dict[str, list[_Run]] = defaultdict(list)
    with env.control_plane() as plane, env.broker() as broker:
        clouds = {release: _Cloud(env, plane, broker, release) for release in (NOW, EARLIER)}
        made = clouds[NOW].load(nodes)
        clouds[EARLIER].load(nodes)  # It finds the mirrors made.
        for _ in range(_TURNS):
            for release, cloud in clouds.items():
                runs[release] += cloud.take_turn(nodes, sample)
            runs[_BARE] += [_bare_client(plane, sample, version) for version in _THERE_AND_BACK]
    means = {client: _Run(*map(fmean, zip(*own, strict=True))) for client, own in runs.items()}
    for client, mean in means.items():
        yield from _figures(client, f"changes, among {mirrors:,} mirrors", mean)
    against, bare = "that rate, against the bare client's", means[_BARE].elapsed
    yield at_least(against, bare / means[NOW].elapsed, 0.8, "{:.0%}", NOW)
    yield Figure(against, f"{bare / means[EARLIER].elapsed:.0%}", EARLIER)
    yield Figure("making those mirrors, with their statuses", f"{1 / made.elapsed:,.0f}/s", NOW)
    for release, cloud in clouds.items():
        yield Figure(
            "from a restart until a change is forwarded", f"{fmean(cloud.restarts_s):.1f} s", release
        )
        yield Figure("the cloud's peak memory", f"{cloud.peak_bytes / MB:.0f} MB", release)
