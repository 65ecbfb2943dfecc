"""Status patches a second on a real API server: the forwarder compared with a bare HTTP client."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import aiohttp
import orjson

from benchmarks.support import pods
from benchmarks.support.environment import Environment, scalar
from benchmarks.support.figures import Figure, at_least
from benchmarks.support.fleet import NodeReports, SimulatedFleet, connect_fleet, node_names, rounds
from benchmarks.support.usage import cpu_per_item
from podcourier.cloud.forward.plan.names import mirror_name
from podcourier.cloud.forward.settings import DEFAULT_MIRROR_NAMESPACE
from podcourier.kubeconfig import load_access
from podcourier_schemas.kubernetes import Json
from tests.support.servers import ControlPlane

MIRRORS = f"/api/v1/namespaces/{DEFAULT_MIRROR_NAMESPACE}/pods"
_PODS_EACH = 50
_IN_FLIGHT = 16


class _Run(NamedTuple):
    rate: float
    client_cpu_s: float
    server_cpu_s: float

    def figures(self, what: str) -> Iterator[Figure]:
        yield Figure(what, f"{self.rate:,.0f}/s", "rate")
        yield Figure(what, f"{self.client_cpu_s * 1000:.2f} ms", "its CPU for a pod")
        yield Figure(what, f"{self.server_cpu_s * 1000:.2f} ms", "the API server's and etcd's")


def forwarding_flags(plane: ControlPlane) -> list[Any]:
    return ["--kubeconfig", plane.kubeconfig, "--create-nodes"]


def api_session(plane: ControlPlane) -> aiohttp.ClientSession:
    access = load_access(plane.kubeconfig)
    connector = aiohttp.TCPConnector(ssl=access.ssl_context())
    return aiohttp.ClientSession(
        access.server, headers=access.headers(), connector=connector, raise_for_status=True
    )


def wait_until_forwarded(fleet: SimulatedFleet, db: str) -> None:
    fleet.idle_until(lambda: not scalar(db, "SELECT count(*) FROM pods WHERE forward_state <> 'done'"))


def _patch(node: str, record: Json) -> tuple[str, bytes]:
    status = {key: value for key, value in record["Status"].items() if key != "qosClass"}
    name = mirror_name(node, record["Namespace"], record["Name"])
    return f"{MIRRORS}/{name}/status", orjson.dumps({"status": status})


async def _bare_client(plane: ControlPlane, patches: list[tuple[str, bytes]]) -> None:
    """Ready-made merge patches, the API server's quickest write. No answer is parsed."""
    remaining, merge = iter(patches), {"Content-Type": "application/merge-patch+json"}

    async def work(session: aiohttp.ClientSession) -> None:
        for path, body in remaining:
            async with session.patch(path, data=body, headers=merge) as answer:
                await answer.read()

    async with api_session(plane) as session:
        await asyncio.gather(*(work(session) for _ in range(_IN_FLIGHT)))


def _timed(work: Callable[[], object], count: int, client: int, plane: ControlPlane) -> _Run:
    servers = [int((plane.folder / f"{name}.pid").read_text()) for name in ("apiserver", "etcd")]
    started = time.monotonic()
    ours, *theirs = cpu_per_item(work, count, [client, *servers])
    return _Run(count / (time.monotonic() - started), ours, sum(theirs))


def _forward(fleet: SimulatedFleet, db: str, reports: NodeReports) -> None:
    fleet.deliver(reports)
    wait_until_forwarded(fleet, db)


def measure(env: Environment) -> Iterator[Figure]:
    nodes = node_names(env.scaled(60))
    initial, changes = (rounds(nodes, _PODS_EACH, range(version, version + 1)) for version in (0, 1))
    patches = [_patch(node, each) for node in nodes for each in pods.records(node, _PODS_EACH, [4])]
    count = len(patches)
    with env.control_plane() as plane, env.broker() as broker, env.database("SQLite") as db:
        with (
            env.cloud(broker, db, *forwarding_flags(plane), "--forward-rate", 100_000, "--no-feed") as cloud,
            connect_fleet(broker.url, nodes) as fleet,
        ):
            created = _timed(lambda: _forward(fleet, db, initial), count, cloud.pid, plane)
            patched = _timed(lambda: _forward(fleet, db, changes), count, cloud.pid, plane)
        bare = _timed(lambda: asyncio.run(_bare_client(plane, patches)), count, os.getpid(), plane)
    yield from created.figures(f"the forwarder, making {count:,} mirrors with their statuses")
    yield from patched.figures("the forwarder, with a change to each")
    yield from bare.figures("a bare client, with a change to each")
    yield at_least("the forwarder, against the bare client", patched.rate / bare.rate, 0.8, "{:.0%}", "rate")
