"""An earlier release, really installed, beside this one: either side may be upgraded first."""

import json
import signal
import time
from operator import itemgetter
from pathlib import Path

import pytest

from podcourier import __version__
from podcourier.edge.pods.captured import CrashLog
from podcourier.edge.state.database import open_state
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from podcourier.link.identity.invitation import read_invitation
from podcourier_schemas import decode, encode
from podcourier_schemas.by_pod import grouped
from tests.enroll.fleets import EnrolledFleet
from tests.enroll.signer.boxes import Box, join_all, renew
from tests.support.programs import (
    PODCOURIER,
    podcourier,
    wait_for_value,
    wait_until,
)
from tests.support.releases import RELEASES, installed_release
from tests.support.samples.crashes import crashed, log_of
from tests.support.samples.sites import record
from tests.support.scripted import SAFE_HEARTBEAT, ScriptedSite, ask

pytestmark = pytest.mark.timeout(600)  # The first test also installs the release.

VIEWS = ("pods", "containers", "history", "nodes", "node_history", "rejects")

# Runs `podcourier sql` for each view in one process, since its start costs far more than a query.
_PRINT_VIEWS = f"""
import contextlib, runpy, sys
db = sys.argv[1]
for view in {VIEWS}:
    sys.argv[1:] = ["sql", f"SELECT * FROM {{view}} ORDER BY 1, 2, 3", "--db", db, "-o", "json"]
    with contextlib.suppress(SystemExit):
        runpy.run_module("podcourier", run_name="__main__")
    print(end="\\0", flush=True)
"""


@pytest.fixture(scope="session", params=RELEASES)
def old(request, tmp_path_factory):
    """The command of an earlier release."""
    return installed_release(request.param, tmp_path_factory.mktemp(request.param))


def as_json(program, *arguments):
    return json.loads(podcourier(*arguments, "-o", "json", program=program).stdout)


def views(program, db):
    *python, _, _ = program
    *printed, _ = podcourier(db, program=[*python, "-c", _PRINT_VIEWS]).stdout.split("\0")
    return dict(zip(VIEWS, map(json.loads, printed), strict=True))


def has_all_of(earlier, later):
    """A later release may add keys."""
    if isinstance(earlier, dict):
        return all(key in later and has_all_of(value, later[key]) for key, value in earlier.items())
    if isinstance(earlier, list):
        return len(earlier) == len(later) and all(map(has_all_of, earlier, later))
    return earlier == later


@pytest.mark.parametrize("older_side", ["edge", "cloud"])
def test_every_change_arrives_once_through_an_outage(
    old, older_side, start_cloud, start_edge, relay, site, store
):
    edge_program, cloud_program = (old, PODCOURIER) if older_side == "edge" else (PODCOURIER, old)
    start_cloud(store, program=cloud_program)
    site.change("till", "printer")
    edge = start_edge(site, via=relay, heartbeat=SAFE_HEARTBEAT, program=edge_program)
    site.arrives_whole(store)

    relay.cut()
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("offline",)])
    site.play("till")
    site.play("till", "scale", remove=["printer"])
    relay.restore()
    site.arrives_whole(store)

    wait_for_value(
        lambda: ask(store, "SELECT state, backlog, history_dropped FROM nodes"), [("online", 0, 0)]
    )
    assert (ask(store, "SELECT agent_version FROM nodes") == [(__version__,)]) == (older_side == "cloud")
    assert ask(store, "SELECT reason FROM rejects") == []
    if older_side == "edge":
        assert ask(store, "SELECT outage_kind FROM node_history WHERE state = 'offline'") == [(None,)]
        assert ask(store, "SELECT offline FROM history ORDER BY id")[2:] == [(True,)] * 4
    assert edge.stop() == 0


