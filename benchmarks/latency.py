"""Latency from a real edge seeing a change to the feed, to the API server, and to its workload's health."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from functools import partial

import aiomqtt
import orjson

from benchmarks.forwarding import MIRRORS, api_session, forwarding_flags
from benchmarks.support import pods
from benchmarks.support.environment import DATABASES, Environment, expect, is_judged, scalar
from benchmarks.support.figures import Figure, at_most
from benchmarks.support.pod_file import MAX_PODS, PodFile
from podcourier.link.topics import Topics
from tests.support.programs import wait_until
from tests.support.servers import ControlPlane, Mosquitto

_NODE = "shop-17"
_PAUSE_S = 0.03
_DEADLINE_S = 60


async def _delays(
    broker: Mosquitto, plane: ControlPlane, site: PodFile, count: int
) -> list[tuple[float, ...]]:
    """Milliseconds from each record's `At` until the feed had it, and until its mirror changed.

    The third is until the feed had the new health of the pod's workload.
    """
    client = partial(aiomqtt.Client, "127.0.0.1", broker.port)
    async with client() as feed, client() as workloads, api_session(plane) as api:
        await feed.subscribe(Topics().pod(_NODE, "+", "+"))
        await workloads.subscribe(f"{Topics().root}/workloads/{_NODE}/#")
        async with asyncio.timeout(_DEADLINE_S):
            for _ in range(MAX_PODS):  # The retained ones.
                await asyncio.gather(anext(feed.messages), anext(workloads.messages))
        listed = await (await api.get(MIRRORS, params={"limit": 1})).json()
        watch = await api.get(
            MIRRORS, params={"watch": 1, "resourceVersion": listed["metadata"]["resourceVersion"]}
        )

        async def published(to: aiomqtt.Client) -> tuple[dict, float]:
            return orjson.loads((await anext(to.messages)).payload), time.time()

        async def mirrored() -> tuple[dict, float]:
            return orjson.loads(await watch.content.readline())["object"], time.time()

        delays = []
        for turn in range(count):
            index, runs_again = divmod(turn, 2)
            site.change([index] * (1 + runs_again))  # The edge sees it exit, and then run again.
            async with asyncio.timeout(_DEADLINE_S):
                (record, fed_at), (mirror, mirrored_at), (workload, judged_at) = await asyncio.gather(
                    published(feed), mirrored(), published(workloads)
                )
            expect(
                "the mirror that changed", mirror["metadata"]["annotations"]["podcourier/uid"], record["UID"]
            )
            verdict = pods.workload(index), "up" if runs_again else "down"
            expect("the workload that changed", (workload["workload"], workload["health"]), verdict)
            delays.append(tuple(at * 1000 - record["At"] for at in (fed_at, mirrored_at, judged_at)))
            await asyncio.sleep(_PAUSE_S)
        return delays


def _measure_on(env: Environment, kind: str) -> Iterator[Figure]:
    site = PodFile(env.path("pods.json"), _NODE, MAX_PODS)
    with (
        env.control_plane() as plane,
        env.broker() as broker,
        env.database(kind) as db,
        env.cloud(broker, db, *forwarding_flags(plane)),
        env.edge(broker, _NODE, site.source, "--interval", "20ms"),
    ):
        wait_until(lambda: scalar(db, "SELECT count(*) FROM pods WHERE forward_state = 'done'") == MAX_PODS)
        wait_until(lambda: is_judged(db))
        delays = asyncio.run(_delays(broker, plane, site, env.scaled(150, 20)))
    targets = {"the feed": 50, "the API server": 250, "its workload's health": 1000}
    for (target, bound), taken in zip(targets.items(), zip(*delays, strict=True), strict=True):
        yield Figure(f"to {target}, median", f"{statistics.median(taken):.0f} ms", kind)
        yield at_most(f"to {target}, p95", statistics.quantiles(taken, n=20)[-1], bound, "{:,.0f} ms", kind)


def measure(env: Environment) -> Iterator[Figure]:
    for kind in DATABASES:
        yield from _measure_on(env, kind)
