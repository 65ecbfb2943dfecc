"""The CPU and disk that one change, heartbeat and pod cost on Postgres, and estimates for fleets from that."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.support.environment import Environment, expect_history, scalar
from benchmarks.support.figures import GB, Figure
from benchmarks.support.fleet import NodeReports, connect_fleet, node_names, one_by_one, rounds
from benchmarks.support.usage import cpu_per_item, cpu_seconds
from podcourier.edge.uplink.delivery import DAY_S
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S

_PODS_EACH = 30
_DAILY_CHANGES_PER_POD = 10
_DAYS_KEPT = 30
_FLEETS = (100, 1000, 10_000, 100_000)
_CONSUMER_LOAD = 0.5  # A consumer can use one core. The other half is headroom for catching up.
_HEARTBEAT_ROUNDS = 20
_QUIET_CORES = 0.1


class _Cpu(NamedTuple):
    """Seconds."""

    consumer: float
    broker: float
    database: float


class _Costs(NamedTuple):
    heartbeat: _Cpu
    lone_change: _Cpu
    batched_change: _Cpu
    pod_bytes: float
    history_bytes: float


def _measure_costs(env: Environment) -> _Costs:
    nodes = node_names(env.scaled(1000))
    count = len(nodes) * _PODS_EACH
    batched, lone = rounds(nodes, _PODS_EACH, range(1, 2)), one_by_one(nodes, _PODS_EACH, range(2, 3))
    with (
        env.broker() as broker,
        env.database("Postgres") as db,
        env.cloud(broker, db) as cloud,
        connect_fleet(broker.url, nodes) as fleet,
    ):
        pids = cloud.pid, broker.process.pid, env.postgres.process.pid

        def feed_is_done() -> bool:
            before = cpu_seconds(cloud.pid)
            fleet.idle(1)
            return cpu_seconds(cloud.pid) - before < _QUIET_CORES

        def cost(reports: Sequence[NodeReports], items: int) -> _Cpu:
            def work() -> None:
                for each in reports:
                    fleet.deliver(each)
                fleet.idle_until(feed_is_done)

            return _Cpu(*cpu_per_item(work, items, pids))

        def bytes_per_row(table: str, rows: int) -> float:
            return scalar(db, f"SELECT pg_total_relation_size('{table}')") / rows

        fleet.deliver(rounds(nodes, _PODS_EACH, range(1)))
        fleet.idle_until(feed_is_done)
        costs = _Costs(
            heartbeat=cost(
                [{node: [] for node in nodes}] * _HEARTBEAT_ROUNDS, len(nodes) * _HEARTBEAT_ROUNDS
            ),
            batched_change=cost([batched], count),
            lone_change=cost([lone], count),
            pod_bytes=bytes_per_row("pod_rows", count),
            history_bytes=bytes_per_row("history_rows", 3 * count),
        )
        expect_history(db, 3 * count)
    return costs


def _cost_figures(costs: _Costs) -> Iterator[Figure]:
    timed = {
        "a heartbeat": costs.heartbeat,
        "a change in a report of its own": costs.lone_change,
        f"a change in a report of {_PODS_EACH}": costs.batched_change,
    }
    for what, cpu in timed.items():
        yield from (Figure(what, f"{seconds * 1e6:,.0f} µs", part) for part, seconds in cpu._asdict().items())
    yield Figure("a live pod, on disk", f"{costs.pod_bytes:,.0f} B", "database")
    yield Figure("a row of history, on disk", f"{costs.history_bytes:,.0f} B", "database")


def _estimate(costs: _Costs, nodes: int) -> dict[str, str]:
    pods, heartbeats = nodes * _PODS_EACH, nodes / DEFAULT_HEARTBEAT_S
    changes, resent = pods * _DAILY_CHANGES_PER_POD / DAY_S, pods / DAY_S
    rates = (heartbeats, costs.heartbeat), (changes, costs.lone_change), (resent, costs.batched_change)
    cores = _Cpu(*(sum(rate * getattr(cpu, part) for rate, cpu in rates) for part in _Cpu._fields))
    consumers = math.ceil(cores.consumer / _CONSUMER_LOAD)
    disk = pods * (costs.pod_bytes + _DAILY_CHANGES_PER_POD * _DAYS_KEPT * costs.history_bytes)
    return {
        "pods": f"{pods:,}",
        "heartbeats a second": f"{heartbeats:,.0f}",
        "changes a second": f"{changes:,.1f}",
        **{f"cores: {part}": f"{used:.3f}" for part, used in cores._asdict().items()},
        f"consumers, each at most {_CONSUMER_LOAD:.0%} busy": str(consumers),
        "catching up on a change to every pod": f"{pods * costs.batched_change.consumer / consumers:,.0f} s",
        f"disk, with {_DAYS_KEPT} days of history": f"{disk / GB:,.0f} GB",
    }


def measure(env: Environment) -> Iterator[Figure]:
    costs = _measure_costs(env)
    yield from (figure._replace(table="costs") for figure in _cost_figures(costs))
    for nodes in _FLEETS:
        yield from (
            Figure(what, value, f"{nodes:,} nodes") for what, value in _estimate(costs, nodes).items()
        )
