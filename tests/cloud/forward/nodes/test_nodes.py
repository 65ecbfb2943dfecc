"""Nodes with and without a kubelet, and the pods that the API server has itself."""

import threading
from datetime import UTC, datetime

import pytest
from sqlalchemy import text

from podcourier.cloud.forward.plan.names import LEASES
from podcourier.cloud.store.watch import poll
from tests.cloud.forward.records import RUNNING
from tests.cloud.forward.rig import condition, uid_of
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.sites import record, removal, rows

HEALTHY = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}


def conditions(node):
    return {c["type"]: c["status"] for c in node["status"]["conditions"]}


def mark_ready(cluster, node, status):
    """As the node controller does."""
    marked = [{"type": "Ready", "status": status, "reason": "NodeStatusUnknown"}]
    cluster.call("PATCH", f"/api/v1/nodes/{node}/status", {"status": {"conditions": marked}})


def test_a_created_node_is_ready_and_takes_no_work(rig, cluster):
    site = rig.site()
    rig.start()
    site.report(addresses=["192.0.2.7", "127.0.0.1", "fe80::1", "not an address", "2001:db8::7"])
    node = wait_until(lambda: cluster.node(site.node))
    assert conditions(node) == HEALTHY
    assert [a["address"] for a in node["status"]["addresses"]] == ["192.0.2.7", "2001:db8::7"]
    assert node["spec"]["unschedulable"] and "podcourier/edge" in [t["key"] for t in node["spec"]["taints"]]
    assert "node.kubernetes.io/exclude-disruption" in node["metadata"]["labels"]
    assert "kubernetes.io/os" not in node["metadata"]["labels"]


def test_without_a_labelled_node_pods_are_blocked_with_the_cure(rig, cluster):
    site = rig.site()
    rig.start(create_nodes=False)
    site.report(record("pos"))
    rig.settle(site, pos="blocked")
    assert "--create-nodes" in rig.error(site, "uid-pos") and cluster.node(site.node) is None
    cluster.add_node(site.node)
    rig.settle(site)
    wait_until(lambda: condition(cluster.node(site.node)).get("status") == "True")


def test_a_site_that_came_and_went_is_forwarded_but_one_long_gone_gets_no_node(rig, cluster):
    gone, brief = rig.site(), rig.site()
    gone.report(record("pos"))
    gone.bye()
    rig.start()
    rig.settle(gone, pos="blocked")
    brief.send({"stream": "s1", "after": 0, "conn": "c1", "records": [record("pos")]})
    brief.bye()
    rig.settle(brief)
    assert cluster.node(brief.node) and cluster.node(gone.node) is None


def test_f03_f04_f19_a_silent_node_goes_unready_and_returns_whole(rig, cluster):
    site, steady = rig.site(), rig.site()
    rig.start()
    steady.report()
    site.report(record("pos"), record("evicted"))
    rig.settle(site)
    steady_since = condition(wait_until(lambda: cluster.node(steady.node)))["lastTransitionTime"]
    site.heartbeat = 0.3
    site.report(addresses=["192.0.2.7"])  # And then the power fails: there is no will, and no heartbeat.

    wait_until(lambda: condition(cluster.node(site.node))["status"] == "Unknown", timeout=120)
    wait_until(lambda: condition(cluster.mirror(site.node, "uid-pos"))["status"] == "False")
    assert rows(rig.database, "SELECT DISTINCT status, stale FROM pods") == [("Running", True)]
    evicted = cluster.mirror(site.node, "uid-evicted")
    assert evicted["spec"]["tolerations"] == [{"operator": "Exists"}]
    cluster.call("DELETE", cluster.path_of(evicted), {"gracePeriodSeconds": 3600})
    rig.catch_up()
    assert cluster.table(site.node)["uid-evicted"][1] == "Terminating"
    assert condition(cluster.mirror(site.node, "uid-pos"))["status"] == "False"

    site.heartbeat = 3600
    site.report(removal("evicted"))
    wait_for_value(lambda: conditions(cluster.node(site.node)), HEALTHY, timeout=30)
    wait_until(lambda: condition(cluster.mirror(site.node, "uid-pos"))["status"] == "True", timeout=30)
    wait_for_value(lambda: cluster.again(evicted), None, timeout=30)
    assert condition(cluster.node(steady.node))["lastTransitionTime"] == steady_since


