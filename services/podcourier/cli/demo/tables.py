"""The demo's tables. Every figure is read from the store or from a site's outbox."""

from collections.abc import Sequence
from datetime import datetime
from itertools import zip_longest
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from podcourier.cli.demo.samples import CRASHING_POD, CUT_OFF_SITE, SITES
from podcourier.cli.demo.screen import Board, Line
from podcourier.cli.demo.system import REAL_SITE, System
from podcourier.cli.output.layouts import PODS
from podcourier.cli.output.tables import age
from podcourier.cloud.queries.listings import Filter, Row, history_query, nodes_query, pods_query, stream
from podcourier.edge.state.database import read_state
from podcourier.edge.state.outbox import read_counters

_REAL_PODS_SHOWN = 8
_REAL_HEADERS = ("NAME", "READY", "STATUS", "RESTARTS", "AGE")


class Happening(NamedTuple):
    at: datetime
    what: str


class Snapshot(NamedTuple):
    nodes: dict[str, Row]
    pods: list[Row]
    outboxes: dict[str, int]
    crash_history: list[Row]


def _held(state_dir: Path) -> int:
    with read_state(state_dir) as connection:
        counters = read_counters(connection)
    return counters.held if counters else 0


def snapshot(system: System) -> Snapshot:
    database, crashing = system.database, Filter(names=(CRASHING_POD,), nodes=(CUT_OFF_SITE,))
    nodes = {row["node"]: row for row in stream(database, nodes_query(Filter(), True, for_table=True))}
    return Snapshot(
        nodes,
        list(stream(database, pods_query(Filter(), True, for_table=True))),
        {node: _held(system.folder / node) for node in system.fewest_pods if node in nodes},
        list(stream(database, history_query(crashing, True, for_table=True)))[1:],  # After its first sight.
    )


def fleet_board(now: Snapshot) -> Board:
    lines = []
    for name, node in now.nodes.items():
        ready = sum(pod["ready"] for pod in now.pods if pod["node"] == name)
        pods = f"{ready}/{node['pods']}" + (" (stale)" if node["stale"] else "")
        cells = (name, "made up" if name in SITES else "real", node["state"], pods, now.outboxes.get(name))
        lines.append(Line(cells, not node["stale"] and ready == node["pods"]))
    return Board(("NODE", "SITE", "LINK", "PODS READY", "OUTBOX"), lines)


def gap_board(happenings: Sequence[Happening], now: Snapshot) -> Board:
    lines = []
    for happening, row in zip_longest(happenings, now.crash_history[: len(happenings)]):
        if row:
            delay = row["received_at"] - row["observed_at"]
            in_cloud = f"{row['status']}, {age(delay.total_seconds())} late"
        else:
            in_cloud = "missing: waits in the outbox"
        lines.append(Line((f"{happening.at:%H:%M:%S}Z", happening.what, in_cloud), bool(row)))
    return Board(("TIME", f"{CRASHING_POD} AT {CUT_OFF_SITE}", "HISTORY IN THE CLOUD"), lines)


def real_pods_board(now: Snapshot) -> Board:
    """The first few, and of those first the ones that are not ready."""
    pods = sorted((pod for pod in now.pods if pod["node"] == REAL_SITE), key=itemgetter("ready"))
    lines = [
        Line([PODS[header](pod) for header in _REAL_HEADERS], pod["ready"] and not pod["stale"])
        for pod in pods[:_REAL_PODS_SHOWN]
    ]
    return Board(_REAL_HEADERS, lines)
