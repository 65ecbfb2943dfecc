"""The pod index, as a Python API and as a command."""

import pytest
from sqlalchemy import event

from podcourier.errors import UsageError
from podcourier.lookup import NoMatch, PodIndex, SeveralMatches
from tests.cloud.forward.records import with_pod, with_status
from tests.cloud.forward.rig import uid_of
from tests.support.programs import podcourier
from tests.support.samples.sites import FakeSite, record


def placed(name, pod_ip, host_ip="10.0.0.7", kube_node="till-1", phase="Running", **details):
    base = with_pod(record(name, labels={"app": name}, **details), nodeName=kube_node)
    return with_status(base, podIP=pod_ip, hostIP=host_ip, phase=phase)


@pytest.fixture
def index(db, database):
    FakeSite(database, "shop-17").report(
        placed("pos", "10.42.0.9"),
        placed("scale", "10.42.0.10", namespace="deli"),
        placed("report", "10.42.0.9", phase="Succeeded"),
        placed("backup", "10.42.0.11", phase="Failed"),
        placed("camera", "2001:db8::9", "10.0.0.8", "till-2"),
    )
    FakeSite(database, "shop-18").report(placed("kiosk", "10.42.0.10", "10.0.1.7"))
    with PodIndex(db) as opened:
        yield opened


def test_one_fact_finds_another_among_running_pods(index):
    assert index.lookup("pod-ip", host_ip="10.0.0.7", selector="app=pos") == "10.42.0.9"
    assert index.lookup("pod-ip", host_ip="10.0.0.7", namespace="deli") == "10.42.0.10"
    assert index.lookup("host-ip", kube_node="till-1", node="shop-17") == "10.0.0.7"
    assert index.lookup("kube-node", host_ip="10.0.0.8") == "till-2"
    assert index.lookup("kube-node", pod_ip="2001:DB8:0::9") == "till-2"
    assert index.lookup("uid", pod_ip="10.42.0.9") == "uid-pos"
    assert index.lookup("pod-ip", uid="uid-kiosk") == "10.42.0.10"


def test_none_or_several_is_an_error_that_lists_them(index):
    with pytest.raises(SeveralMatches, match=r"shop-17/deli/scale \(10.0.0.7\), shop-18/") as several:
        index.lookup("host-ip", pod_ip="10.42.0.10")
    assert [match.value for match in several.value.matches] == ["10.0.0.7", "10.0.1.7"]
    with pytest.raises(NoMatch, match=r"shop-17/default/backup \(Failed\)"):
        index.lookup("uid", pod_ip="10.42.0.11")
    with pytest.raises(LookupError) as none:
        index.lookup("uid", pod_ip="' OR 1=1 --")
    assert none.value.matches == []


def test_a_question_that_cannot_be_asked_is_a_usage_error(index):
    for want, given in [
        ("name", {"uid": "u"}),
        ("uid", {"node": "shop-17"}),
        ("uid", {"uid": "a\0"}),
        ("uid", {"uid": "\udcff"}),
        ("uid", {"uid": "u", "selector": "app in ("}),
    ]:
        with pytest.raises(UsageError):
            index.lookup(want, **given)


def test_the_command_prints_the_bare_answer_or_fails_in_one_line(index, db):
    one = podcourier("lookup", "pod-ip", "--host-ip=10.0.0.7", "-l", "app=pos", "--db", db)
    assert one.stdout == "10.42.0.9\n"
    several = podcourier("lookup", "pod-ip", "--host-ip=10.0.0.7", "--db", db, check=False)
    assert (several.returncode, several.stdout, several.stderr.count("\n")) == (1, "", 1)
    assert "shop-17/default/pos" in several.stderr and "shop-17/deli/scale" in several.stderr


@pytest.mark.parametrize("key", ["pod_ip", "host_ip", "kube_node", "uid"])
def test_each_key_is_found_by_an_index(sqlite_database, key):
    def explain(_connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT"):
            plan.extend(row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    plan = []
    with PodIndex(str(sqlite_database)) as index, pytest.raises(NoMatch):
        event.listen(index._database.engine, "before_cursor_execute", explain)
        index.lookup("uid", **{key: "x"})
    assert any(f"pod_rows_{key}" in step for step in plan)
    assert not [step for step in plan if step.startswith("SCAN") and "anon" not in step]


def test_a_mirrors_uid_finds_its_pod_also_after_a_replacement(rig, cluster):
    site = rig.site()
    rig.start()
    with PodIndex(str(rig.database)) as index:
        for image in ("shop/pos:1", "shop/pos:2"):
            site.report(record("pos", image=image))
            rig.settle(site)
            assert index.lookup("uid", uid=uid_of(cluster.mirror(site.node, "uid-pos"))) == "uid-pos"
