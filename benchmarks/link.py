"""Bytes on a site's link, both ways, with mutual TLS and TCP/IP headers. A real edge, counted by the kernel."""

import math
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple, Self

from benchmarks.support.environment import Environment, credentials, wait_for_history
from benchmarks.support.figures import MB, Figure, at_most
from benchmarks.support.pod_file import MAX_PODS, PodFile
from podcourier.edge.overview import overview
from podcourier.edge.uplink.delivery import DAY_S
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S
from tests.support.programs import Process, find_program, wait_until

_WITH_HEADERS = "with TCP/IP headers too"
_HEADERS = 52  # IPv4, and TCP with timestamps.
_ETHERNET_PAYLOAD = 1448
_SETTLE_S = 0.3  # Longer than the kernel delays an ACK.
_IDLE_HEARTBEATS = 10  # Five keep-alives.
_BACKLOG = 1100
_BACKLOGS = {"10 pods in crash loops": 10, f"all {MAX_PODS} pods in turn": MAX_PODS}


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

    def per_item(self, count: int, what: str, bound: int) -> Iterator[Figure]:
        yield at_most(what, self.payload / count, bound, "{:,.0f} B", "with TLS")
        yield at_most(what, self.with_headers / count, bound, "{:,.0f} B", _WITH_HEADERS)


def _idle_per_heartbeat(edge: Process, heartbeats: int) -> float:
    """At the default interval, so that any ping or delayed ACK of a real idle link is counted."""
    before = Traffic.of(edge)
    time.sleep((heartbeats + 0.1) * DEFAULT_HEARTBEAT_S)
    return Traffic.of(edge).since(before).with_headers / heartbeats


def _one_change(env: Environment, edge: Process, site: PodFile, db: str) -> Iterator[Figure]:
    """Each pod changes in turn; six kinds of pod, and all three steps of a crash loop."""
    changes, before = [index // 3 for index in range(env.scaled(18, 6))], Traffic.of(edge)
    for index in changes:
        site.change([index])
        wait_for_history(db, site.recorded)
        time.sleep(_SETTLE_S)  # Or this report's last TCP ACK would ride on the next, uncounted.
    yield from Traffic.of(edge).since(before).per_item(len(changes), "one change and its ack", 600)


def _record_offline(env: Environment, site: PodFile, node: str, changing: int) -> None:
    before = site.recorded
    for _ in range(_BACKLOG // changing):
        site.change(range(changing))
        wait_until(lambda: overview(env.state_dir(node))["backlog"] == site.recorded - before)


def measure(env: Environment) -> Iterator[Figure]:
    node = "shop-17"
    site = PodFile(env.path("pods.json"), node, MAX_PODS)
    with env.tls_broker(node) as broker, env.database("SQLite") as db, ExitStack() as running:
        running.enter_context(env.cloud(broker, db, *credentials(broker, "cloud")))
        flags = [*credentials(broker, node), "--interval", "50ms"]
        edge = running.enter_context(env.edge(broker, node, site.source, *flags))
        wait_for_history(db, site.recorded)
        full_sync = Traffic.of(edge).with_headers
        heartbeat = _idle_per_heartbeat(edge, env.scaled(_IDLE_HEARTBEATS))
        yield from _one_change(env, edge, site, db)
        for what, changing in _BACKLOGS.items():
            broker.stop()
            _record_offline(env, site, node, changing)
            broker.start()
            wait_for_history(db, site.recorded)
            yield from Traffic.of(edge).per_item(_BACKLOG, f"a change in a backlog: {what}", 200)

    def mb_per_day(interval: float) -> float:
        return (heartbeat * DAY_S / interval + full_sync) / MB

    yield Figure("an idle link, for each heartbeat", f"{heartbeat:,.0f} B", _WITH_HEADERS)
    yield Figure(f"connecting, and stating {MAX_PODS} pods", f"{full_sync:,} B", _WITH_HEADERS)
    yield at_most("an idle day", mb_per_day(DEFAULT_HEARTBEAT_S), 1.05, "{:.2f} MB", _WITH_HEADERS)
    yield at_most("30 idle days with `--heartbeat 10m`", 30 * mb_per_day(600), 3, "{:.2f} MB", _WITH_HEADERS)
