"""Every reader gives the same judgement."""

import time

import pytest

from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store.database import open_store
from tests.cloud.ingest.timing.machine import Machine
from tests.cloud.web.shops import crashing
from tests.support.pair import START
from tests.support.samples.sites import HOUR, FakeSite, assess, record, removal
from tests.support.web import served

RULES = parse_rules("expect: [{workload: till, nodes: kind=shop}]")


def exited(name, code, *, policy, owner=None, created="2026-01-01T00:00:00Z", **details):
    made = record(name, waiting="-", **details)
    made["Status"]["phase"] = "Failed" if code else "Succeeded"
    made["Status"]["containerStatuses"][0]["state"] = {
        "terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}
    }
    made["Pod"]["spec"]["restartPolicy"] = policy
    made["Pod"]["metadata"] |= {"creationTimestamp": created, "ownerReferences": [owner] if owner else []}
    return made


@pytest.fixture(scope="module")
def chain(module_db):
    """One shop each whose till runs, was stopped, was removed and crashes, and a depot whose job failed once."""
    database, then = open_store(module_db), time.time() - HOUR
    sites = {
        name: FakeSite(database, name, heartbeat=2 * HOUR) for name in ("well", "stopped", "removed", "oom")
    }
    for site in sites.values():
        site.report(record("till", image="till:1"), now=then)
        site.report_live()
    sites["well"].report(record("till", image="docker.io/library/till:1"))
    sites["stopped"].report(exited("till", 0, policy="Always", image="till:0"))
    sites["removed"].report(removal("till"))
    sites["oom"].report(crashing("till", "till:2", time.time(), 1))
    job = {"kind": "Job", "name": "sync"}
    FakeSite(database, "depot").report(
        exited("sync-a", 1, policy="Never", owner=job, image="sync:1"),
        exited("sync-b", 0, policy="Never", owner=job, image="sync:2", created="2026-01-02T00:00:00Z"),
    )
    label_sites(database, {name: {"kind": "shop"} for name in sites})
    assess(database, rules=RULES)
    database.close()
    return module_db


@pytest.fixture
def get(run, chain):
    def rows(arguments, columns):
        found = run("get", *arguments.split(), "-o", "json", "--db", chain).json
        return [" ".join(str(row[column]) for column in columns.split()) for row in found]

    return rows


def test_a_stopped_or_removed_till_is_trouble_and_a_job_that_was_retried_is_not(get):
    assert get("pods --not-ready", "node status health") == [
        "oom CrashLoopBackOff down",
        "stopped Completed down",
    ]
    assert get("containers --not-ready", "node") == ["oom", "stopped"]
    assert get("workloads --not-ready", "node health") == ["oom down", "removed missing", "stopped down"]
    assert get("nodes", "node health cause") == [
        "depot healthy None",
        "oom degraded till is down",
        "removed degraded till is missing",
        "stopped degraded till is down",
        "well healthy None",
    ]


def test_the_api_and_the_metrics_agree_with_get(chain):
    with served(chain) as client:
        metrics, fleet = client.metrics(), client.api("fleet")
        assert sorted(client.column("pods", "node", show="not-ready")) == ["oom", "stopped"]
        assert client.column("workloads", "absent", q="till") == [1]
        assert [each["health"] for each in client.api("node", node="removed")["workloads"]] == ["missing"]
        assert client.api("fleet", node_selector="!kind")["map"] == [["depot", "healthy"]]

    assert fleet["pods"] == {"ok": 3, "not_ready": 2, "stale": 0}
    assert fleet["workloads"] == {"missing": 1, "down": 2, "degraded": 0, "unknown": 0, "up": 1, "done": 1}
    assert {health: metrics[f"workloads {health}"] for health in fleet["workloads"]} == fleet["workloads"]
    assert (metrics["pods not_ready"], metrics["node_health degraded removed"]) == (2, 1)


def test_a_roll_out_spans_namespaces_and_counts_no_finished_pod_and_no_other_spelling(chain):
    with served(chain) as client:
        (till,) = client.api("rollouts")["items"]

    assert till["images"] == [
        {"image": "till:2", "pods": 1},
        {"image": "docker.io/library/till:1", "pods": 1},
    ]


def test_a_roll_out_counts_what_runs_and_no_one_off(db, database):
    compose = {"com.docker.compose.service": "till"}
    pulling = record("till", image="till:1")
    pulling["Pod"]["spec"]["containers"][0]["image"] = "till:2"
    one_off = record("run", image="till:0", labels=compose | {"com.docker.compose.oneoff": "True"})
    FakeSite(database, "a").report(pulling)
    FakeSite(database, "b").report(record("till", image="till:2", labels=compose), one_off)

    with served(db) as client:
        assert client.column("rollouts", "images") == [
            [{"image": "till:2", "pods": 1}, {"image": "till:1", "pods": 1}]
        ]


@pytest.mark.parametrize(
    ("arguments", "nodes"),
    [
        ("pods --node-selector !kind", "depot depot"),
        ("containers --node-selector kind=shop --node well,depot", "well"),
        ("nodes --node-selector kind=shop", "oom removed stopped well"),
        ("workloads sync", "depot"),
        ("workload/till -l app=till", "oom"),
        ("workloads --node-selector kind=shop -n shop", "oom"),
        ("crashes till --node oom --since 10m", "oom"),
        ("crashes sync-a", "depot"),
        ("crashes --node-selector !kind", "depot"),
        ("crashes -l app=till", "oom"),
        ("crashes --since 2999-01-01T00:00Z", ""),
        ("crashes never-crashed", ""),
    ],
)
def test_names_and_flags_narrow_each_kind(get, arguments, nodes):
    assert get(arguments, "node") == nodes.split()


def test_a_selector_that_matches_no_site_does_not_pass_for_a_quiet_fleet(run, chain):
    outcome = run("get", "workloads", "--not-ready", "--node-selector", "kind=shpo", "--db", chain)
    assert outcome.err.startswith("No site matches 'kind=shpo'.")


def test_tables_end_with_the_cause(run, chain):
    for command in ("get pods --not-ready", "get pods -o wide", "get workloads -o wide", "history -o wide"):
        headers, *lines = run(*command.split(), "--node", "oom", "--db", chain).out.splitlines()
        assert headers.endswith("CAUSE") and lines[-1].endswith("code 137 (OOMKilled)"), command


def test_history_at_tells_a_power_cut_from_a_cut_link_and_from_an_outage_that_goes_on(run, db, database):
    shop = Machine(database)
    shop.start()
    shop.wait(100)
    shop.is_heard = False
    shop.wait(100)
    shop.relabel("till")
    shop.lose_power()
    shop.wait(100)
    shop.boot(ago=10)
    shop.start()
    shop.restore_link()
    shop.wait(100)
    shop.is_heard = False
    shop.wait(200)

    def at(seconds):
        (row,) = run("history", "--at", START + seconds, "--db", db, "-o", "json").json
        return row["status"], row["ready"]

    assert [at(seconds) for seconds in (150, 250, 350, 450)] == [
        ("Running", True),
        ("PoweredOff", False),
        ("Running", True),
        ("Unknown", False),
    ]
