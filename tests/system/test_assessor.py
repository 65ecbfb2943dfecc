"""The assessor in a real cloud."""

from tests.support.programs import wait_for_value
from tests.support.scripted import ask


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
    assert ask(db, "SELECT health FROM nodes") == [("degraded",)]
