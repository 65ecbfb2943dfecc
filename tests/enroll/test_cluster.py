"""The k3s manifest, `doctor` and `forget`, against a real API server."""

import base64
import json
import subprocess

import pytest
import yaml

from tests.enroll.signer.boxes import invite
from tests.support.manual import blocks, sections
from tests.support.programs import environment, podcourier, wait_for_value
from tests.support.samples.sites import FakeSite, record, rows

IN_NAMESPACE = ("-n", "podcourier-edge")


def install(folder, control_plane):
    script = blocks(sections("guides/sites.md")["Install a box"], "sh")[0].replace("systemd", "k3s")
    variables = environment(KUBECONFIG=control_plane.kubeconfig, KUBECACHEDIR=control_plane.folder / "cache")
    return subprocess.run(script, shell=True, cwd=folder, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("node", ["shop-1", "invited-box"])
def test_the_manifest_is_admitted_and_gives_an_agent_all_that_it_needs(
    node, fleet, control_plane, tmp_path, start, db, database, cleanup
):
    def get(*what):
        return json.loads(control_plane.kubectl(*IN_NAMESPACE, "get", *what, "-o", "json"))

    cleanup.callback(control_plane.kubectl, *IN_NAMESPACE, "delete", "deployment", "edge")
    folder = fleet.folder(node)
    if node == "invited-box":
        folder = fleet.out / "invitations" / invite(fleet).id
        start("signer", "--out", fleet.out)
    (folder / "local.env").write_text("# Mine.\nPODCOURIER_HEARTBEAT=7s\n")
    for expected in ("deployment.apps/edge created", "deployment.apps/edge restarted"):
        done = install(folder, control_plane)
        assert (done.returncode, done.stderr) == (0, "") and expected in done.stdout

    # What the ReplicaSet controller would do; the namespace enforces the `restricted` level on it.
    spec = get("deployment", "edge")["spec"]["template"]["spec"]
    agent = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "edge-0"}, "spec": spec}
    control_plane.kubectl(*IN_NAMESPACE, "create", "-f", "-", input=json.dumps(agent))

    # What the kubelet would do.
    [container] = spec["containers"]
    [mount] = (each for each in container["volumeMounts"] if each["mountPath"] == container["workingDir"])
    [volume] = (each["secret"] for each in spec["volumes"] if each["name"] == mount["name"])
    assert volume["defaultMode"] == 0o440 and spec["securityContext"]["fsGroup"] == 65532
    for name, content in get("secret", volume["secretName"])["data"].items():
        (tmp_path / name).write_bytes(base64.b64decode(content))
    variables = {}
    for source in container["envFrom"]:
        variables |= get("configmap", source["configMapRef"]["name"])["data"]
    for each in container.get("env", ()):
        variables[each["name"]] = {"spec.nodeName": node}[each["valueFrom"]["fieldRef"]["fieldPath"]]
    assert (variables["PODCOURIER_SOURCE"], variables["PODCOURIER_HEARTBEAT"]) == ("kubernetes", "7s")
    access = yaml.safe_load(control_plane.kubeconfig.read_text())
    token = control_plane.kubectl(*IN_NAMESPACE, "create", "token", spec["serviceAccountName"]).strip()
    access["users"][0]["user"] = {"token": token}
    (tmp_path / "account").write_text(json.dumps(access))

    start("cloud", "--db", db, **fleet.start().run_settings("cloud"))
    here = ["--source", f"kubernetes:{tmp_path}/account", "--state-dir", tmp_path / "state"]
    edge = start(*container["args"], *here, cwd=tmp_path, env=variables)
    wait_for_value(lambda: rows(database, "SELECT node, name FROM pods"), [(node, "edge-0")])
    control_plane.kubectl(*IN_NAMESPACE, "delete", "pod", "edge-0")
    wait_for_value(lambda: rows(database, "SELECT name FROM pods"), [])
    assert "forbidden" not in edge.log.lower()

    weak = podcourier(
        "doctor", "--db", db, "--kubeconfig", tmp_path / "account", check=False, **fleet.run_settings("cloud")
    )
    assert weak.returncode == 1 and "nodes" in weak.stdout.partition("database")[2].partition("failed")[2]


def test_doctor_passes_a_cluster_and_forget_clears_it(mosquitto, control_plane, start, db, database):
    def objects():
        return control_plane.kubectl("-n", "podcourier", "get", "nodes,pods", "-o", "name").split()

    FakeSite(database, "shop-1").report(record("web"))
    flags = ["--db", db, "--kubeconfig", control_plane.kubeconfig]
    cloud = start("cloud", "--broker", mosquitto.url, *flags, "--create-nodes")
    wait_for_value(lambda: len(objects()), 2)
    findings = json.loads(podcourier("doctor", "--broker", mosquitto.url, *flags, "-o", "json").stdout)
    assert findings[-1]["check"] != "database"
    cloud.stop()

    assert podcourier("forget", "shop-1", *flags, "--dry-run", check=False).returncode == 2
    assert "Cluster: cleared of shop-1" in podcourier("forget", "shop-1", *flags).stdout
    assert objects() == []
