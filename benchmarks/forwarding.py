"""Status patches a second on a real API server: the forwarder beside a bare HTTP client."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

import aiohttp
import orjson

from benchmarks import pods
from benchmarks.figures import Figure, at_least
from benchmarks.fleet import Fleet, node_names, rounds, simulated
from benchmarks.rig import Rig, scalar
from podcourier.cloud.forward.names import mirror_name
from podcourier.cloud.forward.settings import DEFAULT_MIRROR_NAMESPACE
from podcourier.kubeconfig import load_access
from podcourier_schemas.kubernetes import Json
from tests.support.servers import ControlPlane

MIRRORS = f"/api/v1/namespaces/{DEFAULT_MIRROR_NAMESPACE}/pods"
_PODS_EACH = 50
_IN_FLIGHT = 16


def forwarding_flags(plane: ControlPlane) -> list[Any]:
    return ["--kubeconfig", plane.kubeconfig, "--create-nodes"]


def api_session(plane: ControlPlane) -> aiohttp.ClientSession:
    access = load_access(plane.kubeconfig)
    connector = aiohttp.TCPConnector(ssl=access.ssl_context())
    return aiohttp.ClientSession(
        access.server, headers=access.headers(), connector=connector, raise_for_status=True
    )


def wait_until_forwarded(fleet: Fleet, db: str) -> None:
    fleet.idle_until(lambda: not scalar(db, "SELECT count(*) FROM pods WHERE forward_state <> 'done'"))


def _patch(node: str, record: Json) -> tuple[str, bytes]:
    status = {key: value for key, value in record["Status"].items() if key != "qosClass"}
    name = mirror_name(node, record["Namespace"], record["Name"])
    return f"{MIRRORS}/{name}/status", orjson.dumps({"status": status})


async def _bare_client(plane: ControlPlane, patches: list[tuple[str, bytes]]) -> float:
    """Ready-made merge patches, the API server's quickest write. No answer is parsed."""
    remaining, merge = iter(patches), {"Content-Type": "application/merge-patch+json"}

    async def work(session: aiohttp.ClientSession) -> None:
        for path, body in remaining:
            async with session.patch(path, data=body, headers=merge) as answer:
                await answer.read()

    async with api_session(plane) as session:
        started = time.monotonic()
        await asyncio.gather(*(work(session) for _ in range(_IN_FLIGHT)))
        return len(patches) / (time.monotonic() - started)


def measure(rig: Rig) -> Iterator[Figure]:
    nodes = node_names(rig.scaled(60))
    count = len(nodes) * _PODS_EACH
    with rig.control_plane() as plane, rig.broker() as broker, rig.database("SQLite") as db:
        with (
            rig.cloud(broker, db, *forwarding_flags(plane), "--forward-rate", 100_000),
            simulated(broker.url, nodes) as fleet,
        ):
            rates = []
            for version in range(2):
                loads = rounds(nodes, _PODS_EACH, range(version, version + 1))
                started = time.monotonic()
                fleet.deliver(loads)
                wait_until_forwarded(fleet, db)
                rates.append(count / (time.monotonic() - started))
        created, patched = rates
        yield Figure(f"the forwarder, making {count:,} mirrors with their statuses", f"{created:,.0f}/s")
        yield Figure("the forwarder, with a change to each", f"{patched:,.0f}/s")
        patches = [_patch(node, each) for node in nodes for each in pods.records(node, _PODS_EACH, [2])]
        bare = asyncio.run(_bare_client(plane, patches))
        yield Figure("a bare client, with a change to each", f"{bare:,.0f}/s")
        yield at_least("the forwarder, against the bare client", patched / bare, 0.8, "{:.0%}")
