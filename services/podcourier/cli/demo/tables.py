"""The demo's tables. Every figure is read from the store or from a site's outbox."""

from datetime import datetime, timedelta
from itertools import zip_longest
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from podcourier.cli.demo.samples import TILL
from podcourier.cli.demo.screen import DemoRow, DemoTable
from podcourier.cli.demo.system import REAL_SITE, DemoSystem
from podcourier.cli.output.layouts import PODS
from podcourier.cli.output.tables import age
from podcourier.cloud.queries.fetching.rows import RowDict, stream
from podcourier.cloud.queries.nodes import select_nodes
from podcourier.cloud.queries.pods.history import select_changes
from podcourier.cloud.queries.pods.live import select_pods
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.workloads import select_workloads
from podcourier.edge.state.counters import Counters, read_counters
from podcourier.edge.state.database import read_state

_ROUNDING = timedelta(seconds=2)  # A status has whole seconds.
_REAL_PODS_SHOWN = 8
_REAL_HEADERS = ("NAME", "READY", "STATUS", "RESTARTS", "AGE")


class PodEvent(NamedTuple):
    at: datetime
    what: str


class Outage(NamedTuple):
    node: str
    since: datetime
    events: list[PodEvent]  # What its till has done meanwhile.


class DemoState(NamedTuple):
    nodes: dict[str, RowDict]
    real_pods: list[RowDict]
    tills: dict[str, str]  # Their health, by node.
    outboxes: dict[str, Counters]
    crash_history: list[RowDict]


def _outbox(state_dir: Path) -> Counters:
    with read_state(state_dir) as connection:
        return read_counters(connection) or Counters("")


def snapshot(system: DemoSystem, outage: Outage | None) -> DemoState:
    database, history = system.database, []
    nodes = {row["node"]: row for row in stream(database, select_nodes(Filter()))}
    tills = stream(database, select_workloads(Filter(names=("till",))))
    if outage:
        of_till = Filter(names=(TILL,), nodes=(outage.node,), since=outage.since - _ROUNDING)
        history = [
            row for row in stream(database, select_changes(of_till, with_status=False)) if row["offline"]
        ]
    return DemoState(
        nodes,
        list(stream(database, select_pods(Filter(nodes=(REAL_SITE,)), for_table=True))),
        {row["node"]: row["health"] for row in tills},
        {
            node: _outbox(system.folder / node)
            for node, row in nodes.items()
            if row["last_seen"] and node in system.min_pods
        },
        history,
    )


def fleet_table(state: DemoState) -> DemoTable:
    rows = []
    for name, outbox in state.outboxes.items():
        node = state.nodes[name]
        cells = (name, (node["labels"] or {}).get("region"), node["health"], outbox.held, node["cause"] or "")
        rows.append(DemoRow(cells, node["health"] == "healthy"))
    return DemoTable(("NODE", "REGION", "HEALTH", "OUTBOX", "CAUSE"), rows)


def gap_table(outage: Outage, state: DemoState) -> DemoTable:
    rows = []
    for event, row in zip_longest(outage.events, state.crash_history[: len(outage.events)]):
        if row:
            delay = row["received_at"] - row["observed_at"]
            in_cloud = f"{row['status']}, {age(delay.total_seconds())} late"
        else:
            in_cloud = "waits in the outbox"
        rows.append(DemoRow((f"{event.at:%H:%M:%S}Z", event.what, in_cloud), bool(row)))
    return DemoTable(("TIME", f"{TILL} AT {outage.node}", "HISTORY IN THE CLOUD"), rows)


def real_pods_table(state: DemoState) -> DemoTable:
    """The first few pods of the user's own site, with those that are not ready first."""
    pods = sorted(state.real_pods, key=itemgetter("ready"))
    rows = [
        DemoRow([PODS[header](pod) for header in _REAL_HEADERS], pod["ready"] and not pod["stale"])
        for pod in pods[:_REAL_PODS_SHOWN]
    ]
    return DemoTable(_REAL_HEADERS, rows)
