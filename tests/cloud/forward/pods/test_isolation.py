"""A site changes nothing but its own Node and the pods bound to it, and a mirror draws no traffic."""

import json

from tests.cloud.forward.records import with_status
from tests.cloud.forward.rig import uid_of
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.sites import record, removal


def test_a_service_and_a_replica_set_with_a_sites_labels_ignore_its_mirrors(rig, cluster):
    def endpoints():
        slices = cluster.call("GET", f"/apis/discovery.k8s.io/v1/namespaces/{rig.namespace}/endpointslices")
        return [one["addresses"] for each in slices["items"] for one in each["endpoints"] or ()]

    site, labels = rig.site(), {"app": "pos"}
    rig.start(keep_namespaces=True)
    site.report(with_status(record("pos", namespace=rig.namespace, labels=labels), podIP="10.42.0.9"))
    rig.settle(site)
    mirror = cluster.mirror(site.node, "uid-pos")
    assert mirror["metadata"]["namespace"] == rig.namespace

    cluster.add_node(worker := f"worker-{site.node}", labels={})
    control = cluster.add_pod(rig.namespace, "control", worker, labels=labels)
    cluster.call("PATCH", f"{cluster.path_of(control)}/status", {"status": {"podIP": "10.1.0.1"}})
    cluster.kubectl("-n", rig.namespace, "create", "service", "clusterip", "pos", "--tcp=80")
    template = {"metadata": {"labels": labels}, "spec": {"containers": control["spec"]["containers"][:1]}}
    del template["spec"]["containers"][0]["volumeMounts"]
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    replica_sets = f"/apis/apps/v1/namespaces/{rig.namespace}/replicasets"
    cluster.call("POST", replica_sets, {"metadata": {"name": "pos"}, "spec": spec})

    wait_for_value(endpoints, [["10.1.0.1"]])
    wait_until(lambda: cluster.again(control)["metadata"].get("ownerReferences"))
    assert cluster.pods_on(site.node) == [mirror]


def test_a_site_keeps_only_the_namespaces_that_are_allowed(rig, cluster):
    site, own = rig.site(), f"pos-{rig.namespace}"
    rig.start(keep_namespaces=True, allowed_namespaces=("web", "pos-*"))
    site.report(record("pos", namespace=own), record("dns", namespace="kube-system"))
    rig.settle(site)
    placed = [cluster.mirror(site.node, uid)["metadata"]["namespace"] for uid in ("uid-pos", "uid-dns")]
    assert placed == [own, rig.namespace]


def test_a_site_named_after_a_cloud_node_or_with_its_pods_uid_changes_neither(rig, cluster):
    namesake, neighbour, borrower = rig.site(), rig.site(), rig.site()
    cluster.add_node(namesake.node, labels={})
    cluster.add_node(neighbour.node)
    cluster.add_namespace(rig.namespace)
    pods = [cluster.add_pod(rig.namespace, site.node, site.node) for site in (namesake, neighbour)]
    claims = [(pod["metadata"]["name"], {"uid": uid_of(pod), "namespace": rig.namespace}) for pod in pods]
    for pod in pods:
        cluster.call("DELETE", cluster.path_of(pod), {"gracePeriodSeconds": 3600})
    before = [cluster.again(pod) for pod in pods]

    rig.start()
    for site in (namesake, borrower):
        site.report(*(record(name, **details) for name, details in claims), addresses=["192.0.2.7"])
    rig.settle(borrower)
    wait_for_value(lambda: set(rig.states(namesake).values()), {"blocked"})
    assert "Rename the site" in rig.error(namesake, uid_of(pods[0]))
    assert cluster.table(borrower.node).keys() == set(map(uid_of, pods))
    for site in (namesake, borrower):
        site.report(*(removal(name, **details) for name, details in claims))
    wait_for_value(lambda: cluster.pods_on(borrower.node), [])
    rig.catch_up()

    assert [cluster.again(pod) for pod in pods] == before
    assert "podcourier" not in json.dumps(cluster.node(namesake.node))
    assert cluster.lease(namesake.node) is None


def test_a_node_that_loses_its_label_is_left_alone(rig, cluster):
    site = rig.site()
    cluster.add_node(site.node)
    rig.start(create_nodes=False)
    site.report(record("pos"))
    rig.settle(site)
    cluster.kubectl("label", "node", site.node, "podcourier/edge-")
    rig.settle(site, pos="blocked")
    site.report(record("pos", restarts=1))
    rig.catch_up()
    assert cluster.table(site.node)["uid-pos"][2] == 0
