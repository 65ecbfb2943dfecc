"""Certificates that are running out, on an enrolled Mosquitto."""

import json
import signal
from datetime import UTC, datetime

import pytest

from podcourier.cloud.ingest.nodes.queries import note_certificate_ends
from podcourier.cloud.process.certificates import CertificateWatch
from podcourier.cloud.process.stats import Stats
from podcourier.doctor.connection import check_route
from tests.enroll.fleets import DAY, EnrolledFleet
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.receivers import Hook
from tests.support.samples.sites import FakeSite, rows
from tests.support.scripted import ask
from tests.support.web import Client


@pytest.fixture
def fleet(tmp_path, cleanup):
    enrolled = EnrolledFleet(tmp_path / "fleet", "shop-1")
    cleanup.callback(enrolled.stop)
    return enrolled


def test_each_end_is_told_while_all_works_and_is_over_after_a_renewal(fleet, start, store, site, cleanup):
    def incidents():
        """A busy machine may add others, since --alert-after is so short."""
        columns = "coalesce(node, workload), ended_at IS NULL, muted_by"
        return ask(store, f"SELECT {columns} FROM incidents WHERE cause LIKE '%certificate%' ORDER BY 1")

    def told_to_renew():
        told = (each for message in list(hook.messages) for each in message["incidents"])
        return {each["node"] or each["workload"] for each in told if "--renew" in each["cause"]}

    def end_and_staleness():
        [node] = json.loads(podcourier("get", "nodes", "--db", store, "-o", "json").stdout)
        return datetime.fromisoformat(node["certificate_until"]), node["stale"]

    holders, parts = ("broker", "cloud", "shop-1"), ("broker certificate", "cloud certificate", "shop-1")
    for holder in holders:
        fleet.set_dates(holder, -DAY, 3 * DAY)
    ends = {holder: fleet.pair(holder).expires for holder in (*holders, "ca")}
    web, hook, switch = Client(), cleanup.enter_context(Hook()), cleanup.enter_context(Hook())
    flags = ["--http", web.address, "--notify", hook.url, "--ping-url", switch.url, "--alert-after", "1s"]
    start("cloud", "--db", store, *flags, **fleet.start().run_settings("cloud")).wait_for_log("listening")
    start(*site.edge_arguments(fleet.url, "5s"), **fleet.run_settings("shop-1"))
    wait_for_value(incidents, [(part, True, None) for part in parts])

    metrics = web.metrics()
    for holder in ("broker", "cloud", "CA"):
        assert metrics[f"certificate_until_timestamp_seconds {holder}"] == ends[holder.lower()].timestamp()
    wait_for_value(
        lambda: web.metrics().get("node_certificate_until_timestamp_seconds shop-1"),
        ends["shop-1"].timestamp(),
    )
    wait_for_value(end_and_staleness, (ends["shop-1"], False))
    wait_for_value(lambda: [web.get(path).status for path in ("/healthz", "/readyz")], [200, 200])
    wait_for_value(lambda: web.api("cloud")["problems"], {})
    assert set(web.api("cloud")["warnings"]) == set(parts[:2])
    calls = len(switch.requests)
    wait_until(lambda: len(switch.requests) > calls)
    wait_for_value(told_to_renew, set(parts))

    fleet.enroll(renew=True)
    fleet.enroll("shop-1", renew=True)
    fleet.process.send_signal(signal.SIGHUP)  # The cloud's connection stays open.
    wait_for_value(incidents, [(part, False, None) for part in parts])
    assert web.api("cloud")["warnings"] == {}


def test_only_the_brokers_own_ca_counts_and_what_was_seen_outlasts_the_broker(fleet, tmp_path):
    other = EnrolledFleet(tmp_path / "other")
    other.set_dates("ca", -9 * DAY, -DAY)
    fleet.set_dates("ca", -DAY, 20 * DAY)
    fleet.ca.write_text(fleet.ca.read_text() + other.ca.read_text())
    broker, stats, now = fleet.start().broker("cloud"), Stats(), datetime.now(UTC)
    watch = CertificateWatch(broker, 0, stats)
    watch.read()
    watch.judge(now)
    assert [part for part, text in stats.warnings.items() if text] == ["CA certificate"]
    assert (watch.read_interval(now), watch.read_interval(now - 20 * DAY)) == (0, 600)
    *_, tls = check_route(broker, 30, now)
    assert tls.verdict == "warning" and "the CA's certificate expires" in tls.detail

    fleet.stop()
    watch.read()
    watch.judge(now + 21 * DAY)
    assert f"ended on {fleet.pair('ca').expires:%Y-%m-%d}" in stats.warnings["CA certificate"]


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_the_ledgers_end_stands_in_only_for_an_agent_that_cannot_report_it(database, version):
    old, new = FakeSite(database, "old"), FakeSite(database, "new")
    old.report(version=version)
    new.report(version="0.3.0")
    note_certificate_ends(database, dict.fromkeys(("old", "new", "absent"), datetime(2040, 1, 1, tzinfo=UTC)))
    old.report(version=version)
    known = "SELECT node FROM nodes WHERE certificate_until IS NOT NULL"
    assert rows(database, known) == [("old",)]
    old.report(version="0.3.0")
    assert rows(database, known) == []
