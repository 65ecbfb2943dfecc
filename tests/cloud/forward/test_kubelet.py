"""The stand-by rule with a real kubelet, whose link to the API server is cut and mended."""

from contextlib import ExitStack

import yaml

from tests.cloud.forward.rig import condition, uid_of
from tests.edge.sources.samples import read
from tests.support.hosts import IMAGE, EdgeNode
from tests.support.programs import Process, find_program, wait_for_value, wait_until

QUICK_LEASE = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "nodeLeaseDurationSeconds": 12,
}


def test_it_reports_for_a_real_kubelet_only_while_that_is_cut_off(rig, cluster, writes, tmp_path):
    def stands_in():
        return "podcourier/stand-in" in [
            taint["key"] for taint in cluster.node("edge-1")["spec"].get("taints", ())
        ]

    def connect():
        """The node has no route out, so a socket file leads to the API server."""
        ends = [f"UNIX-LISTEN:{node.folder}/api.sock,fork,unlink-early", f"TCP:127.0.0.1:{cluster.port}"]
        link = Process([socat, *ends], tmp_path / "link.log")
        cleanup.callback(link.kill)
        return link

    def report_until(word):
        wait_until(lambda: site.report(*read(f"cri:{node.cri_socket}").records.values()) and shown() == word)

    def shown():
        return cluster.table("edge-1")[uid_of(pod)][1]

    socat = find_program("socat")
    (tmp_path / "lease.conf").write_text(yaml.safe_dump(QUICK_LEASE))
    flags = [
        f"--kubeconfig={cluster.kubeconfig}",
        f"--config-dir={tmp_path}",
        "--node-labels=podcourier/edge=true",
    ]
    with ExitStack() as cleanup:
        node = cleanup.enter_context(EdgeNode(*flags))
        link = connect()
        ends = [f"TCP-LISTEN:{cluster.port},bind=127.0.0.1,fork", f"UNIX-CONNECT:{node.folder}/api.sock"]
        cleanup.callback(node.start([socat, *ends], tmp_path / "node.log").kill)
        wait_until(lambda: cluster.lease("edge-1") and condition(cluster.node("edge-1"))["status"] == "True")

        cluster.add_namespace(rig.namespace)
        script = "until [ -e /shared/end ]; do sleep 0.1; done"
        app = {"name": "app", "image": IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script]}
        spec = {
            "nodeName": "edge-1",
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "containers": [app | {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}],
            "volumes": [{"name": "shared", "hostPath": {"path": str(tmp_path)}}],
        }
        body = {"metadata": {"name": "job"}, "spec": spec}
        pod = cluster.call("POST", f"/api/v1/namespaces/{rig.namespace}/pods", body)
        site = rig.site("edge-1")
        rig.start()
        report_until("Running")
        rig.catch_up()
        assert writes("edge-1") + writes("/job") == []

        link.kill()
        (tmp_path / "end").touch()
        report_until("Completed")
        wait_until(stands_in)
        assert condition(cluster.node("edge-1"))["status"] == "True"

        connect()
        wait_for_value(stands_in, False)
        assert shown() == "Completed" and len(cluster.pods_on("edge-1")) == 1