def test_an_older_cloud_takes_a_report_by_pod_for_a_heartbeat(old, start_cloud, mosquitto, subscribe, store):
    start_cloud(store, program=old)
    acks = subscribe("podcourier/v1/down/shop")
    first = {"stream": "s1", "after": 0, "conn": 1, "records": [record("till")], "node": {"backlog": 5}}
    restated = first | {"stream": "s2", "replaces": "s1", "live": True, "node": {"backlog": 0}}
    for report in (first, grouped(restated, itemgetter("UID"))):
        mosquitto.publish("podcourier/v1/up/shop", encode(report))
    wait_until(lambda: len(acks.messages) == 2)
    assert decode(acks.messages[1].payload) == {"stream": "s2", "seq": 0, "conn": 1, "n": None}
    assert ask(store, "SELECT pods, backlog FROM nodes") == [(1, 5)]


def test_a_log_waits_for_the_clouds_upgrade(old, start_cloud, start_edge, subscribe, site, store):
    site.state_dir.mkdir()
    with open_state(site.state_dir) as disk:
        recorder, till = Recorder(Outbox(disk, 10**9)), crashed("till", int(time.time()))
        recorder.observe({"uid-till": till}, time.time())
        recorder.capture([CrashLog("uid-till", "app", log_of(till)["Run"], "last lines")], time.time())
        recorder.write()
    cloud, wire = start_cloud(store, program=old), subscribe("podcourier/v1/up/#")
    start_edge(site, "--crash-logs")
    wait_for_value(lambda: ask(store, "SELECT removed FROM history ORDER BY id"), [(False,), (True,)])
    wire.wait_for_more(1)
    assert not any("logs" in decode(each.payload) for each in list(wire.messages))
    assert (ask(store, "SELECT * FROM rejects"), site.status()["logs_waiting"]) == ([], 1)

    assert cloud.stop() == 0
    start_cloud(store)
    wait_for_value(lambda: ask(store, "SELECT pod, log FROM crashes"), [("till", "last lines")])
    wait_for_value(lambda: site.status()["logs_waiting"], 0)


def test_a_store_and_a_state_with_a_backlog_open_whole(
    old, start_cloud, start_edge, mosquitto, relay, site, db
):
    cloud = start_cloud(db, program=old)
    site.change("till", "printer")
    edge = start_edge(site, via=relay, heartbeat=SAFE_HEARTBEAT, program=old)
    site.arrives_whole(db)
    wait_for_value(lambda: site.status()["backlog"], 0)
    mosquitto.publish("podcourier/v1/up/shop-2", b"not a report")
    wait_until(lambda: ask(db, "SELECT * FROM rejects"))
    relay.cut()
    wait_for_value(lambda: ask(db, "SELECT state FROM nodes"), [("offline",)])
    site.play("till")
    site.play("till", "scale", remove=["printer"])
    edge.kill()
    cloud.kill()

    stored, status = views(old, db), as_json(old, "status", "--state-dir", site.state_dir)
    assert all(stored.values()) and status["backlog"] == 4

    start_cloud(db)
    assert has_all_of(stored, views(PODCOURIER, db))
    assert has_all_of(status, as_json(PODCOURIER, "status", "--state-dir", site.state_dir))

    start_edge(site, heartbeat=SAFE_HEARTBEAT)
    site.arrives_whole(db)
    site.play("scale")
    site.arrives_whole(db)
    assert ask(db, "SELECT history_dropped, agent_version FROM nodes") == [(0, __version__)]
    assert [reason for (reason,) in ask(db, "SELECT reason FROM node_history") if "gap" in reason] == []

    # What 0.1.0 stored is judged too, and the outage is filled in. The printer went during it.
    stretches = "SELECT workload, health, until IS NULL FROM workload_history ORDER BY 1, since"
    wait_for_value(
        lambda: ask(db, stretches), [("printer", "up", False), ("scale", "up", True), ("till", "up", True)]
    )
    assert ask(db, "SELECT workload, health FROM workloads ORDER BY 1") == [("scale", "up"), ("till", "up")]
    assert ask(db, "SELECT health FROM nodes") == [("healthy",)]
    assert ask(db, "SELECT count(*) FROM history_rows WHERE happened_at IS NULL") == [(0,)]


