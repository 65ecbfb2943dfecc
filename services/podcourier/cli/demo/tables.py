"""The demo's tables. Every figure is read from the store or from a site's outbox."""

from collections.abc import Sequence
from datetime import datetime
from itertools import zip_longest
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from podcourier.cli.demo.samples import CRASHING_POD, CUT_OFF_SITE, SITES
from podcourier.cli.demo.screen import DemoRow, DemoTable
from podcourier.cli.demo.system import REAL_SITE, DemoSystem
from podcourier.cli.output.layouts import PODS
from podcourier.cli.output.tables import age
from podcourier.cloud.queries.fetching.rows import RowDict, stream
from podcourier.cloud.queries.history import select_changes
from podcourier.cloud.queries.nodes import select_nodes
from podcourier.cloud.queries.pods import select_pods
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.edge.state.counters import read_counters
from podcourier.edge.state.database import read_state

_REAL_PODS_SHOWN = 8
_REAL_HEADERS = ("NAME", "READY", "STATUS", "RESTARTS", "AGE")


class PodEvent(NamedTuple):
    at: datetime
    what: str


class DemoState(NamedTuple):
    nodes: dict[str, RowDict]
    pods: list[RowDict]
    outboxes: dict[str, int]
    crash_history: list[RowDict]


def _outbox_size(state_dir: Path) -> int:
    with read_state(state_dir) as connection:
        counters = read_counters(connection)
    return counters.held if counters else 0


def snapshot(system: DemoSystem) -> DemoState:
    database, crashing = system.database, Filter(names=(CRASHING_POD,), nodes=(CUT_OFF_SITE,))
    nodes = {row["node"]: row for row in stream(database, select_nodes(Filter()))}
    return DemoState(
        nodes,
        list(stream(database, select_pods(Filter(), for_table=True))),
        {node: _outbox_size(system.folder / node) for node in system.min_pods if node in nodes},
        list(stream(database, select_changes(crashing, with_status=False)))[1:],  # Row 0 is before the crash.
    )


def fleet_table(state: DemoState) -> DemoTable:
    rows = []
    for name, node in state.nodes.items():
        ready = sum(pod["ready"] for pod in state.pods if pod["node"] == name)
        pods = f"{ready}/{node['pods']}" + (" (stale)" if node["stale"] else "")
        cells = (name, "made up" if name in SITES else "real", node["state"], pods, state.outboxes.get(name))
        rows.append(DemoRow(cells, not node["stale"] and ready == node["pods"]))
    return DemoTable(("NODE", "SITE", "LINK", "PODS READY", "OUTBOX"), rows)


def gap_table(events: Sequence[PodEvent], state: DemoState) -> DemoTable:
    rows = []
    for event, row in zip_longest(events, state.crash_history[: len(events)]):
        if row:
            delay = row["received_at"] - row["observed_at"]
            in_cloud = f"{row['status']}, {age(delay.total_seconds())} late"
        else:
            in_cloud = "missing: waits in the outbox"
        rows.append(DemoRow((f"{event.at:%H:%M:%S}Z", event.what, in_cloud), bool(row)))
    return DemoTable(("TIME", f"{CRASHING_POD} AT {CUT_OFF_SITE}", "HISTORY IN THE CLOUD"), rows)


def real_pods_table(state: DemoState) -> DemoTable:
    """The first few pods of the user's own site, with those that are not ready first."""
    pods = sorted((pod for pod in state.pods if pod["node"] == REAL_SITE), key=itemgetter("ready"))
    rows = [
        DemoRow([PODS[header](pod) for header in _REAL_HEADERS], pod["ready"] and not pod["stale"])
        for pod in pods[:_REAL_PODS_SHOWN]
    ]
    return DemoTable(_REAL_HEADERS, rows)
