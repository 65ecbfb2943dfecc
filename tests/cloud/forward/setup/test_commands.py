"""--dry-run, `forget`, and `doctor`'s checks of a cluster."""

import click
import pytest

from podcourier.cli.options.forward import forward_options
from podcourier.cloud.forward.forget import forget_in_cluster
from podcourier.cloud.ingest.nodes.queries import forget_node
from podcourier.cloud.store.watch import poll
from podcourier.doctor.cluster import check_cluster
from tests.cloud.forward.records import DELETING, RUNNING, with_pod
from tests.support.network.ports import free_port
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.samples.sites import record, removal, rows


def test_a_dry_run_prints_each_write_once_and_makes_none(rig, cluster, mosquitto, start):
    def said():
        return sorted(
            line.split(" mirrors-")[0] for line in cloud.log.splitlines() if line.startswith("would")
        )

    old, new = rig.site(), rig.site()
    rig.start()
    old.report(record("changed"), record("gone"), record("same"))
    rig.settle(old)
    wait_until(lambda: cluster.lease(old.node))
    rig.stop()
    old.report(record("changed", restarts=1), removal("gone"))
    new.report(record("pos"))
    before = (
        cluster.table(old.node),
        cluster.lease(old.node),
        rows(rig.database, "SELECT * FROM forward_rows"),
    )

    cloud = start("cloud", "--broker", mosquitto.url, "--db", rig.database, *rig.flags(), "--dry-run")
    expected = [
        f"would create Node {new.node}",
        "would create mirror",
        "would delete mirror",
        *(f"would keep the Lease of Node {site.node} renewed" for site in (old, new)),
        *["would patch the status of pod"] * 2,
    ]
    wait_for_value(said, sorted(expected))
    assert cloud.stop() == 0 and said() == sorted(expected)
    after = cluster.table(old.node), cluster.lease(old.node), rows(rig.database, "SELECT * FROM forward_rows")
    assert after == before and cluster.node(new.node) is None


@pytest.mark.parametrize("by", ["the command", "a running forwarder"])
def test_a_forgotten_site_leaves_the_cluster_and_others_stay(rig, cluster, by):
    site, other = rig.site(), rig.site()
    rig.start()
    site.report(record("pos"), with_pod(record("leaving"), DELETING))
    other.report(record("pos"))
    rig.settle(site)
    rig.settle(other)
    wait_until(lambda: cluster.lease(site.node))
    if by == "the command":
        rig.stop()
        podcourier("forget", site.node, "--db", rig.database, "--kubeconfig", cluster.forwarder_kubeconfig)
    else:
        forget_node(rig.database, site.node)
        poll(rig.database, rig.changes)
    left = (None, None, [])
    wait_for_value(
        lambda: (cluster.node(site.node), cluster.lease(site.node), cluster.pods_on(site.node)), left
    )
    assert cluster.node(other.node) and cluster.table(other.node) == {"uid-pos": RUNNING}


def test_forget_spares_a_cloud_node_and_a_node_with_a_kubelet(rig, cluster):
    cloud, edge = rig.site().node, rig.site().node
    taints = [{"key": "podcourier/stand-in", "value": "true", "effect": "NoSchedule"}]
    cluster.add_node(cloud, labels={})
    cluster.add_node(edge, spec={"taints": taints}, status={"nodeInfo": {"kubeletVersion": "v1.34.3"}})
    assert [forget_in_cluster(rig.settings(), node) for node in (cloud, edge)] == [0, 1]
    assert cluster.node(cloud) and taints[0] not in cluster.node(edge)["spec"].get("taints", ())


def verdicts(settings):
    return {finding.check: finding.verdict for finding in check_cluster(settings)}


def test_doctor_passes_with_the_shipped_role_on_a_dedicated_server(rig):
    assert verdicts(rig.settings()) == {"api server": "ok", "permissions": "ok"}
    assert verdicts(rig.settings(create_nodes=False))["edge Nodes"] == "warning"


def test_doctor_names_missing_permissions_and_a_server_that_is_away(rig, cluster, tmp_path):
    weak = cluster.write_kubeconfig(tmp_path / "weak", token=cluster.token_of("podcourier-system", "default"))
    [failure] = (found for found in check_cluster(rig.settings(kubeconfig=weak)) if found.verdict == "failed")
    assert "patch pods/status" in failure.detail and "rbac.yaml" in failure.detail

    away = cluster.write_kubeconfig(tmp_path / "away", {"server": f"https://127.0.0.1:{free_port()}"})
    [failure] = check_cluster(rig.settings(kubeconfig=away))
    assert failure.verdict == "failed" and "connection refused" in failure.detail


def test_doctor_warns_of_what_sites_cost_a_shared_cluster(rig, cluster):
    cluster.add_node("worker", labels={}, spec={"podCIDR": "10.1.0.0/24", "providerID": "lab://1"})
    cluster.add_namespace(rig.namespace)
    cluster.kubectl("-n", rig.namespace, "create", "quota", "few", "--hard=pods=10")
    pod = {"tolerations": [{"operator": "Exists"}], "containers": [{"name": "a", "image": "a"}]}
    labels = {"app": "logs"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    daemon_sets = f"/apis/apps/v1/namespaces/{rig.namespace}/daemonsets"
    cluster.call("POST", daemon_sets, {"metadata": {"name": "logs"}, "spec": spec})
    try:
        found = verdicts(rig.settings(kubeconfig=cluster.kubeconfig))
    finally:
        cluster.call("DELETE", daemon_sets)
    warnings = {check for check, verdict in found.items() if verdict == "warning"}
    assert warnings == {"shared cluster", "pod CIDRs", "cloud controller", "DaemonSets", "quotas"}


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (["--create-nodes"], "Give --kubeconfig or --in-cluster"),
        (["--in-cluster", "--allow-namespace", "pos"], "limits --keep-namespaces"),
        (["--in-cluster", "--keep-namespaces", "--allow-namespace", "pos,Shop_1"], "'Shop_1' is not a valid"),
        (["--in-cluster", "--keep-namespaces", "--allow-namespace", ""], "'' is not a valid"),
        (["--kubeconfig=config", "--in-cluster"], "Give one of them"),
        (["--context=prod"], "Give --kubeconfig"),
        (["--kubeconfig=config", "--mirror-namespace=Edge_Pods"], "lower-case"),
        (["--kubeconfig=config", "--forward-rate=nan"], "above zero"),
    ],
)
def test_flags_that_make_no_sense_are_a_usage_error(flags, cure):
    @click.command()
    @forward_options
    def command(forwarding):
        pass

    with pytest.raises(click.UsageError, match=cure):
        command(flags, standalone_mode=False)
