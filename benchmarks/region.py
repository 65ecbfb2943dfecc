"""One consumer with 10,000 sites on real TLS connections: all of them returning at once, and their steady load."""

import asyncio
import gc
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import orjson
from paho.mqtt.client import MQTTMessage

from benchmarks.sizing import DAILY_CHANGES_PER_POD, PODS_EACH
from benchmarks.support import pods
from benchmarks.support.connected_sites import Site, allow_open_files, connected, issue_logins, until
from benchmarks.support.environment import (
    DATABASES,
    Environment,
    credentials,
    expect,
    expect_history,
    is_judged,
    scalar,
)
from benchmarks.support.figures import MB, Figure, at_least, at_most
from benchmarks.support.fleet import NodeReports, connect_fleet, pack_batches
from benchmarks.support.offline_fleet import fill, site_names, site_record, take_offline
from benchmarks.support.usage import cpu_seconds, resident_bytes
from podcourier.edge.uplink.delivery import DAY_S
from podcourier.link.sync_client import connect_sync
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S
from tests.enroll.fleets import EnrolledFleet
from tests.support.programs import Process
from tests.support.receivers import Hook

_COPIES, _FEW_COPIES = 199, 6  # Of the fifty sites, for 10,000 and 350 in all.
_CHANGED_OFFLINE = 10  # How many of each site's pods restart during the outage.
_ONE_RESTART, _TWO_RESTARTS = pods.CHANGES_PER_CRASH, 2 * pods.CHANGES_PER_CRASH  # Versions of a pod.
_SETTLE_S, _STEADY_S = 2, 12
_RULES = f"expect: [{{workload: {pods.workload(0)}}}]"
_ONLINE = "SELECT count(*) FROM nodes WHERE state = 'online'"
_OUTAGES = "SELECT count(*) FROM node_history WHERE state = 'offline'"


class _Centre(NamedTuple):
    broker: EnrolledFleet
    cloud: Process
    db: str
    kind: str

    @property
    def pids(self) -> dict[str, int]:
        return {"consumer": self.cloud.pid, "broker": self.broker.process.pid}


def _judging_flags(env: Environment) -> list[Any]:
    """The outage is too short for an incident, however long the benchmark takes to prepare."""
    (rules := env.folder / "rules.yaml").write_text(_RULES)
    return ["--rules", rules, "--alert-after", "1h"]


@contextmanager
def _centre(env: Environment, broker: EnrolledFleet, db: str, kind: str) -> Iterator[_Centre]:
    """Everything is on but forwarding. The broker restarts empty, so the feed must publish every pod."""
    broker.stop()
    broker.start()
    with Hook() as receiver:
        parts = *_judging_flags(env), "--notify", receiver.url, "--http", "127.0.0.1:0"
        with env.cloud(broker, db, *credentials(broker, "cloud"), *parts) as cloud:
            yield _Centre(broker, cloud, db, kind)


def _fill_and_time_ingest(env: Environment, db: str, copies: int, timed: NodeReports) -> float:
    """Return the changes a second. Every site is left offline."""
    fill(env, db, copies, PODS_EACH, *_judging_flags(env))
    with (
        env.broker() as broker,
        env.cloud(broker, db, "--no-feed", *_judging_flags(env)) as cloud,
        connect_fleet(broker.url, list(timed)) as fleet,
    ):
        fleet.heartbeat_all()
        seconds = fleet.deliver(timed)
        take_offline(fleet, db)
        cloud.stop()
    return len(timed) * PODS_EACH / seconds


def _records(node: str, count: int, version: int) -> list[Json]:
    return [site_record(node, index, version) for index in range(count)]


def _offline_sites(logins: dict[str, ssl.SSLContext], timed: NodeReports) -> list[Site]:
    stored = {node: reports[-1].last_seq for node, reports in timed.items()}
    return [
        Site(node, login, stored.get(node, PODS_EACH), _records(node, _CHANGED_OFFLINE, _TWO_RESTARTS))
        for node, login in logins.items()
    ]


async def _wait_for_feed(centre: _Centre, sites: Sequence[Site]) -> None:
    """Until it shows each site's last change."""
    broker, awaited = centre.broker.broker("feed"), {}
    for site in sites:
        record = site_record(site.node, _CHANGED_OFFLINE - 1, _TWO_RESTARTS)
        awaited[broker.topics.pod(site.node, record["Namespace"], record["Name"])] = record["At"]

    def note(message: MQTTMessage) -> None:
        if awaited.get(message.topic) == orjson.loads(message.payload)["At"]:
            del awaited[message.topic]

    def has_all() -> bool:
        link.poll(0)
        return not awaited

    with connect_sync(broker, "subscriber", note) as link:
        link.subscribe(list(awaited))
        await until(has_all)


