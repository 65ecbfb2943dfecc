"""The assessor in a real cloud."""

from tests.support.programs import podcourier, wait_for_value
from tests.support.scripted import ask
from tests.support.web import Client


def _workloads(db):
    return dict(ask(db, "SELECT workload, health FROM workloads"))


def test_a_change_is_judged_and_new_rules_need_no_restart(start_cloud, start_edge, site, db, tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("ignore: [{workload: debug}]\n")
    start_cloud(db, "--rules", rules)
    site.change("till", "printer", "debug")
    start_edge(site)
    wait_for_value(lambda: _workloads(db), {"till": "up", "printer": "up"})
    site.change(remove=["till"])
    wait_for_value(lambda: _workloads(db), {"printer": "up"})

    rules.write_text("expect: [{workload: till}]\n")
    wait_for_value(lambda: _workloads(db), {"till": "missing", "printer": "up", "debug": "up"})
    wait_for_value(lambda: ask(db, "SELECT health FROM nodes"), [("degraded",)])


def test_a_bad_rules_file_shows_as_failing_while_the_last_good_one_still_applies(
    start_cloud, store, tmp_path
):
    rules, web = tmp_path / "rules.yaml", Client()
    rules.write_text("expect: [{workload: till, nodes: kind=shop}]\n")
    cloud = start_cloud(store, "--rules", rules, "--http", web.address)
    rules.write_text("expect:\n  - {worklaod: till}\n")
    cloud.wait_for_log("rules.yaml, line 2")
    podcourier("label", "shop-1", "kind=shop", "--db", store)
    wait_for_value(lambda: _workloads(store), {"till": "unknown"})
    assert web.metrics()["part_up rules"] == 0

    rules.write_text("expect: []\n")
    wait_for_value(lambda: (_workloads(store), web.metrics()["part_up rules"]), ({}, 1))
