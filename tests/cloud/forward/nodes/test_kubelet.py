"""Standing in for a real kubelet, whose link to the API server is cut and mended."""

from contextlib import ExitStack, closing

import pytest
import yaml

from podcourier.cloud.store.database import open_store
from tests.cloud.forward.rig import Rig, condition, uid_of
from tests.edge.sources.samples import read
from tests.support.hosts import IMAGE, EdgeNode
from tests.support.programs import Process, find_program, wait_for_value, wait_until

QUICK_LEASE = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "nodeLeaseDurationSeconds": 12,
}


class Edge:
    """The Node edge-1 with its kubelet, and a site that reports what its runtime shows."""

    def __init__(self, rig, folder, cleanup):
        self.rig, self.cluster, self.folder, self._cleanup = rig, rig.cluster, folder, cleanup
        self.site = rig.site("edge-1")
        (folder / "lease.conf").write_text(yaml.safe_dump(QUICK_LEASE))
        flags = [f"--kubeconfig={self.cluster.kubeconfig}", f"--config-dir={folder}"]
        self.node = cleanup.enter_context(EdgeNode(*flags, "--node-labels=podcourier/edge=true"))
        self.connect()
        ends = [
            f"TCP-LISTEN:{self.cluster.port},bind=127.0.0.1,fork",
            f"UNIX-CONNECT:{self.node.folder}/api.sock",
        ]
        cleanup.callback(self.node.start([find_program("socat"), *ends], folder / "node.log").kill)
        wait_until(lambda: self.cluster.lease("edge-1") and self.readiness() == "True")
        self.cluster.add_namespace(rig.namespace)

    def connect(self):
        """The node has no route out, so a socket file leads to the API server."""
        ends = [
            f"UNIX-LISTEN:{self.node.folder}/api.sock,fork,unlink-early",
            f"TCP:127.0.0.1:{self.cluster.port}",
        ]
        self.link = Process([find_program("socat"), *ends], self.folder / "link.log")
        self._cleanup.callback(self.link.kill)

    def readiness(self):
        return condition(self.cluster.node("edge-1"))["status"]

    def stands_in(self):
        taints = self.cluster.node("edge-1")["spec"].get("taints", ())
        return "podcourier/stand-in" in [taint["key"] for taint in taints]

    def container(self, name, **fields):
        """It exits with 0 when `end` is called with its name."""
        script = f"until rm /shared/{name} 2>/dev/null; do sleep 0.2; done"
        mounts = [{"name": "shared", "mountPath": "/shared"}]
        usual = {"image": IMAGE, "imagePullPolicy": "Never", "volumeMounts": mounts}
        return usual | {"name": name, "command": ["sh", "-c", script]} | fields

    def end(self, name):
        (self.folder / name).touch()

    def add_pod(self, name, container=None, **fields):
        spec = {
            "nodeName": "edge-1",
            "automountServiceAccountToken": False,
            "containers": [self.container(name, **container or {})],
            "volumes": [{"name": "shared", "hostPath": {"path": str(self.folder)}}],
        }
        body = {"metadata": {"name": name}, "spec": spec | fields}
        return self.cluster.call("POST", f"/api/v1/namespaces/{self.rig.namespace}/pods", body)

    def report(self):
        records = read(f"cri:{self.node.cri_socket}").records
        self.site.report(*records.values())
        return records

    def shown(self, pod):
        return self.cluster.table("edge-1")[uid_of(pod)]

    def report_until(self, pod, word):
        wait_until(lambda: self.report() and self.shown(pod)[1] == word)


@pytest.fixture(scope="module")
def edge(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("edge")
    with ExitStack() as cleanup:
        database = cleanup.enter_context(closing(open_store(str(folder / "store.db"))))
        made = Edge(cleanup.enter_context(Rig(cluster, database)), folder, cleanup)
        made.rig.start()
        yield made


def test_it_reports_for_a_real_kubelet_only_while_that_is_cut_off(edge, cluster, writes):
    job = edge.add_pod("job", restartPolicy="Never")
    edge.report_until(job, "Running")
    edge.rig.catch_up()
    assert writes("edge-1") + writes("/job") == []
    pods = len(cluster.pods_on("edge-1"))

    edge.link.kill()
    edge.end("job")
    edge.report_until(job, "Completed")
    wait_until(edge.stands_in)
    assert edge.readiness() == "True"

    edge.connect()
    wait_for_value(edge.stands_in, False)
    assert edge.shown(job)[1] == "Completed" and len(cluster.pods_on("edge-1")) == pods


def test_standing_in_stops_no_pod_and_makes_none_ready(edge, cluster):
    till = edge.add_pod("till", restartPolicy="Always")
    unready = [
        edge.add_pod("probed", {"readinessProbe": {"exec": {"command": ["false"]}}}),
        edge.add_pod("waiting", initContainers=[edge.container("init")]),
        edge.add_pod("gated", readinessGates=[{"conditionType": "example.com/gate"}]),
    ]
    expected = [("1/1", "Running", 0), ("0/1", "Running", 0), ("0/1", "Init:0/1", 0), ("1/1", "Running", 0)]
    wait_for_value(lambda: [edge.shown(pod) for pod in (till, *unready)], expected)

    edge.node.stop_kubelet()
    edge.end("till")
    wait_until(lambda: not (edge.folder / "till").exists())
    sandbox = 'labels."io.kubernetes.pod.name"==till,labels."io.cri-containerd.kind"==sandbox'
    edge.node.run("sh", "-c", 'ctr -n k8s.io task kill -s KILL $(ctr -n k8s.io c ls -q "$1")', "sh", sandbox)
    wait_until(lambda: edge.report()[uid_of(till)]["Status"]["phase"] == "Succeeded")
    wait_until(lambda: edge.stands_in() and edge.shown(till)[0] == "0/1")
    edge.rig.catch_up()
    readiness = [condition(cluster.again(pod))["status"] for pod in unready]

    edge.node.start_kubelet()
    wait_for_value(lambda: edge.shown(till), ("1/1", "Running", 1))
    assert readiness == ["False"] * 3
    wait_for_value(edge.stands_in, False)