@pytest.fixture
def fleet(old, tmp_path, cleanup):
    """The earlier release has enrolled two sites, and retired one."""

    class OldFleet(EnrolledFleet):
        def enroll(self, *sites):
            podcourier("enroll", *sites, "--out", self.out, "--broker", self.url, program=old)

    fleet = OldFleet(tmp_path / "fleet", "shop-1", "retired")
    cleanup.callback(fleet.stop)
    podcourier("forget", "retired", "--out", fleet.out, program=old)
    return fleet


def test_enrolled_folders_connect_and_the_fleet_can_grow(fleet, start, site, store, tmp_path):
    ledger = fleet.folder("ca") / "ledger.json"
    issued = json.loads(ledger.read_text())
    identities = {path: path.read_bytes() for kind in ("key", "crt") for path in fleet.out.rglob(f"*.{kind}")}

    fleet.start()
    cloud = start("cloud", "--db", store, **fleet.run_settings("cloud"))
    cloud.wait_for_log("listening")
    site.change("till")

    def report(name):
        flags = ["--source", f"file:{site.file}", "--state-dir", tmp_path / f"{name}-state", "--once"]
        podcourier("edge", *flags, **fleet.run_settings(name))

    report("shop-1")
    podcourier("enroll", "shop-2", "--out", fleet.out)
    report("shop-2")
    assert ask(store, "SELECT node, name FROM pods ORDER BY node") == [("shop-1", "till"), ("shop-2", "till")]
    assert has_all_of(issued, json.loads(ledger.read_text()))
    assert identities == {path: path.read_bytes() for path in identities} != {}
    assert cloud.stop() == 0


def test_boxes_join_an_enrolled_fleet_while_its_old_edge_reports(old, fleet, start, site, store, tmp_path):
    ca = fleet.ca.read_bytes()
    start("cloud", "--db", store, **fleet.start().run_settings("cloud")).wait_for_log("listening")
    site.change("till")
    start(*site.edge_arguments(fleet.url, "30s"), program=old, **fleet.run_settings("shop-1"))
    site.arrives_whole(store)

    invited = podcourier("invite", "--out", fleet.out, "--label", "region=north")
    assert "must reload" in invited.stderr
    site.play("till")
    fleet.process.send_signal(signal.SIGHUP)
    start("signer", "--out", fleet.out, "--db", store).wait_for_log("The signer is ready")
    site.play("till")

    path, box = Path(invited.stdout.strip()), ScriptedSite(tmp_path / "box", "box-1")
    box.change("till")
    podcourier(*box.edge_arguments(fleet.url), "--invitation", path, "--once", "--timeout", "90s")
    site.play("till")
    outcomes = join_all(fleet, [Box("shop-1"), Box("retired")], read_invitation(path))
    assert outcomes == {"shop-1": "name-taken", "retired": "name-forgotten"}
    assert renew(fleet, Box.enrolled(fleet, "shop-1")) == "not-due"

    for each in (site, box):
        each.arrives_whole(store)
    states = ask(store, "SELECT state FROM node_history WHERE node = 'shop-1' AND state != 'unseen'")
    assert states == [("online",)]
    wait_for_value(lambda: ask(store, "SELECT node FROM nodes WHERE labels LIKE '%north%'"), [("box-1",)])
    ends = "SELECT substr(certificate_until, 1, 19) FROM nodes WHERE node = 'shop-1'"
    wait_for_value(lambda: ask(store, ends), [(f"{fleet.pair('shop-1').expires:%Y-%m-%d %H:%M:%S}",)])

    ledger = (fleet.folder("ca") / "ledger.json").read_bytes()
    refused = podcourier("enroll", "shop-2", "--out", fleet.out, program=old, check=False)
    assert refused.returncode != 0 and "newer" in refused.stderr
    assert (fleet.ca.read_bytes(), (fleet.folder("ca") / "ledger.json").read_bytes()) == (ca, ledger)
