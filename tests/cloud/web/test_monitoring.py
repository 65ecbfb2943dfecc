import json
import re
from dataclasses import replace
from urllib.parse import urlencode

import pytest
import yaml

from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.process.stats import ReceiverStats, Stats
from podcourier.edge import monitor
from podcourier.edge.health import EdgeHealth
from tests.cloud.assess.incidents.fleet import Fleet
from tests.cloud.web.shops import cause_conflict, open_shops
from tests.support.manual import DOCS, blocks
from tests.support.programs import ROOT, Process, find_program, wait_for_value, wait_until
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import FakeSite, assess, pod, record
from tests.support.web import Client

ALERTS = ROOT / "deploy" / "monitoring" / "alerts.yml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads(ALERTS.with_name("grafana.json").read_text())["panels"]
QUERIES = [target["expr"].replace("$job", "podcourier") for panel in PANELS for target in panel["targets"]]
MANUAL = (DOCS / "guides/monitoring.md").read_text()
OFFLINE = ("gone", "shop-002", "shop-003", "shop-008")
WELL = EdgeHealth(
    node="shop", link="online", pods=3, backlog=2, backlog_bytes=900, oldest_at=1000.0, last_ack_at=2000.0
)

on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def names_in(text):
    return set(re.findall(r"\bpodcourier_(\w+)", text))


def open_incidents(database):
    for kind, node, workload, muted_by in (
        *(("node-offline", node, None, None) for node in OFFLINE),
        ("cloud", None, "feed", None),
        ("node-failing", "shop-010", None, None),
        ("workload-missing", "shop-001", "printer", None),
        ("crash-loop", "shop-004", "pos", None),
        ("workload-down", "shop-005", "printer", None),
        ("workload-down", "shop-005", "db", None),
        ("workload-down", "shop-005", "pos", "silence 7"),
        ("workload-down", "shop-002", "pos", "incident 2"),
    ):
        add_incident(database, kind, node, started=1000, workload=workload, muted_by=muted_by)


@pytest.fixture
def troubled(db, database, serve):
    """A cloud and an edge for which most alerts hold."""
    sites = open_shops(database)
    cause_conflict(database, "twins")
    gone = FakeSite(database, "gone")
    gone.report()
    gone.bye()
    sites["shop-010"].report(disk_error="No space left on device", certificate_until=4 * 10**12)
    sites["shop-001"].report_live()
    sites["shop-011"].report(record("debug", waiting="CrashLoopBackOff"))
    assess(database, rules=parse_rules("expect: [{workload: printer}]\nignore: [{workload: debug}]"))
    open_incidents(database)
    stats = Stats(problems={"broker": None, "feed": "down", "incidents": "a bug"}, leading={"feed": True})
    stats.certificates_until = {"broker": 4e9}
    stats.receivers["pager"] = ReceiverStats(waiting=2)
    edge = Client()
    with monitor.serving(("127.0.0.1", edge.port), lambda: replace(WELL, link="offline", disk_error="full")):
        yield serve(db, stats=stats), edge, stats


def test_the_fleets_metrics_count_nodes_and_pods_and_name_no_pod(shops):
    metrics = shops.metrics()

    nodes = [metrics[f"nodes {state}"] for state in ("online", "offline", "unseen", "conflict")]
    assert nodes == [9, 3, 1, 0]
    assert [metrics[f"pods {state}"] for state in ("ok", "not_ready", "stale")] == [21, 2, 12]
    assert metrics["node_state shop-008 offline"] == metrics["node_pods_not_ready shop-004"] == 1
    assert metrics["node_backlog_records shop-007"] == 1280
    assert "node_pods_not_ready shop-002" not in metrics
    assert not [series for series in metrics if "printer" in series]


def test_incidents_and_workloads_are_counted_with_the_muted_apart_and_none_named(db, database, serve):
    open_shops(database)
    open_incidents(database)
    add_incident(database, "crash-loop", "shop-004", started=1000, ended=2000, workload="db")
    metrics = serve(db).metrics()

    assert [metrics[f"incidents {kind}"] for kind in ("cloud", "workload-down", "crash-loop")] == [1, 2, 1]
    assert [metrics[f"muted_incidents {kind}"] for kind in ("cloud", "workload-down")] == [0, 2]
    assert metrics["node_incidents workload-down shop-005"] == 2
    assert metrics["node_muted_incidents workload-down silence shop-005"] == 1
    assert [metrics[f"alerting_incidents {each}"] for each in ("cloud feed", "workload-down shop-005")] == [
        1,
        2,
    ]
    assert [metrics[f"node_workloads {health} shop-005"] for health in ("up", "down")] == [2, 1]
    assert [metrics[f"workloads {health}"] for health in ("down", "missing")] == [2, 0]
    assert not [series for series in metrics if "printer" in series]


def test_a_silence_holds_back_an_alert_and_resolves_none_that_was_told(db, database, serve):
    def alerting():
        return serve(db).metrics().get("alerting_incidents workload-down shop")

    fleet = Fleet(database)
    shop = fleet.add(pods=("till", "scale"))
    shop.crash("till")
    fleet.run(300, step=30)
    fleet.silence(3600)
    shop.crash("scale")
    fleet.run(180, step=30)
    assert [each[-1] for each in fleet.incidents("muted_by")] == ["silence 1", "silence 1"]
    assert ([each.subject for each in fleet.told], alerting()) == (["till"], 1)
    shop.start("till")
    fleet.run(180, step=30)
    assert ([each.event for each in fleet.told], alerting()) == (["opened", "ended"], None)


