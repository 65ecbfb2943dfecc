"""Whatever is done by hand to our objects, they come back with no message from the site."""

import pytest

from podcourier.cloud.forward.plan.names import LEASES
from tests.cloud.forward.records import DELETING, with_pod
from tests.cloud.forward.rig import condition, uid_of
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.sites import record, removal


def restored_fields(pod):
    if pod:
        metadata = pod["metadata"]
        marks = [metadata.get(key) for key in ("labels", "annotations", "deletionTimestamp")]
        return marks, pod["spec"], pod["status"]


@pytest.fixture
def site(rig):
    reported = rig.site()
    rig.start()
    reported.report(record("pos"), addresses=["192.0.2.7"])
    rig.settle(reported)
    return reported


def test_edits_and_deletions_of_mirrors_are_undone(rig, cluster, site):
    edits = {
        "status": [
            ("PATCH", "/status", {"status": {"phase": "Failed", "reason": "Edited", "conditions": None}})
        ],
        "labels": [("PATCH", "", {"metadata": {"labels": {"app": "pos", "podcourier/node": None}}})],
        "annotation": [("PATCH", "", {"metadata": {"annotations": {"podcourier/uid": None}}})],
        "spec": [("PATCH", "", {"spec": {"activeDeadlineSeconds": 5}})],
        "delete": [("DELETE", "", None)],
        "force": [("DELETE", "", {"gracePeriodSeconds": 0})],
        "finalizer": [
            ("PATCH", "", {"metadata": {"finalizers": ["example.com/hold"]}}),
            ("DELETE", "", None),
        ],
    }
    site.report(*map(record, edits))
    rig.settle(site)
    mirrors = {name: cluster.mirror(site.node, f"uid-{name}") for name in edits}
    for name, calls in edits.items():
        for method, subresource, body in calls:
            cluster.call(method, cluster.path_of(mirrors[name]) + subresource, body)
    expected = {name: restored_fields(mirror) for name, mirror in mirrors.items()}
    wait_for_value(
        lambda: {name: restored_fields(cluster.again(mirror)) for name, mirror in mirrors.items()}, expected
    )
    kept = {name for name, mirror in mirrors.items() if uid_of(cluster.again(mirror)) == uid_of(mirror)}
    assert kept == {"status", "labels", "annotation"}


def test_a_finalizer_does_not_keep_the_mirror_of_a_removed_pod(rig, cluster, site):
    # Many pods, since it matters whether a deletion's answer or its watch event arrives first.
    names = [f"job-{n}" for n in range(20)]
    site.report(*map(record, names))
    rig.settle(site)
    for mirror in cluster.pods_on(site.node):
        cluster.call("PATCH", cluster.path_of(mirror), {"metadata": {"finalizers": ["example.com/hold"]}})
    rig.catch_up()
    site.report(*map(removal, ["pos", *names]))
    wait_for_value(lambda: len(cluster.pods_on(site.node)), 0)


def test_an_edit_made_while_the_forwarder_was_away_is_undone(rig, cluster, site):
    mirror = cluster.mirror(site.node, "uid-pos")
    rig.stop()
    cluster.kubectl("-n", rig.namespace, "set", "image", f"pod/{mirror['metadata']['name']}", "app=other:1")
    rig.start()
    wait_for_value(lambda: restored_fields(cluster.again(mirror)), restored_fields(mirror))


def test_the_namespace_comes_back_with_its_mirrors(rig, cluster, site):
    site.report(with_pod(record("leaving"), DELETING))
    rig.settle(site)
    table, path = cluster.table(site.node), f"/api/v1/namespaces/{rig.namespace}"
    assert table["uid-leaving"][1] == "Terminating"
    deleted = cluster.call("DELETE", path)
    wait_until(lambda: uid_of(cluster.call("GET", path)) not in (None, uid_of(deleted)), timeout=120)
    wait_for_value(lambda: cluster.table(site.node), table)


def test_edits_and_deletions_of_the_node_and_its_lease_are_undone(cluster, site):
    def summary():
        if node := cluster.node(site.node):
            taints = [taint for taint in node["spec"].get("taints", ()) if "podcourier" in taint["key"]]
            marks = (
                node["metadata"]["labels"],
                node["metadata"].get("annotations", {}).get("podcourier/created"),
            )
            status = {c["type"]: c["status"] for c in node["status"].get("conditions", ())}
            return marks, taints, node["spec"].get("unschedulable"), status, node["status"].get("addresses")

    expected, path = summary(), f"/api/v1/nodes/{site.node}"
    metadata = {"labels": {"node.kubernetes.io/exclude-disruption": None}, "annotations": None}
    cluster.call("PATCH", path, {"metadata": metadata, "spec": {"taints": None, "unschedulable": None}})
    cluster.call("PATCH", f"{path}/status", {"status": {"conditions": None, "addresses": None}})
    wait_for_value(summary, expected)

    lease = wait_until(lambda: cluster.lease(site.node))
    cluster.kubectl("-n", "kube-node-lease", "delete", "lease", site.node, "--wait=false")
    wait_until(lambda: uid_of(cluster.lease(site.node)) not in (None, uid_of(lease)))

    cluster.call("DELETE", path)
    wait_for_value(summary, expected)
    wait_until(
        lambda: condition(cluster.mirror(site.node, "uid-pos") or {"status": {}}).get("status") == "True"
    )


def test_one_edit_of_a_labelled_nodes_lease_is_not_taken_for_a_kubelet(rig, cluster):
    site = rig.site()
    cluster.add_node(site.node)
    rig.start()
    site.report(record("pos"))
    rig.settle(site)
    mirror, edited = cluster.mirror(site.node, "uid-pos"), "2026-01-01T00:00:00.000000Z"
    wait_until(lambda: cluster.lease(site.node))
    edit = {"metadata": {"annotations": None}, "spec": {"renewTime": edited}}
    cluster.call("PATCH", f"{LEASES}/{site.node}", edit)
    wait_until(lambda: cluster.lease(site.node)["spec"]["renewTime"] != edited)
    assert uid_of(cluster.again(mirror)) == uid_of(mirror)
