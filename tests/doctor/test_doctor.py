import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from podcourier.cloud.store.database import open_store
from podcourier.doctor.checks import CloudSetup, EdgeSetup, run_checks
from podcourier.doctor.cloud import check_database
from podcourier.doctor.probe import BrokerProbe
from podcourier.doctor.site import check_sources, check_state
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.state.database import STATE_FILE, open_state
from podcourier.link.broker import Broker
from podcourier.link.embedded import embedded_broker
from podcourier.link.topics import Topics
from tests.enroll.fleets import DAY
from tests.support.network.namespaces import Namespace
from tests.support.network.ports import free_port
from tests.support.programs import PODCOURIER, podcourier
from tests.support.samples.files import save
from tests.support.samples.sites import pod, rows

LINK = ["certificate", "dns", "port", "tls", "login", "acl", "round trip"]


@pytest.fixture
def site(tmp_path):
    source = save(tmp_path / "pods.json", [pod("web")])
    return EdgeSetup("shop-1", SourceSettings(specs=(source,)), tmp_path / "state")


def faults(findings):
    return {each.check: f"{each.verdict}: {each.detail}" for each in findings if each.verdict != "ok"}


def faults_of(broker, edge=None, cloud=None, timeout=60, now=None):
    return faults(run_checks(broker, edge, cloud, timeout, now or datetime.now(UTC)))


def test_a_healthy_fleet_passes_on_both_sides_and_nothing_changes(fleet, site, start, db, database):
    def checks(*flags, holder):
        findings = json.loads(
            podcourier("doctor", *flags, "--timeout", 60, "-o", "json", **fleet.run_settings(holder)).stdout
        )
        assert {each["verdict"] for each in findings} == {"ok"}
        return [each["check"] for each in findings]

    def stored():
        return [
            rows(database, f"SELECT * FROM {view}")
            for view in ("nodes", "node_history", "history", "rejects")
        ]

    start("cloud", "--db", db, **fleet.start().run_settings("cloud")).wait_for_log("listening")
    flags = ["--source", *site.sources.specs, "--state-dir", site.state_dir]
    podcourier("edge", *flags, "--once", "--timeout", 90, **fleet.run_settings("shop-1"))
    assert faults_of(fleet.broker("shop-2")) == {}
    before = stored()
    assert checks(*flags, holder="shop-1") == ["clock", "source", "state folder", "outbox", *LINK]
    assert checks("--db", db, "--group", "g", holder="cloud") == ["clock", *LINK, "database"]
    assert stored() == before


def test_a_wrong_node_is_distinguished_from_a_missing_cloud(fleet, site):
    broker = fleet.start().broker("shop-1")
    [(check, missing_cloud)] = faults_of(broker, site).items()
    assert check == "round trip" and "failed: No cloud is subscribed" in missing_cloud
    wrong_node = faults_of(broker, replace(site, node="shop-2"))
    assert list(wrong_node) == ["certificate", "acl"]
    assert "It names shop-1, but this node is shop-2" in wrong_node["certificate"]
    assert "failed: The broker denies writing podcourier/v1/up/shop-2" in wrong_node["acl"]
    assert "--topic-prefix" in faults_of(replace(broker, topics=Topics("other")), site)["acl"]


def test_a_broker_with_no_acl_and_a_password_in_its_url_are_warned_of(mosquitto, site):
    found = faults_of(Broker.parse(mosquitto.url.replace("//", "//shop-1:hunter2@")), site)
    assert "warning: This login can report as any node" in found["acl"]
    assert "--password-file" in found["credentials"] and "hunter2" not in str(found)


def test_a_broker_without_mqtt_5_or_shared_subscriptions(site, db, database):
    with embedded_broker(port := free_port()):
        broker = Broker.parse(f"mqtt://127.0.0.1:{port}")
        [(check, fault)] = faults_of(broker, site, timeout=1).items()
        assert check == "round trip" and "No answer in 1 s" in fault
        assert "shared subscriptions" in faults_of(broker, cloud=CloudSetup(db, None, True), timeout=1)["acl"]


