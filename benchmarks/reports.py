"""The commands and the API, on a store of 10,000 sites with a month of history."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.support import pods
from benchmarks.support.big_store import A_MONTH, big_stores
from benchmarks.support.environment import Environment, WrongResult, scalar
from benchmarks.support.figures import Figure, at_most
from benchmarks.support.sample_sites import FAILING_NODE, NEW_IMAGE
from podcourier.errors import Undecided
from tests.support.programs import PODCOURIER, environment
from tests.support.web import served

_RUNS = 3
_NORTH = "node_selector=region%3Dnorth"
_POD = pods.record(FAILING_NODE, 0)
# Each has its target in seconds, or None.
_COMMANDS = {
    f"get nodes {FAILING_NODE}": None,
    "get incidents": 1,
    "rollout status pos": 1,
    "get nodes --node-selector region=north": 1,
    "get workloads --not-ready --node-selector region=north": 1,
    "availability --since 30d --by region": 5,
    "availability --since 30d --by day": None,
    "availability --since 30d --workload pos": None,
}
_REQUESTS = {
    "the open incidents": ("incidents", 1),
    "a workload's roll-out": ("workload?workload=pos", 1),
    **{
        f"`{name}`, by a site label": (f"{name}?{_NORTH}", 1)
        for name in ("fleet", "nodes", "workloads", "pods", "crashes")
    },
    "a month's availability by region": ("availability?since=30d&by=region", 5),
    "the fleet's totals and map": ("fleet", None),
    "the pods that are not ready": ("pods?show=not-ready", None),
    "all roll-outs": ("rollouts", None),
    "a node": (f"node?node={FAILING_NODE}", None),
    "a pod": (f"pod?node={FAILING_NODE}&uid={_POD['UID']}", None),
    "the first page of all pods": ("pods", None),
    "the first page of all workloads": ("workloads", None),
    "a search by a part of a name": ("pods?q=printer", None),
    "a filter by a pod's label": ("pods?selector=app.kubernetes.io/name%3Dpos", None),
}


def _time_command(db: str, line: str) -> float:
    is_gate = line.startswith("rollout")
    command = [*PODCOURIER, *line.split(), *(["--image", NEW_IMAGE, "--min", "80%"] * is_gate), "--db", db]
    started = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, env=environment())
    seconds = time.perf_counter() - started
    if result.returncode not in (0, Undecided.exit_code) or not result.stdout:
        raise WrongResult(f"`{line}` has no answer, so its time says nothing: {result.stderr}")
    return seconds


def _time_request(db: str, path: str) -> float:
    """On a new server, which has no cached answer and no open connection."""
    with served(db) as client:
        started = time.perf_counter()
        reply = client.get(path)
        seconds = time.perf_counter() - started
    if reply.status != 200 or '"items":[]' in reply.text:
        raise WrongResult(f"{path} has no answer, so its time says nothing: {reply.text}")
    return seconds


def _figure(what: str, run: Callable[[], float], target: float | None, kind: str) -> Figure:
    seconds = statistics.median(run() for _ in range(_RUNS if target else 1))
    return at_most(what, seconds, target, "{:.2f} s", kind)


def _figures(db: str, kind: str) -> Iterator[Figure]:
    for line, target in _COMMANDS.items():
        yield _figure(f"`{line}`", partial(_time_command, db, line), target, kind)
    for rows in ("workload_history", "incidents WHERE ended_at IS NULL"):
        yield Figure(f"rows of `{rows}`", f"{scalar(db, f'SELECT count(*) FROM {rows}'):,}", kind)
    paths = {what: (f"/api/v1/{request}", target) for what, (request, target) in _REQUESTS.items()}
    for what, (path, target) in (paths | {"`/metrics`": ("/metrics", None)}).items():
        yield _figure(what, partial(_time_request, db, path), target, kind)._replace(table="dashboard")


def measure(env: Environment) -> Iterator[Figure]:
    with big_stores(env, A_MONTH) as stores:
        for kind, db in stores.items():
            yield from _figures(db, kind)
