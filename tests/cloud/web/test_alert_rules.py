"""deploy/monitoring: the rules over time in promtool, and the inhibition in a real Alertmanager."""

import json
import subprocess
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import yaml

from tests.support.programs import ROOT, find_program, wait_for_value
from tests.support.receivers import Alertmanager

FOLDER = ROOT / "deploy" / "monitoring"
ANSWERS = {'incidents{kind="cloud"}': "0x9", "store_readable": "1x9"}
BROKER = 'alerting_incidents{kind="cloud",part="broker"}'
DOWN = 'alerting_incidents{kind="workload-down",node="shop"}'
MUTED = 'node_muted_incidents{node="shop",kind="workload-down",muted_by="silence"}'


def broker_up(instance):
    return f'part_up{{part="broker",instance="{instance}"}}'


# Each series has a sample a minute. Then come the alerts that fire at some of those minutes.
STORIES = {
    "an incident alerts at once, once for a group, and until it ends": (
        {DOWN.replace("}", f',instance="{each}"}}'): "_ 1 1 stale" for each in "ab"},
        {0: [], 1: ["WorkloadDown"], 3: []},
    ),
    "a muted incident neither starts an alert nor keeps another's alert firing": (
        {DOWN: "_ 1 stale", MUTED: "1x9"},
        {0: [], 1: ["WorkloadDown"], 2: []},
    ),
    "an alert does not resolve because the store cannot be read, which is one alert": (
        {
            DOWN: "1 stale",
            'incidents{kind="cloud"}': "0 stale _x7 0",
            "store_readable": "1 0x7 1",
            'part_up{part="store"}': "1 0x7 1",
            'part_up{part="feed"}': "1 0x7 1",
        },
        {8: ["StoreUnreadable", "WorkloadDown"], 9: []},
    ),
    "a store that takes no writes alerts without an incident": (
        {'part_up{part="store"}': "0x9"},
        {6: ["PartFailing"]},
    ),
    "a dead broker is one alert, also while its incident is ending": (
        {
            BROKER: "_ _ 1x6 stale",
            broker_up("a"): "0x6 1x3",
            'part_up{part="feed"}': "0x6 1x3",
            'nodes{state="offline"}': "400x9",
            'node_state{node="shop",state="offline"}': "1x9",
        },
        {2: ["BrokerUnreachable"], 6: ["BrokerUnreachable"], 8: ["BrokerUnreachable"], 9: []},
    ),
    "a certificate that is ending is no failure": (
        {'alerting_incidents{kind="cloud",part="CA certificate"}': "1 1 stale"},
        {1: ["CertificateEnding"], 2: []},
    ),
    "a group in which one cloud has the broker still hears its sites": (
        {BROKER: "1x9", broker_up("a"): "0x9", broker_up("b"): "1x9"},
        {1: ["CloudFailing"]},
    ),
}


def run(program, *arguments):
    done = subprocess.run([find_program(program), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_rules_and_they_follow_the_incidents(tmp_path):
    def firing(minute, names):
        return {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="Podcourier{name}"}}', "value": 1} for name in names],
        }

    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [
                {"series": f"podcourier_{key}", "values": v} for key, v in (ANSWERS | series).items()
            ],
            "promql_expr_test": [firing(*each) for each in expected.items()],
        }
        for name, (series, expected) in STORIES.items()
    ]
    (path := tmp_path / "tests.yml").write_text(
        yaml.safe_dump({"rule_files": [str(FOLDER / "alerts.yml")], "tests": tests})
    )
    run("promtool", "check", "rules", "--lint-fatal", FOLDER / "alerts.yml")
    run("promtool", "test", "rules", path)


@pytest.mark.parametrize("deaf", ["BrokerUnreachable", "CloudAbsent"])
def test_alertmanager_holds_back_only_what_cannot_be_known(tmp_path, deaf):
    run("amtool", "check-config", FOLDER / "alertmanager.yml")

    def fire(*alerts):
        labels = [
            dict(zip(("alertname", "node"), f"Podcourier{each}".split(), strict=False)) for each in alerts
        ]
        body = json.dumps([{"labels": each} for each in labels]).encode()
        request = Request(
            f"http://{server.address}/api/v2/alerts", body, {"Content-Type": "application/json"}
        )
        build_opener(ProxyHandler({})).open(request).close()

    def active():
        labels = (each["labels"] for each in server.alerts())
        return {f"{each['alertname'][10:]} {each.get('node', '')}".strip() for each in labels}

    with Alertmanager(tmp_path, yaml.safe_load((FOLDER / "alertmanager.yml").read_text())) as server:
        fire("NodeOffline a", "WorkloadDown a", "ClockSkew a", "CrashLoop b", "CloudFailing")
        wait_for_value(active, {"NodeOffline a", "CrashLoop b", "CloudFailing"})
        fire(deaf)
        wait_for_value(active, {deaf, "CloudFailing"})
