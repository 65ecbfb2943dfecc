"""Changes a second from the broker into the store, compared with a textbook consumer and with 0.1.0."""

import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from benchmarks.forwarding import forwarding_flags
from benchmarks.support import pods
from benchmarks.support.baseline import Changes, textbook_rate
from benchmarks.support.environment import (
    DATABASES,
    EARLIER,
    NOW,
    Environment,
    expect,
    expect_history,
    is_judged,
    scalar,
)
from benchmarks.support.figures import TIMES, Figure, at_least
from benchmarks.support.fleet import NodeReports, backlogs, connect_fleet, node_names, one_by_one, rounds
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.supervisor import Supervisor, while_leading
from podcourier.cloud.store.database import Database
from tests.support.network.subscriber import fed_pods
from tests.support.programs import wait_until

_RUNS = {"SQLite": 3, "Postgres": 1}
_JUDGING_JOBS = ("assessor", "incidents")


class _Scenario:
    """Nodes with `each` pods, which are stored before the clock starts and then change `times` times."""

    def __init__(self, nodes: int, each: int, times: int, packing: Callable[..., NodeReports]) -> None:
        self.nodes, self.each = node_names(nodes), each
        self.pods, self.count = nodes * each, nodes * each * times
        self.initial = rounds(self.nodes, each, range(1))
        self.changes = packing(self.nodes, each, range(1, times + 1))

    def unpacked(self, version: int) -> Changes:
        return [(node, record) for node in self.nodes for record in pods.records(node, self.each, [version])]


def _do_nothing(stop: threading.Event) -> None:
    stop.wait()


@contextmanager
def _without_assessor(db: str) -> Iterator[None]:
    """The assessor has no switch, but only its leader runs it. So this process leads, and does nothing."""
    stats = Stats()
    with closing(Database(db)) as database, Supervisor(threading.Event()) as supervisor:
        for job in _JUDGING_JOBS:
            supervisor.start(job, while_leading(database, job, _do_nothing, stats))
        wait_until(lambda: all(map(stats.leading.get, _JUDGING_JOBS)), what="the leaders' locks")
        yield


def _rate(
    env: Environment, kind: str, scenario: _Scenario, all_on: bool = False, release: str = NOW
) -> float:
    """From the first report to the last ack."""
    with env.broker() as broker, env.database(kind) as db, ExitStack() as running:
        if all_on:
            flags = forwarding_flags(running.enter_context(env.control_plane()))
        else:
            flags = ["--no-feed"]
            running.enter_context(_without_assessor(db))
        running.enter_context(env.cloud(broker, db, *flags, release=release))
        fleet = running.enter_context(connect_fleet(broker.url, scenario.nodes))
        fleet.deliver(scenario.initial)
        seconds = fleet.deliver(scenario.changes)
        expect_history(db, scenario.pods + scenario.count)
        if all_on:
            fleet.idle_until(lambda: is_judged(db))
            fleet.idle_until(lambda: scalar(db, "SELECT count(*) FROM pods WHERE forward_state = 'done'"))
            fleet.idle_until(lambda: fed_pods(broker.port, scenario.nodes[-1]))
        elif release == NOW:
            expect("workloads judged with the assessor off", scalar(db, "SELECT count(*) FROM workloads"), 0)
    return scenario.count / seconds


def measure(env: Environment) -> Iterator[Figure]:
    different = _Scenario(env.scaled(500), each=30, times=3, packing=rounds)
    queued = _Scenario(env.scaled(50), each=100, times=10, packing=backlogs)
    single = _Scenario(env.scaled(1000), each=10, times=2, packing=one_by_one)
    seen, changes = different.unpacked(0), different.unpacked(1)[: env.scaled(2000, 200)]
    for kind in DATABASES:
        # The four take turns, so that a slow minute of the machine does not fall on one alone.
        runs = [
            (
                textbook_rate(env, kind, seen, changes),
                _rate(env, kind, different, release=EARLIER),
                _rate(env, kind, different),
                _rate(env, kind, different, all_on=True),
            )
            for _ in range(_RUNS[kind])
        ]
        textbook, earlier, off, on = map(statistics.median, zip(*runs, strict=True))
        yield Figure("the textbook consumer", f"{textbook:,.0f}/s", kind)
        yield Figure("reports of 30 different pods", f"{off:,.0f}/s", kind)
        against = "those reports, against the textbook consumer"
        if kind == "SQLite":
            figure = at_least(against, off / textbook, 15, TIMES, kind)
            yield figure._replace(target=f"{figure.target}, on SQLite")
        else:
            yield Figure(against, TIMES.format(off / textbook), kind)
        yield Figure(f"those reports, in {EARLIER}", f"{earlier:,.0f}/s", kind)
        yield Figure(f"{EARLIER}, against the textbook consumer", TIMES.format(earlier / textbook), kind)
        yield Figure("those reports, with the assessor, the feed and the forwarder on", f"{on:,.0f}/s", kind)
        yield at_least("on, against off", on / off, 0.7, "{:.0%}", kind)
        yield Figure("backlogs of ten changes to each pod", f"{_rate(env, kind, queued):,.0f}/s", kind)
        trickled = _rate(env, kind, single)
        yield Figure("reports of one record", f"{trickled:,.0f}/s", kind)
        yield at_least("one record, against the textbook consumer", trickled / textbook, 4, TIMES, kind)
