"""The disk that a pod and a change take on Postgres, and estimates for fleets from that."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.support.environment import EARLIER, NOW, Environment, expect_history, is_judged, scalar
from benchmarks.support.figures import GB, Figure, at_most
from benchmarks.support.fleet import connect_fleet, node_names, rounds
from benchmarks.support.pods import CHANGES_PER_CRASH
from podcourier.cloud.service import CloudSettings
from podcourier.edge.uplink.delivery import DAY_S

PODS_EACH = 30
DAILY_CHANGES_PER_POD = 10
_FLEETS = (100, 1000, 10_000, 100_000)
_GROWING_TABLES = ("history_rows", "crash_rows", "workload_history_rows")
_HISTORY_TARGET = 1200
_FORM = "{:,.0f} B"
_TABLES_SIZE = """SELECT CAST(coalesce(sum(pg_total_relation_size(relid)), 0) AS bigint)
    FROM pg_stat_user_tables WHERE relname LIKE '{}'"""


class Bytes(NamedTuple):
    history: float  # For a row.
    crashes: float  # For a change, on average.
    workload_history: float  # For a change, on average.
    pod: float  # All other tables, for a live pod.


def measure_bytes(env: Environment, release: str) -> Bytes:
    nodes = node_names(env.scaled(300))
    count = len(nodes) * PODS_EACH
    with (
        env.broker() as broker,
        env.database("Postgres") as db,
        env.cloud(broker, db, "--no-feed", release=release),
        connect_fleet(broker.url, nodes) as fleet,
    ):
        sizes = []
        for version in range(1 + CHANGES_PER_CRASH):
            fleet.deliver(rounds(nodes, PODS_EACH, range(version, version + 1)))
            fleet.idle_until(lambda: release == EARLIER or is_judged(db))
            sizes.append([scalar(db, _TABLES_SIZE.format(name)) for name in _GROWING_TABLES])
        expect_history(db, count * (1 + CHANGES_PER_CRASH))
        rest = scalar(db, _TABLES_SIZE.format("%")) - sum(sizes[-1])
    # A pod's start is no change, so its rows are left out.
    grown = (last - first for first, last in zip(sizes[0], sizes[-1], strict=True))
    return Bytes(*(each / (count * CHANGES_PER_CRASH) for each in grown), rest / count)


def _estimate(costs: Bytes, nodes: int) -> dict[str, str]:
    pods = nodes * PODS_EACH
    parts = {
        "the live pods": pods * costs.pod,
        **{
            f"{what}, for {days:.0f} days": pods * DAILY_CHANGES_PER_POD * days * each
            for what, days, each in (
                (
                    "`history` and `crashes`",
                    CloudSettings.keep_history / DAY_S,
                    costs.history + costs.crashes,
                ),
                ("`workload_history`", CloudSettings.keep_incidents / DAY_S, costs.workload_history),
            )
        },
    }
    return {what: f"{size / GB:,.2f} GB" for what, size in (parts | {"in all": sum(parts.values())}).items()}


def measure(env: Environment) -> Iterator[Figure]:
    earlier, now = measure_bytes(env, EARLIER), measure_bytes(env, NOW)
    costs = (
        Figure("a row of `history`", _FORM.format(earlier.history), EARLIER),
        at_most("a row of `history`", now.history, _HISTORY_TARGET, _FORM, NOW),
        Figure("`crashes`, for each change", _FORM.format(now.crashes), NOW),
        Figure("`workload_history`, for each change", _FORM.format(now.workload_history), NOW),
        Figure("a live pod, in all other tables", _FORM.format(earlier.pod), EARLIER),
        Figure("a live pod, in all other tables", _FORM.format(now.pod), NOW),
    )
    yield from (figure._replace(table="costs") for figure in costs)
    for nodes in _FLEETS:
        yield from (Figure(what, value, f"{nodes:,} sites") for what, value in _estimate(now, nodes).items())
