"""Bytes on a site's link, both ways, with mutual TLS and TCP/IP headers. A real edge, counted by the kernel."""

import math
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, Self

from benchmarks.support.environment import EARLIER, NOW, Environment, credentials, wait_for_history
from benchmarks.support.figures import MB, Figure, at_most
from benchmarks.support.pod_file import MAX_PODS, PodFile
from podcourier.edge.overview import overview
from podcourier.edge.uplink.delivery import DAY_S
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S
from tests.support.programs import Process, find_program, wait_until

_HEADERS = 52  # IPv4, and TCP with timestamps.
_ETHERNET_PAYLOAD = 1448
_SETTLE_S = 0.3  # Longer than the kernel delays an ACK.
_IDLE_HEARTBEATS = 10  # Five keep-alives.
_BACKLOG = 1100
_COUNTER_GROWTH = 4  # From the 256th report of a connection, `n` takes two bytes more each way.
_NODES = {NOW: "shop-17", EARLIER: "shop-10"}


class Traffic(NamedTuple):
    payload: int
    segments: int

    @classmethod
    def of(cls, edge: Process) -> Self:
        """The totals so far on the edge's connection to the broker."""
        time.sleep(_SETTLE_S)
        listing = subprocess.check_output([find_program("ss"), "-tinpOH"], text=True)
        (line,) = (line for line in listing.splitlines() if f"pid={edge.pid}," in line)
        counts = {name: int(count) for name, count in re.findall(r" (\w+):(\d+)\b", line)}
        return cls(counts["bytes_sent"] + counts["bytes_received"], counts["segs_out"] + counts["segs_in"])

    def since(self, earlier: Self) -> Self:
        return type(self)(self.payload - earlier.payload, self.segments - earlier.segments)

    @property
    def with_headers(self) -> int:
        """Loopback's segments are huge, so count at least Ethernet's, with an ACK for every two."""
        return self.payload + _HEADERS * max(self.segments, math.ceil(1.5 * self.payload / _ETHERNET_PAYLOAD))


class Counts(NamedTuple):
    """Of one release."""

    first_sync: Traffic
    idle: Traffic
    changes: Traffic
    backlog_of_all: Traffic
    backlog_of_ten: Traffic


def _idle(edge: Process, heartbeats: int) -> Traffic:
    """At the default interval, so that any ping or delayed ACK of a real idle link is counted."""
    before = Traffic.of(edge)
    time.sleep((heartbeats + 0.3) * DEFAULT_HEARTBEAT_S)
    return Traffic.of(edge).since(before)


def _one_by_one(edge: Process, site: PodFile, db: str, changes: int) -> Traffic:
    """Each pod changes in turn; six kinds of pod, and all three steps of a crash loop."""
    before = Traffic.of(edge)
    for index in range(changes):
        site.change([index // 3])
        wait_for_history(db, site.recorded)
        time.sleep(_SETTLE_S)  # Or this report's last TCP ACK would ride on the next, uncounted.
    return Traffic.of(edge).since(before)


def _record_offline(env: Environment, site: PodFile, node: str, changing: int) -> None:
    before = site.recorded
    for _ in range(_BACKLOG // changing):
        site.change(range(changing))
        wait_until(lambda: overview(env.state_dir(node))["backlog"] == site.recorded - before)


def _count(env: Environment, heartbeats: int, changes: int, release: str) -> Counts:
    node = _NODES[release]
    site = PodFile(env.path("pods.json"), node, MAX_PODS)
    with env.tls_broker(node) as broker, env.database("SQLite") as db, ExitStack() as running:
        running.enter_context(env.cloud(broker, db, *credentials(broker, "cloud"), release=release))
        flags = [*credentials(broker, node), "--interval", "50ms"]
        edge = running.enter_context(env.edge(broker, node, site.source, *flags, release=release))
        wait_for_history(db, site.recorded)
        counts = [Traffic.of(edge), _idle(edge, heartbeats), _one_by_one(edge, site, db, changes)]
        # All pods go first, so that no earlier backlog has taught the edge how fast its link is.
        for changing in (MAX_PODS, 10):
            broker.stop()
            _record_offline(env, site, node, changing)
            broker.start()
            wait_for_history(db, site.recorded)
            counts.append(Traffic.of(edge))
    return Counts(*counts)


def _figures(counts: Counts, heartbeats: int, changes: int, release: str) -> Iterator[Figure]:
    def figure(what: str, value: float, bound: float | None = None, form: str = "{:,.0f} B") -> Figure:
        return at_most(what, value, bound if release == NOW else None, form, release)

    for what, traffic, count, bound in (
        ("one change and its ack", counts.changes, changes, 600),
        (f"a change in a backlog over {MAX_PODS} pods in turn", counts.backlog_of_all, _BACKLOG, 110),
        ("a change in a backlog over 10 pods in turn", counts.backlog_of_ten, _BACKLOG, 110),
    ):
        yield figure(f"{what}, without headers", traffic.payload / count, bound)
        yield figure(what, traffic.with_headers / count, bound)
    heartbeat, first_sync = counts.idle.with_headers / heartbeats, counts.first_sync.with_headers
    yield figure(f"connecting, and stating {MAX_PODS} pods", first_sync)
    yield figure("an idle link, for each heartbeat", heartbeat)

    def mb_per_day(interval: float) -> float:
        return ((heartbeat + _COUNTER_GROWTH) * DAY_S / interval + first_sync) / MB

    yield figure("an idle day, worked out", mb_per_day(DEFAULT_HEARTBEAT_S), 1.05, "{:.2f} MB")
    yield figure("30 idle days with `--heartbeat 10m`, worked out", 30 * mb_per_day(600), 3, "{:.2f} MB")


def measure(env: Environment) -> Iterator[Figure]:
    heartbeats, changes = env.scaled(_IDLE_HEARTBEATS), env.scaled(18, 6)
    with ThreadPoolExecutor() as threads:  # Most of the time is idle, so the releases run at once.
        counted = list(threads.map(partial(_count, env, heartbeats, changes), _NODES))
    for release, counts in zip(_NODES, counted, strict=True):
        yield from _figures(counts, heartbeats, changes, release)