def test_a_node_in_conflict_has_its_holders_mirrors_and_is_not_ready(rig, cluster):
    site = rig.site()
    site.report()
    for held, stream in (("s1", "s2"), ("s2", "s3"), ("s3", "s4")):
        claim = {"stream": stream, "replaces": held, "after": 0, "conn": stream, "live": True}
        site.send(claim | {"records": [record(stream)], "node": {"heartbeat": 3600}})
    assert rows(rig.database, "SELECT state FROM nodes") == [("conflict",)]
    rig.start()
    wait_for_value(lambda: cluster.table(site.node), {"uid-s3": RUNNING})
    assert "conflict" in condition(cluster.node(site.node))["message"] and cluster.lease(site.node) is None
    assert conditions(cluster.node(site.node))["Ready"] == "Unknown"


@pytest.mark.parametrize("fault", ["source_error = 'cri: no answer'", "stuck_since = last_seen"])
def test_a_node_is_not_kept_ready_while_its_rows_are_stale(rig, cluster, fault):
    def set_in_store(assignment):
        with rig.database.writing() as connection:
            connection.execute(text(f"UPDATE node_rows SET {assignment}, version = version + 1"))
        poll(rig.database, rig.changes)

    site = rig.site()
    rig.start()
    site.report(record("pos"))
    wait_until(lambda: cluster.lease(site.node))
    set_in_store(fault)
    rig.catch_up()
    cluster.call("DELETE", f"{LEASES}/{site.node}")
    mark_ready(cluster, site.node, "Unknown")
    rig.catch_up()
    assert cluster.lease(site.node) is None and condition(cluster.node(site.node))["status"] == "Unknown"

    set_in_store("source_error = NULL, stuck_since = NULL")
    wait_for_value(lambda: conditions(cluster.node(site.node)), HEALTHY)


def test_a_kubelets_own_not_ready_outlasts_the_node_controller_and_a_restart(rig, cluster):
    site = rig.site()
    unready = {"type": "Ready", "status": "False", "reason": "KubeletNotReady"}
    cluster.add_node(site.node, status={"nodeInfo": {"kubeletVersion": "v1.34.3"}, "conditions": [unready]})
    cluster.call("POST", LEASES, {"metadata": {"name": site.node}, "spec": {"leaseDurationSeconds": 2}})
    cluster.add_namespace(rig.namespace)
    pos = cluster.add_pod(rig.namespace, "pos", site.node)
    rig.start()
    site.report(record("pos", uid=uid_of(pos), restarts=1))
    wait_until(lambda: cluster.table(site.node)[uid_of(pos)][2] == 1)
    rig.catch_up()
    assert condition(cluster.node(site.node))["status"] == condition(cluster.again(pos))["status"] == "False"

    rig.stop()
    mark_ready(cluster, site.node, "Unknown")
    rig.start()
    rig.catch_up()
    assert condition(cluster.node(site.node))["status"] == "Unknown"


@pytest.mark.parametrize("grace", [0, 2])
def test_an_offline_sites_deleted_mirror_is_made_again_when_its_grace_ends(rig, cluster, grace):
    site = rig.site()
    rig.start()
    site.report(record("pos"))
    rig.settle(site)
    site.bye()
    rig.catch_up()
    mirror = cluster.mirror(site.node, "uid-pos")
    cluster.call("DELETE", cluster.path_of(mirror), {"gracePeriodSeconds": grace})
    wait_until(lambda: uid_of(cluster.again(mirror)) not in (None, uid_of(mirror)))