@on_sqlite
def test_a_failing_disk_is_no_failing_source_whatever_else_is_wrong(db, database, serve):
    site = FakeSite(database, "shop")
    site.report(disk_error="No space left on device")
    site.bye()
    assert serve(db).metrics()["node_source_failing shop"] == 0


@on_sqlite
def test_rules_panels_and_manual_name_only_metrics_that_exist(troubled):
    cloud, edge, _ = troubled
    exported = {series.split()[0] for series in cloud.metrics() | edge.metrics()}

    assert names_in(" ".join([*QUERIES, *(rule["expr"] for rule in RULES)])) <= exported
    assert {name for name in exported if not name.startswith("process_")} == names_in(MANUAL) - {"process_"}
    assert {rule["alert"] for rule in RULES if "alert" in rule} == set(
        re.findall(r"`(Podcourier\w+)`", MANUAL)
    )


@on_sqlite
def test_a_real_prometheus_raises_the_alerts_and_fills_each_panel(troubled, database, tmp_path):
    cloud, edge, stats = troubled
    prometheus = Client()
    config = yaml.safe_load(blocks(MANUAL, "yaml")[0])
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [cloud.address, edge.address]}]
    job["authorization"]["credentials_file"] = str(tmp_path / "token")
    config |= {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [str(ALERTS)]}
    (tmp_path / "token").write_text("unused")
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    def query(expression):
        reply = prometheus.get(f"/api/v1/query?{urlencode({'query': expression})}")
        assert reply.status == 200, reply.text
        return [sample["metric"] for sample in reply.json["data"]["result"]]

    def alerts():
        return {f"{each['alertname'][10:]} {each.get('node', '')}".strip() for each in query("ALERTS")}

    command = [find_program("prometheus"), f"--web.listen-address={prometheus.address}"]
    server = Process(command, tmp_path / "prometheus.log", cwd=tmp_path)
    try:
        server.wait_for_log("ready to receive web requests")
        wait_until(lambda: query("podcourier_node_history_dropped_total"))
        stats.commits = stats.rejects = stats.shed_reports = stats.forward_errors = 1
        stats.receivers["pager"].given_up = 1
        site = FakeSite(database, "shop-009")
        site.report(dropped=5)
        expected = {
            *(f"NodeOffline {node}" for node in OFFLINE),
            *("ManyNodesOffline", "NodeFailing shop-010", "ClockSkew shop-007", "HistoryDropped shop-009"),
            *("WorkloadDown shop-005", "WorkloadMissing shop-001", "CrashLoop shop-004"),
            *("CloudFailing", "NotificationsLost"),
            *("PartFailing", "IngestBehind", "Rejects", "ForwardingErrors", "EdgeCutOff", "EdgeDiskFailing"),
        }
        wait_for_value(alerts, expected)
        wait_for_value(lambda: [each for each in QUERIES if not query(each.replace("$node", ".*"))], [])
        # A scrape that takes over its second fails, and Prometheus has no series until the next.
        of_one_site = [each.replace("$node", "shop-005") for each in QUERIES if "$node" in each]
        wait_for_value(
            lambda: {labels.get("node") for each in of_one_site for labels in query(each)}, {None, "shop-005"}
        )
    finally:
        server.kill()


def test_while_postgres_is_away_health_and_metrics_say_so_and_then_recover(postgres, start, mosquitto):
    client = Client()
    start("cloud", "--broker", mosquitto.url, "--db", postgres.new_database(), "--http", client.address)
    client.wait_until_served()
    wait_for_value(lambda: client.get("/readyz").status, 200)

    postgres.crash()
    try:
        wait_for_value(
            lambda: client.get("/readyz").json, {"status": "failing", "broker": "ok", "store": "failing"}
        )
        assert client.get("/healthz").status == 200
        assert client.metrics()["store_readable"] == 0
        assert "Cannot use the database" in client.get("/api/v1/fleet").json["error"]
    finally:
        postgres.start()
    wait_for_value(lambda: client.get("/readyz").status, 200)


@on_sqlite
def test_a_real_edge_and_cloud_tell_of_their_work_and_of_a_lost_broker(db, mosquitto, start, tmp_path):
    cloud, edge, pods = Client(), Client(), tmp_path / "pods.json"
    pods.write_text(json.dumps([pod("pos")]))
    flags = ["--db", db, "--http", cloud.address, "--alert-after", "1s"]
    start("cloud", "--broker", mosquitto.url, *flags).wait_for_log("listening")
    site = ["--node", "shop", "--source", f"file:{pods}", "--state-dir", tmp_path / "state"]
    start("edge", "--broker", mosquitto.url, "--http", edge.address, *site)
    edge.wait_until_served()

    wait_for_value(lambda: [cloud.metrics()[name] for name in ("pods ok", "records_total")], [1, 1])
    wait_for_value(lambda: [edge.metrics()[name] for name in ("edge_link online", "edge_pods")], [1, 1])

    mosquitto.kill()
    wait_for_value(lambda: cloud.get("/readyz").json["broker"], "failing")
    wait_for_value(lambda: edge.metrics()["edge_link online"], 0)
    assert edge.get("/readyz").status == 200
    wait_for_value(lambda: cloud.metrics().get("alerting_incidents cloud broker"), 1)
    assert [cloud.metrics()[f"incidents {kind}"] for kind in ("cloud", "node-offline")] == [1, 0]

    pods.unlink()
    wait_for_value(lambda: edge.get("/readyz").status, 503)
    assert "pods.json" not in edge.get("/readyz").text + edge.get("/metrics").text
    assert [edge.get(path).status for path in ("/healthz", "/")] == [200, 404]
