"""deploy/kubernetes on a real API server. No kubelet runs the pods."""

import pytest
import yaml

from tests.cli.commands import command_named, parsed
from tests.cloud.forward.rig import MANIFESTS
from tests.support.programs import wait_until

FORWARDER = "--as=system:serviceaccount:podcourier-system:podcourier-cloud"


@pytest.mark.parametrize(
    ("name", "command"), [("cloud", "cloud"), ("edge-cluster", "edge"), ("edge-daemonset", "edge")]
)
def test_a_manifests_pod_is_admitted_and_its_arguments_are_the_commands(rig, cluster, name, command):
    manifest = MANIFESTS / f"{name}.yaml"
    [workload] = (
        each for each in yaml.safe_load_all(manifest.read_text()) if "template" in each.get("spec", ())
    )
    verb, *flags = workload["spec"]["template"]["spec"]["containers"][0]["args"]
    assert verb == command
    parsed(verb, *flags)

    cluster.add_node("created-by-podcourier")
    cluster.add_node("machine", {"podcourier/edge": "true", "kubernetes.io/os": "linux"})
    cluster.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", manifest)
    try:
        pods = f"/api/v1/namespaces/{workload['metadata']['namespace']}/pods"
        wait_until(lambda: len(cluster.call("GET", pods)["items"]) == workload["spec"].get("replicas", 1))
    finally:
        cluster.kubectl("-n", workload["metadata"]["namespace"], "delete", "deployments,daemonsets", "--all")


def test_the_forwarders_account_can_do_little_else(rig, cluster):
    cluster.add_node("worker", labels={})
    cluster.add_node("site")
    spec = {"containers": [{"name": "a", "image": "a"}]}
    wait_until(lambda: "only mirror pods" in cluster.refusal_of("default", spec, FORWARDER))
    assert "only to Nodes labelled" in cluster.complaint(FORWARDER, "delete", "node", "worker")
    assert cluster.complaint(FORWARDER, "delete", "node", "site") == ""
    for action in (
        "get secrets",
        "patch pods",
        "create pods --subresource=exec",
        "delete namespaces",
        "patch leases",
    ):
        assert cluster.kubectl(FORWARDER, "auth", "can-i", *action.split(), check=False) == "no\n"


def test_the_patch_for_logs_sets_the_clouds_variables_and_a_port_of_its_service(cluster):
    manifest, patch = MANIFESTS / "cloud.yaml", MANIFESTS / "serve-logs.yaml"
    _, service = yaml.safe_load_all(manifest.read_text())
    deployment = manifest.read_text().partition("\n---\n")[0]
    patched = cluster.kubectl(
        "patch", "--local", "-f", "-", "--patch-file", patch, "-o=yaml", input=deployment
    )
    assert (
        cluster.complaint("apply", "--validate=strict", "--warnings-as-errors", "-f", "-", input=patched)
        == ""
    )

    [container] = yaml.safe_load(patched)["spec"]["template"]["spec"]["containers"]
    assert {each["name"] for each in container["env"]} < {
        flag.envvar for flag in command_named("cloud").params
    }
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    assert ports == {each["targetPort"]: each["port"] for each in service["spec"]["ports"]}


def test_the_patch_for_crash_logs_mounts_the_logs_read_only_at_their_own_path(cluster):
    _, _, daemon_set = (MANIFESTS / "edge-daemonset.yaml").read_text().partition("\n---\n")
    patch = ["--patch-file", MANIFESTS / "crash-logs" / "daemonset-patch.yaml"]
    patched = yaml.safe_load(cluster.kubectl("patch", "--local", "-f-", *patch, "-o=yaml", input=daemon_set))
    spec = patched["spec"]["template"]["spec"]
    [container], volumes = spec["containers"], {each["name"]: each["hostPath"] for each in spec["volumes"]}
    assert {each["name"] for each in container["env"]} == {"PODCOURIER_NODE", "PODCOURIER_CRASH_LOGS"}
    assert {"name": "logs", "mountPath": volumes["logs"]["path"], "readOnly": True} in container[
        "volumeMounts"
    ]
