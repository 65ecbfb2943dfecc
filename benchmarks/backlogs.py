"""400 sites return at once after a day offline: the time until their backlogs are stored and judged."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing

from sqlalchemy import select

from benchmarks.support import pods
from benchmarks.support.environment import DATABASES, Environment, expect, expect_history, is_judged
from benchmarks.support.figures import Figure, at_most
from benchmarks.support.fleet import NodeReports, backlog, connect_fleet, node_names, pack_batches
from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.database import Database, open_store
from podcourier.cloud.store.schema import views
from tests.support.samples.sites import DAY, HOUR, MINUTE, assess

_PODS_EACH = 30
_CHANGES = (9, 10, 11)  # To a pod, by turns. It then runs, has exited, or backs off.


def _changes(index: int, left_at: int) -> dict[int, int]:
    """When a pod reaches each version. They are spread over the day."""
    versions = range(1, _CHANGES[index % len(_CHANGES)] + 1)
    return {version: left_at + version * 2 * HOUR + index * MINUTE for version in versions}


def _backlog(node: str, left_at: int) -> NodeReports:
    changes = []
    for index in range(_PODS_EACH):
        times = _changes(index, left_at)
        for version, at in times.items():
            # Each status of a cycle shows the same exit.
            exited_at = times[version - (version - 1) % pods.CHANGES_PER_CRASH]
            changes.append(pods.record(node, index, version, exited_at) | {"At": at * 1000})
    return {node: backlog(node, _PODS_EACH, sorted(changes, key=lambda record: record["At"]))}


def _store_the_day_before(db: str, nodes: list[str], left_at: int) -> None:
    """Each site states its pods, and is then silent."""
    messages = []
    for node in nodes:
        records = [pods.record(node, index, 0, left_at) for index in range(_PODS_EACH)]
        messages += [DecodedMessage.of(node, each.payload) for each in pack_batches(node, 0, [records])]
    with closing(open_store(db)) as database:
        Ingest(database).store(messages, left_at + 1)
        assess(database, left_at + 1)
        Ingest(database).expire(left_at, left_at + HOUR, left_at + HOUR)
        assess(database)


def _expect_verdicts(db: str, nodes: list[str], left_at: int) -> None:
    """Each workload was down from each exit until its pod ran again, and up otherwise. Each exit is a crash."""
    stretches = defaultdict(list)
    past, now, crashes = views.workload_history.c, views.workloads.c, views.crashes.c
    with closing(Database(db, read_only=True)) as database, database.reading() as connection:
        for row in connection.execute(
            select(*past["node", "workload", "health", "since"]).order_by(past.since)
        ):
            stretches[row.node, row.workload].append((row.health, int(row.since.timestamp())))
        healths = {
            row[:2]: row.health for row in connection.execute(select(*now["node", "workload", "health"]))
        }
        offline = select(crashes.node, crashes.workload).where(crashes.offline)
        crashed = Counter(map(tuple, connection.execute(offline)))
    for index in range(_PODS_EACH):
        wanted = [("up", left_at)]
        for version, at in _changes(index, left_at).items():
            if (health := "down" if version % pods.CHANGES_PER_CRASH else "up") != wanted[-1][0]:
                wanted.append((health, at))
        for node in nodes:
            key = node, pods.workload(index)
            expect(f"the past of {key}", stretches[key], wanted)
            expect(f"the health of {key}", healths[key], wanted[-1][0])
            expect(f"the crashes of {key}", crashed[key], len(wanted) // 2)


def measure(env: Environment) -> Iterator[Figure]:
    nodes, left_at = node_names(env.scaled(400)), int(time.time()) - DAY
    backlogs: NodeReports = {}
    for node in nodes:
        backlogs |= _backlog(node, left_at)
    count = len(nodes) * sum(len(_changes(index, left_at)) for index in range(_PODS_EACH))
    for kind in DATABASES:
        with env.broker() as broker, env.database(kind) as db:
            _store_the_day_before(db, nodes, left_at)
            with env.cloud(broker, db), connect_fleet(broker.url, nodes, acked=_PODS_EACH) as fleet:
                started = time.monotonic()
                stored_s = fleet.deliver(backlogs)
                fleet.idle_until(lambda: is_judged(db))
                judged_s = time.monotonic() - started
                _expect_verdicts(db, nodes, left_at)
            expect_history(db, len(nodes) * _PODS_EACH + count)
        yield Figure(f"until {count:,} changes are stored", f"{stored_s:.0f} s", kind)
        yield at_most("until all are judged", judged_s, 60, "{:.0f} s", kind)
