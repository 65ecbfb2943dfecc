"""Real agents lose their link, their power, themselves and their broker. Times are Unix seconds."""

import json
import signal
import subprocess
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pytest

from podcourier.cloud.ingest.timing.timeline import TOLERANCE_MS
from podcourier_schemas.times import format_precise_time, parse_time
from tests.support.network.relay import Relay
from tests.support.programs import PODCOURIER, find_program, podcourier, wait_for_value, wait_until
from tests.support.samples.files import save
from tests.support.samples.sites import HOUR
from tests.support.scripted import ScriptedSite, ask

HEARTBEAT = 2
SHIFTED_CLOCK = Path(__file__).parents[1] / "shifted_clock"


@pytest.fixture
def after_a_boot(tmp_path):
    """The command, on a machine that booted about a second ago: it has another boot id and uptime."""

    def command():
        save(boot_id := tmp_path / "boot_id", str(uuid.uuid4()))
        uptime = f"--boottime={1 - int(time.clock_gettime(time.CLOCK_BOOTTIME))}"
        script = f'mount --bind {boot_id} /proc/sys/kernel/random/boot_id && exec "$@"'
        return [find_program("unshare"), "-rmTf", uptime, "sh", "-c", script, "sh"]

    if subprocess.run([*command(), "true"]).returncode:
        pytest.skip("this machine allows no time namespace")
    return lambda: [*command(), *PODCOURIER]


class _Bounds(NamedTuple):
    """Of a time or a duration. They are measured, since any step can take long on a busy machine."""

    least: float
    most: float

    def __sub__(self, other):
        return _Bounds(self.least - other.most, self.most - other.least)


def _at(moment):
    return _Bounds(moment, moment)


def _since(moment):
    return _Bounds(moment, time.time())


def _within(bounds, slack=0):
    return pytest.approx(sum(bounds) / 2, abs=(bounds.most - bounds.least) / 2 + slack)


def _near(bounds):
    """The cloud knows a site's clock only to within its tolerance."""
    return _within(bounds, slack=TOLERANCE_MS / 1000 + 0.5)


def _text(moment):
    return format_precise_time(datetime.fromtimestamp(moment, UTC))


def _set_till(site, runs):
    """Start or crash the till, as its runtime would report it. Return when."""
    now = time.time()
    stamp = _text(now)
    state = (
        {"running": {"startedAt": stamp}} if runs else {"terminated": {"exitCode": 1, "finishedAt": stamp}}
    )
    container = {"name": "app", "ready": runs, "restartCount": site.steps + 1, "state": state}
    conditions = [{"type": "Ready", "status": str(runs)}]
    site.change("till", containerStatuses=[container], conditions=conditions)
    return now


def _timed(db, query):
    return [(name, parse_time(at).timestamp(), *rest) for name, at, *rest in ask(db, query)]


def _outages(db):
    query = "SELECT node, since, outage_kind FROM node_history WHERE state = 'offline' ORDER BY node"
    return _timed(db, query)


def _availability(db, since, until):
    period = ("--since", _text(since), "--until", _text(until))
    rows = json.loads(podcourier("availability", *period, "--db", db, "-o", "json").stdout)
    return {row["node"]: (row["up_s"], row["down_s"], row["unknown_s"]) for row in rows}


def _all_heard_after(db, moment):
    wait_until(lambda: all(at > moment for _, at in _timed(db, "SELECT node, last_seen FROM nodes")))