def test_a_cloud_with_a_sites_identity(fleet, db, database, monkeypatch):
    # Only the probe's wait is short, since it must run out. A TLS handshake may take longer.
    monkeypatch.setattr("podcourier.doctor.checks.BrokerProbe", lambda broker, _: BrokerProbe(broker, 1))
    found = faults_of(fleet.start().broker("shop-1"), cloud=CloudSetup(db, None, False))
    assert list(found) == ["acl"]
    assert "failed: This login cannot both write and read podcourier/v1/up/#" in found["acl"]


def test_certificates_near_expiry_and_a_world_readable_key_are_warned_of(fleet):
    for holder in ("broker", "shop-1"):
        fleet.set_dates(holder, -DAY, 9 * DAY)
    fleet.key("shop-1").chmod(0o644)
    found = faults_of(fleet.start().broker("shop-1"))
    assert all(
        found[check].startswith("warning") and "--renew" in found[check] for check in ("certificate", "tls")
    )
    assert "Give it mode 0600" in found["credentials"]


def test_the_link_is_checked_up_to_its_first_failure(fleet, tmp_path):
    broker = fleet.broker("shop-1")
    assert list(faults_of(replace(broker, key_file=tmp_path / "none"))) == ["credentials"]
    assert list(faults_of(broker)) == ["port"]
    assert list(faults_of(broker, now=datetime(1970, 1, 2, tzinfo=UTC))) == ["clock", "port"]
    fleet.start()
    assert list(faults_of(replace(broker, ca_file=None))) == ["tls"]
    assert list(faults_of(fleet.broker(None))) == ["login"]
    fleet.set_dates("shop-1", -9 * DAY, -DAY)
    assert list(faults_of(broker)) == ["certificate", "login"]


@pytest.mark.parametrize(
    ("host", "check", "expected"),
    [("broker.invalid", "dns", "does not resolve"), ("192.0.2.1", "port", "network is unreachable")],
)
def test_a_machine_with_no_network(host, check, expected, tmp_path):
    with Namespace("--net", "true", tmp_path / "network.log") as offline:
        done = offline.run(*PODCOURIER, "doctor", "--broker", f"mqtts://{host}")
    assert done.stdout.splitlines()[-1].split()[:2] == ["failed", check] and expected in done.stdout
    assert done.returncode == 1 and f"Failed: {check}." in done.stderr


def test_each_source_has_its_own_line(site, tmp_path):
    specs = (*site.sources.specs, f"file:{tmp_path}/none.json", f"docker:{tmp_path}/none.sock", "dokcer")
    findings = list(check_sources(SourceSettings(specs=specs)))
    assert [each.verdict for each in findings] == ["ok", "failed", "failed", "failed"]
    assert "pods: 1" in findings[0].detail and "none.sock" in findings[2].detail


def test_a_state_folder_that_is_missing_blocked_or_damaged(tmp_path):
    assert faults(check_state(tmp_path / "new" / "state")) == {} and not list(tmp_path.iterdir())
    (tmp_path / "state.db").write_bytes(b"not a database" * 100)
    assert "Not a directory" in faults(check_state(tmp_path / "state.db" / "state"))["state folder"]
    assert "is damaged" in faults(check_state(tmp_path))["outbox"]
    assert [path.name for path in tmp_path.iterdir()] == ["state.db"]


def test_a_state_file_whose_header_forbids_writing_is_damaged(tmp_path):
    with open_state(tmp_path):
        pass
    assert faults(check_state(tmp_path)) == {}
    with (tmp_path / STATE_FILE).open("r+b") as file:
        file.seek(18)
        file.write(b"\x03")
    assert "its header forbids writing" in faults(check_state(tmp_path))["outbox"]


def test_a_database_that_is_missing_down_or_read_only(db, postgres):
    assert "There is no store" in check_database(db).detail
    down = check_database(f"postgres://me:hunter2@127.0.0.1:{free_port()}/x")
    assert down.verdict == "failed" and "hunter2" not in down.detail
    url = postgres.new_database()
    open_store(url).close()
    assert check_database(url).verdict == "ok"
    postgres.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    assert "read-only" in check_database(url).detail
