"""Memory, CPU and disk writes of a real edge with 110 pods, mutual TLS and `--crash-logs`."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple, Self

import psutil

from benchmarks.support.environment import (
    Environment,
    credentials,
    scalar,
    wait_for_history,
)
from benchmarks.support.figures import MB, Figure, at_most
from benchmarks.support.pod_file import MAX_PODS, PodFile
from benchmarks.support.usage import cpu_clock, resident_bytes
from tests.support.hosts import IMAGE, DockerHost, EdgeNode
from tests.support.programs import wait_until

_MAX_MB = {"file": 50, "kubelet": 50, "docker": 50, "cri": 65}
_IDLE_S = 35  # More than a heartbeat.
_QUIET_S = 5
_PODS_START_WITHIN_S = 600


class _Usage(NamedTuple):
    at: float
    cpu_s: float
    written: int

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(time.monotonic(), cpu_clock(pid), psutil.Process(pid).io_counters().write_bytes)


def _static_pod(index: int) -> dict:
    container = {"name": "app", "image": IMAGE, "imagePullPolicy": "Never"}
    metadata = {"name": f"app-{index}", "labels": {"app.kubernetes.io/name": f"app-{index}"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}


def _start_containers(host: DockerHost, count: int) -> None:
    for index in range(count):
        host.cli(
            "run",
            "--detach",
            f"--name=app-{index}",
            "--restart=always",
            "--network=none",
            IMAGE,
            "sleep",
            "1d",
        )


def _idle(env: Environment, node: EdgeNode, engine: DockerHost, count: int) -> Iterator[Figure]:
    """An edge for each source, side by side."""
    sources = {
        "file": PodFile(env.path("pods.json"), "file", count).source,
        "kubelet": f"kubelet:{node.kubelet_url}",
        "docker": engine.source,
        "cri": f"cri:{node.cri_socket}",
    }
    with env.tls_broker(*sources) as broker, env.database("SQLite") as db, ExitStack() as running:
        running.enter_context(env.cloud(broker, db, *credentials(broker, "cloud")))
        edges = {
            name: running.enter_context(
                env.edge(broker, name, source, *credentials(broker, name), "--crash-logs")
            )
            for name, source in sources.items()
        }
        ready = "SELECT count(*) FROM pods WHERE ready"
        wait_until(lambda: scalar(db, ready) == count * len(edges), _PODS_START_WITHIN_S, "the pods to start")
        time.sleep(_QUIET_S)
        before = {name: _Usage.of(edge.pid) for name, edge in edges.items()}
        time.sleep(_IDLE_S)
        for name, edge in edges.items():
            seconds, cpu_s, written = (
                now - then for now, then in zip(_Usage.of(edge.pid), before[name], strict=True)
            )
            resident = resident_bytes(edge.pid) / MB
            yield at_most(f"`{name}`: resident memory", resident, _MAX_MB[name], "{:.1f} MB")
            yield at_most(f"`{name}`: share of a core", cpu_s / seconds, 0.01, "{:.2%}")
            yield at_most(f"`{name}`: written to disk in {_IDLE_S} s", written, 0, "{:,} B")


def _busy(env: Environment) -> Iterator[Figure]:
    node, rounds = "busy", env.scaled(300, 10)
    site, resident = PodFile(env.path("pods.json"), node, MAX_PODS), []
    with (
        env.tls_broker(node) as broker,
        env.database("SQLite") as db,
        env.cloud(broker, db, *credentials(broker, "cloud"), "--no-feed"),
        env.edge(
            broker, node, site.source, *credentials(broker, node), "--interval", "10ms", "--crash-logs"
        ) as edge,
    ):
        for _ in range(rounds):
            wait_for_history(db, site.recorded)
            site.change_all()
            resident.append(resident_bytes(edge.pid) / MB)
    tenth = rounds // 10
    early, late = max(resident[:tenth]), max(resident[-tenth:])
    yield Figure(f"`file`: resident in the first {tenth * MAX_PODS:,} changes", f"{early:.1f} MB")
    yield at_most(f"`file`: resident after {rounds * MAX_PODS:,} changes", late, _MAX_MB["file"], "{:.1f} MB")


def measure(env: Environment) -> Iterator[Figure]:
    count = env.scaled(MAX_PODS)
    with EdgeNode() as node, DockerHost() as engine, ThreadPoolExecutor() as pool:
        for index in range(count):
            node.put_manifest(_static_pod(index))
        containers = pool.submit(_start_containers, engine, count)
        busy = list(_busy(env))  # It measures only memory, so the pods can start meanwhile.
        containers.result()
        yield from _idle(env, node, engine, count)
    yield from busy
