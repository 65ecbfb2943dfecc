"""Bytes on a site's link, both ways, with mutual TLS and TCP/IP headers. A real edge, counted by the kernel."""

import math
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple, Self

from benchmarks.support.environment import Rig, credentials, wait_for_history
from benchmarks.support.figures import MB, Figure, at_most
from benchmarks.support.pod_file import FULL_NODE, PodFile
from podcourier.edge.overview import overview
from podcourier.edge.uplink.delivery import DAY_S
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S
from tests.support.programs import Process, find_program, wait_until

_ALL_COUNTED = "with TCP/IP headers too"
_HEADERS = 52  # IPv4, and TCP with timestamps.
_ETHERNET_PAYLOAD = 1448
_SETTLE_S = 0.3  # Longer than the kernel delays an ACK.
_BACKLOG = 1100
_BACKLOGS = {"10 pods in crash loops": 10, f"all {FULL_NODE} pods in turn": FULL_NODE}


class Traffic(NamedTuple):
    payload: int
    segments: int

    @classmethod
    def of(cls, edge: Process) -> Self:
        """So far, on its connection to the broker."""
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

    def for_each(self, count: int, what: str, bound: int) -> Iterator[Figure]:
        yield at_most(what, self.payload / count, bound, "{:,.0f} B", "with TLS")
        yield at_most(what, self.with_headers / count, bound, "{:,.0f} B", _ALL_COUNTED)


def _one_heartbeat(edge: Process) -> int:
    """At the default interval, so that any keep-alive or delayed ACK of a real idle link is counted."""
    before = Traffic.of(edge)
    time.sleep(1.1 * DEFAULT_HEARTBEAT_S)
    return Traffic.of(edge).since(before).with_headers


def _one_change(rig: Rig, edge: Process, site: PodFile, db: str) -> Iterator[Figure]:
    """Each pod changes in turn; six kinds of pod, and all three steps of a crash loop."""
    changes, before = [index // 3 for index in range(rig.scaled(18, 6))], Traffic.of(edge)
    for index in changes:
        site.change([index])
        wait_for_history(db, site.recorded)
        time.sleep(_SETTLE_S)  # Or the next report would carry this one's last ACK for free.
    yield from Traffic.of(edge).since(before).for_each(len(changes), "one change and its ack", 600)


def _record_offline(rig: Rig, site: PodFile, node: str, changing: int) -> None:
    before = site.recorded
    for _ in range(_BACKLOG // changing):
        site.change(range(changing))
        wait_until(lambda: overview(rig.state_dir(node))["backlog"] == site.recorded - before)


def measure(rig: Rig) -> Iterator[Figure]:
    node = "shop-17"
    site = PodFile(rig.path("pods.json"), node, FULL_NODE)
    with rig.tls_broker(node) as broker, rig.database("SQLite") as db, ExitStack() as running:
        running.enter_context(rig.cloud(broker, db, *credentials(broker, "cloud")))
        flags = [*credentials(broker, node), "--interval", "50ms"]
        edge = running.enter_context(rig.edge(broker, node, site.source, *flags))
        wait_for_history(db, site.recorded)
        restatement = Traffic.of(edge).with_headers
        heartbeat = _one_heartbeat(edge)
        yield from _one_change(rig, edge, site, db)
        for what, changing in _BACKLOGS.items():
            broker.stop()
            _record_offline(rig, site, node, changing)
            broker.start()
            wait_for_history(db, site.recorded)
            yield from Traffic.of(edge).for_each(_BACKLOG, f"a change in a backlog: {what}", 200)

    def a_day(interval: float) -> float:
        return (heartbeat * DAY_S / interval + restatement) / MB

    yield Figure("one heartbeat and its ack", f"{heartbeat:,.0f} B", _ALL_COUNTED)
    yield Figure(f"connecting, and stating {FULL_NODE} pods", f"{restatement:,} B", _ALL_COUNTED)
    yield at_most("an idle day", a_day(DEFAULT_HEARTBEAT_S), 1.3, "{:.2f} MB", _ALL_COUNTED)
    yield at_most("30 idle days with `--heartbeat 10m`", 30 * a_day(600), 3, "{:.2f} MB", _ALL_COUNTED)