async def _time_return(centre: _Centre, sites: Sequence[Site], real_outages: int) -> list[Figure]:
    started, db, figures = time.monotonic(), centre.db, []

    def reached(what: str) -> None:
        figures.append(Figure(what, f"{time.monotonic() - started:.0f} s"))

    await until(lambda: all(site.logins for site in sites))
    reached("until every site has connected")
    await until(lambda: not any(site.backlog for site in sites))
    reached("until every change is stored and acknowledged")
    await _wait_for_feed(centre, sites)
    await until(lambda: is_judged(db))
    reached("until all is judged, and on the feed")
    expect("sites online", scalar(db, _ONLINE), len(sites))
    lapses = scalar(db, "SELECT lapses FROM listening_rows")
    return [
        *figures,
        Figure("connections that failed", f"{sum(site.failed_connections for site in sites):,}"),
        at_most("sites falsely offline", scalar(db, _OUTAGES) - real_outages, 0, "{:,}"),
        at_most("times that all read `overdue`", lapses, 0, "{:,}"),
        *(
            Figure(f"the {name}'s peak memory", f"{resident_bytes(pid, peak=True) / MB:,.0f} MB")
            for name, pid in centre.pids.items()
        ),
    ]


async def _change_steadily(sites: Sequence[Site], seconds: float) -> None:
    """At one site after another, a pod exits, backs off and runs again."""
    started = time.monotonic()
    count = round(len(sites) * PODS_EACH * DAILY_CHANGES_PER_POD * seconds / DAY_S)
    for number in range(count):
        await asyncio.sleep(started + seconds * number / count - time.monotonic())
        turn, step = divmod(number, _ONE_RESTART)
        record = site_record(sites[turn].node, PODS_EACH - 1, step + 1)
        sites[turn].change(record | {"At": time.time_ns() // 10**6})
    await asyncio.sleep(started + seconds - time.monotonic())


async def _steady_load(env: Environment, centre: _Centre, sites: Sequence[Site]) -> list[Figure]:
    pids = centre.pids | ({"Postgres": env.postgres.process.pid} if centre.kind == "Postgres" else {})

    def totals() -> dict[str, float]:
        cpu_s = {name: cpu_seconds(pid) for name, pid in pids.items()}
        return cpu_s | {"reports": sum(site.reports for site in sites)}

    for number, site in enumerate(reversed(sites)):
        site.move_heartbeat(time.monotonic() + DEFAULT_HEARTBEAT_S * number / len(sites))
    await asyncio.sleep(_SETTLE_S)
    before, started = totals(), time.monotonic()
    await _change_steadily(sites, env.scaled(_STEADY_S))
    rates = {name: (total - before[name]) / (time.monotonic() - started) for name, total in totals().items()}
    values = {
        "reports a second": f"{rates['reports']:,.0f}",
        **{f"memory: {name}": f"{resident_bytes(pid) / MB:,.0f} MB" for name, pid in centre.pids.items()},
        **{f"cores: {name}": f"{rates[name]:.3f}" for name in pids},
    }
    column = f"{centre.kind}, {len(sites):,} sites"
    return [Figure(what, value, column, table="steady") for what, value in values.items()]


async def _return_and_stay(env: Environment, centre: _Centre, sites: Sequence[Site]) -> list[Figure]:
    stored, outages = scalar(centre.db, "SELECT count(*) FROM history"), scalar(centre.db, _OUTAGES)
    gc.freeze()  # A collection over all the sites would stall them together, as real ones never do.
    async with connected(sites, centre.broker.broker(None)):
        figures = await _time_return(centre, sites, outages)
        expect_history(centre.db, stored + len(sites) * _CHANGED_OFFLINE)
        returned = scalar(centre.db, _OUTAGES)
        figures += await _steady_load(env, centre, sites)
        expect("outages after the steady load", scalar(centre.db, _OUTAGES), returned)
    gc.unfreeze()
    return figures


def _growth(rates: dict[int, float], kind: str) -> Iterator[Figure]:
    small, big = rates.values()
    figures = [Figure(f"at {count:,} pods", f"{rate:,.0f}/s", kind) for count, rate in rates.items()]
    figures.append(at_least("the second, against the first", big / small, 0.5, "{:.0%}", kind))
    return (figure._replace(table="growth") for figure in figures)


def _time_sites(
    env: Environment, broker: EnrolledFleet, db: str, nodes: list[str], timed: NodeReports
) -> list[Figure]:
    allow_open_files(broker, len(nodes))
    sites = _offline_sites(issue_logins(broker, nodes, retired=len(nodes) // 10), timed)
    with _centre(env, broker, db, "Postgres") as centre:
        return asyncio.run(_return_and_stay(env, centre, sites))


def measure(env: Environment) -> Iterator[Figure]:
    copies, few_copies = env.scaled(_COPIES, 2), env.scaled(_FEW_COPIES)
    few, nodes = site_names(few_copies), site_names(copies)
    timed = {node: pack_batches(node, PODS_EACH, [_records(node, PODS_EACH, _ONE_RESTART)]) for node in few}
    with env.tls_broker() as broker:
        for kind in DATABASES:
            with env.database(kind) as db, _centre(env, broker, db, kind) as centre:
                yield from asyncio.run(_steady_load(env, centre, []))
            with env.database(kind) as db:
                rates = {len(few) * PODS_EACH: _fill_and_time_ingest(env, db, few_copies, timed)}
            with env.database(kind) as db:
                rates[len(nodes) * PODS_EACH] = _fill_and_time_ingest(env, db, copies, timed)
                yield from _growth(rates, kind)
                if kind == "Postgres":
                    yield from _time_sites(env, broker, db, nodes, timed)