def test_each_outage_has_its_true_start_and_kind_and_availability_is_true(
    tmp_path, store, mosquitto, cleanup, start_cloud, start_edge, after_a_boot
):
    sites = {name: ScriptedSite(tmp_path / name, name) for name in ("agent", "link", "nothing", "power")}
    links = {name: cleanup.enter_context(Relay(mosquitto.port)) for name in sites}
    save(shift := tmp_path / "shift", HOUR)

    def run(name, **settings):
        return start_edge(sites[name], via=links[name], heartbeat=f"{HEARTBEAT}s", **settings)

    def change(name, runs):
        changed_at = _set_till(sites[name], runs)
        wait_for_value(sites[name].recorded, sites[name].present())
        return _since(changed_at)

    start_cloud(store)
    for site in sites.values():
        _set_till(site, runs=True)
    edges = {name: run(name) for name in ("agent", "nothing", "power")}
    run("link", env={"PYTHONPATH": SHIFTED_CLOCK, "SHIFT": shift})
    wait_for_value(lambda: ask(store, "SELECT count(*) FROM pods WHERE NOT stale"), [(4,)])
    _all_heard_after(store, began := time.time())

    links["link"].stall()
    links["power"].stall()
    edges["power"].kill()
    stopped_at = time.time()
    edges["agent"].stop()
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes WHERE node = 'agent'"), [("offline",)])
    # A silent fault is dated by the last heartbeat, which is stored before the later goodbye.
    agent_lost, fell_silent = _since(stopped_at), _since(began)
    crashed_offline, crashed_unseen = change("link", runs=False), _at(_set_till(sites["agent"], runs=False))
    wait_until(lambda: len(_outages(store)) == 3)

    mended_offline = change("link", runs=True)
    links["link"].restore()
    links["power"].restore()
    till_started_at = _set_till(sites["power"], runs=True)
    run("power", program=after_a_boot())
    booted = _since(till_started_at)
    run("agent")
    for site in sites.values():
        site.converges(store)
    mended = change("agent", runs=True)
    sites["agent"].converges(store)
    save(shift, 0)

    mosquitto.process.stop()
    wait_for_value(lambda: ask(store, "SELECT DISTINCT state, stale FROM nodes"), [("online", True)])
    crashed_unheard = change("nothing", runs=False)
    mended_unheard = change("nothing", runs=True)
    mosquitto.start()
    sites["nothing"].converges(store)
    _all_heard_after(store, ended := time.time())

    assert _outages(store) == [
        ("agent", _within(agent_lost), "agent"),
        ("link", _within(fell_silent), "link"),
        ("power", _within(fell_silent), "power"),
    ]
    assert _timed(store, "SELECT node, booted_at FROM nodes WHERE node = 'power'") == [
        ("power", _near(booted))
    ]
    assert _timed(
        store, "SELECT node, happened_at, offline FROM history WHERE restarts > 1 ORDER BY 1, id"
    ) == [
        ("agent", _near(crashed_unseen), True),
        ("agent", _near(mended), False),
        ("link", _near(crashed_offline), True),
        ("link", _near(mended_offline), True),
        ("nothing", _near(crashed_unheard), True),
        ("nothing", _near(mended_unheard), True),
        ("power", _near(booted), True),
    ]

    down_for = {
        "agent": mended - crashed_unseen,
        "link": mended_offline - crashed_offline,
        "nothing": mended_unheard - crashed_unheard,
        "power": booted - fell_silent,
    }
    period = _at(ended - began)
    truth = {name: (_near(period - down), _near(down), _near(_at(0))) for name, down in down_for.items()}
    wait_for_value(lambda: _availability(store, began, ended), truth)


def test_a_broker_that_stops_makes_rows_stale_at_once_and_no_site_offline(
    store, site, mosquitto, start_cloud, start_edge
):
    start_edge(site, heartbeat="1h")
    start_cloud(store)
    wait_for_value(lambda: ask(store, "SELECT stale FROM nodes"), [(False,)])
    mosquitto.process.stop()
    wait_for_value(lambda: ask(store, "SELECT state, stale FROM nodes"), [("online", True)])


def test_a_frozen_broker_that_its_sites_gave_up_on_makes_no_outage(
    store, site, mosquitto, start_cloud, start_edge
):
    start_cloud(store)
    start_edge(site, heartbeat=f"{HEARTBEAT}s")
    wait_for_value(lambda: ask(store, "SELECT stale FROM nodes"), [(False,)])
    mosquitto.process.send_signal(signal.SIGSTOP)
    wait_for_value(lambda: site.status()["link"], "offline")
    mosquitto.process.send_signal(signal.SIGCONT)
    site.play("till")
    site.converges(store)
    assert _outages(store) == []