def test_a_pod_that_the_api_server_has_is_patched_and_its_deletion_finished(rig, cluster):
    site = rig.site()
    cluster.add_node(site.node)
    cluster.add_namespace(rig.namespace)
    pos, stray, never_started = (
        cluster.add_pod(rig.namespace, name, site.node) for name in ("pos", "stray", "never")
    )
    gate = {"type": "example.com/gate", "status": "True"}
    cluster.call("PATCH", f"{cluster.path_of(pos)}/status", {"status": {"conditions": [gate]}})
    rig.start()
    site.report(record("pos", uid=uid_of(pos), restarts=2), record("stray", uid=uid_of(stray)))
    rig.settle(site)
    assert cluster.table(site.node)[uid_of(pos)] == ("1/1", "Running", 2)
    assert conditions(cluster.again(pos)) == {"Ready": "True", "example.com/gate": "True"}
    assert len(cluster.pods_on(site.node)) == 3

    cluster.call("DELETE", cluster.path_of(pos))
    cluster.call("DELETE", cluster.path_of(never_started))
    rig.catch_up()
    assert cluster.again(never_started), "the site has not yet said that it has named every pod"
    site.report_live()
    wait_for_value(lambda: cluster.again(never_started), None)
    rig.catch_up()
    assert cluster.table(site.node)[uid_of(pos)][1] == "Terminating"

    site.report(removal("pos", uid=uid_of(pos)), removal("stray", uid=uid_of(stray)))
    wait_for_value(lambda: cluster.again(pos), None)
    wait_until(lambda: condition(cluster.again(stray)).get("reason") == "RemovedAtSite")


def test_a_removal_alone_finishes_a_deletion(rig, cluster):
    site = rig.site()
    cluster.add_node(site.node)
    cluster.add_namespace(rig.namespace)
    pos = cluster.add_pod(rig.namespace, "pos", site.node)
    cluster.call("DELETE", cluster.path_of(pos))
    rig.start()
    site.report()
    rig.catch_up()
    site.report(removal("pos", uid=uid_of(pos)))
    wait_for_value(lambda: cluster.again(pos), None)


class KubeletLease:
    """Renews a Lease as a kubelet does, but more often: it changes only renewTime."""

    def __init__(self, cluster, node):
        self._cluster, self._path = cluster, f"{LEASES}/{node}"
        spec = {"holderIdentity": node, "leaseDurationSeconds": 8}
        cluster.call("POST", LEASES, {"metadata": {"name": node}, "spec": spec})

    def _renew(self):
        while True:
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            self._cluster.call("PATCH", self._path, {"spec": {"renewTime": now}})
            if self._stop.wait(0.5):
                return

    def __enter__(self):
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._renew)
        self._thread.start()

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()


@pytest.mark.parametrize("node_info", [{"kubeletVersion": "v1.34.3"}, {}])
def test_with_a_kubelet_it_stands_by_steps_in_and_steps_back(rig, cluster, writes, node_info):
    def taints():
        return [
            t["effect"] for t in cluster.node(site.node)["spec"].get("taints", ()) if "podcourier" in t["key"]
        ]

    site = rig.site()
    pressure = [{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "True"}]
    cluster.add_node(site.node, status={"nodeInfo": node_info, "conditions": pressure})
    cluster.add_namespace(rig.namespace)
    pos = cluster.add_pod(rig.namespace, "pos", site.node)
    static = cluster.add_pod(
        rig.namespace, "static", site.node, annotations={"kubernetes.io/config.mirror": "uid-static"}
    )
    kubelet = KubeletLease(cluster, site.node)
    with kubelet:
        rig.start()
        site.report(record("pos", uid=uid_of(pos), restarts=1), record("static"), record("docker"))
        rig.settle(site, docker="blocked")
        rig.catch_up()
        assert writes(site.node) + writes("/pos") + writes("/static") == []

    wait_for_value(taints, ["NoSchedule"])
    expected = {uid_of(pos): ("1/1", "Running", 1), uid_of(static): ("1/1", "Running", 0)}
    wait_for_value(lambda: cluster.table(site.node), expected)
    wait_for_value(lambda: conditions(cluster.node(site.node)), HEALTHY | {"DiskPressure": "True"})
    rig.stop()
    rig.start()
    site.report(record("pos", uid=uid_of(pos), restarts=2))
    wait_until(lambda: cluster.table(site.node)[uid_of(pos)][2] == 2)

    with kubelet:
        wait_for_value(taints, [])
        site.report(record("pos", uid=uid_of(pos), restarts=3))
        rig.catch_up()
        assert cluster.table(site.node) == expected | {uid_of(pos): ("1/1", "Running", 2)}
