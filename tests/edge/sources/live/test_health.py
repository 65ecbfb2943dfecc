"""Everyday events on real Docker, Podman and a kubelet, as SQL, the CLI, the feed and the metrics show them."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.support.hosts import IMAGE, DockerHost, EdgeNode
from tests.support.network.subscriber import ROOT as TOPICS
from tests.support.network.subscriber import retained
from tests.support.programs import ROOT, Process, find_program, podcourier, wait_for_value, wait_until
from tests.support.scripted import ask
from tests.support.web import Client

NEW_IMAGE = "localhost/busybox:new"
CASES = ROOT / "tests" / "cases"
FAILS_ONCE = "[ -e /tmp/tried ] || { touch /tmp/tried; exit 3; }"
CRASHES = "SELECT workload, exit_code, reason, times FROM crashes ORDER BY workload, id"


class Fleet:
    """One site and its cloud, which expects the workload `removed`."""

    def __init__(self, start, broker, folder):
        self._start, self._broker, self._folder = start, broker, folder
        self.db, self._web = str(folder / "store.db"), Client()
        (folder / "rules.yaml").write_text("expect: [{workload: removed}]")
        flags = ["--db", self.db, "--rules", folder / "rules.yaml", "--http", self._web.address]
        self._cloud = start("cloud", "--broker", broker.url, *flags)

    def follow(self, source):
        self._cloud.wait_for_log("listening")
        flags = ["--node", "shop-1", "--state-dir", self._folder / "state", "--interval", "200ms"]
        self._start("edge", "--broker", self._broker.url, "--source", source, *flags)

    def wait_for(self, query, expected):
        wait_for_value(lambda: ask(self.db, query), expected, timeout=120)

    def wait_for_health(self, **expected):
        def health():
            found = dict(ask(self.db, "SELECT workload, health FROM workloads"))
            return {name: found.get(name) for name in expected}

        wait_for_value(health, expected, timeout=120)

    def gate(self, workload, image, *flags):
        command = ["rollout", "status", workload, "--image", image, "--for=0", "--db", self.db]
        return podcourier(*command, *flags, check=False).returncode

    def reads_everywhere(self, **expected):
        """These are all the workloads, and `updated` runs the new image."""
        # The old pod is up too, so the health counts only once the image is the new one.
        self.wait_for(
            "SELECT workload, health FROM workloads "
            f"WHERE workload != 'updated' OR images = '{json.dumps([NEW_IMAGE])}' ORDER BY 1",
            sorted(expected.items()),
        )
        self.wait_for("SELECT health FROM nodes", [("degraded",)])

        def by_name(rows):
            return {row["workload"]: row["health"] for row in rows}

        command = ["get", "workloads", "--db", self.db, "-o", "json"]
        wait_for_value(lambda: by_name(json.loads(podcourier(*command).stdout)), expected)
        wait_for_value(
            lambda: by_name(retained(self._broker.port, f"{TOPICS}/workloads/#").values()), expected
        )
        counts = {f"workloads {health}": count for health, count in Counter(expected.values()).items()}
        wait_for_value(
            lambda: {key: n for key, n in self._web.metrics().items() if key.startswith("workloads ") and n},
            counts,
        )


@pytest.fixture
def fleet(start, mosquitto, tmp_path):
    return Fleet(start, mosquitto, tmp_path)


def play_the_engines_story(host, fleet):
    def run(name, *flags, image=IMAGE, command=()):
        host.cli("run", "--detach", "--name", name, *flags, image, *command)

    host.cli("tag", IMAGE, NEW_IMAGE)
    for name in ("stopped", "removed", "updated"):
        run(name, "--restart=always")
    fleet.follow(host.source)
    run("job", command=["sh", "-c", FAILS_ONCE])
    fleet.wait_for_health(stopped="up", removed="up", updated="up", job="down")

    host.cli("stop", "stopped")
    host.remove_containers("removed", "updated")
    run("updated", "--restart=always", image=NEW_IMAGE)
    host.cli("start", "job")
    return {"stopped": "down", "removed": "missing", "updated": "up", "job": "done"}


def test_on_docker(fleet):
    with DockerHost("docker") as host, ThreadPoolExecutor() as pool:
        expected = play_the_engines_story(host, fleet)
        supervised = pool.submit(host.run, "bash", "-e", CASES / "supervised-restarts.sh")
        runs_out_once = "until rm /tmp/cue; do sleep 0.2; done; exec tail /dev/zero"
        limits = ["--memory=16m", "--memory-swap=16m"]
        host.cli(
            "run", "--detach", "--name=greedy", "--restart=always", *limits, IMAGE, "sh", "-c", runs_out_once
        )
        host.cli("run", "--detach", "--name=deaf", IMAGE, "sleep", "1d")
        fleet.wait_for_health(greedy="up", deaf="up")
        host.cli("exec", "--detach", "greedy", "touch", "/tmp/cue")
        host.cli("stop", "--time=0", "deaf")
        supervised.result()

        fleet.reads_everywhere(**expected, module="down", greedy="up", deaf="down")
        fleet.wait_for(
            CRASHES,
            [("greedy", 137, "OOMKilled", 1), ("job", 3, "Error", 1), *[("module", 1, "Error", 1)] * 5],
        )
        fleet.wait_for(
            "SELECT state, reason FROM containers WHERE name = 'greedy'", [("running", "OOMKilled")]
        )
        cause = "container deaf exited with code 137 (Error): it was stopped on request"
        fleet.wait_for("SELECT cause FROM pods WHERE name = 'deaf'", [(cause,)])
        assert cause in podcourier("scan", host.source, "-o", "wide").stdout


def test_on_podman(fleet):
    with DockerHost("podman") as host:
        expected = play_the_engines_story(host, fleet)
        host.run("bash", "-e", CASES / "podman-init.sh")
        host.run("bash", "-e", CASES / "quadlet-crash.sh")
        host.cli("run", "--rm", "--label=PODMAN_SYSTEMD_UNIT=quick.service", IMAGE, "false", check=False)
        fleet.wait_for("SELECT name FROM pods WHERE workload IN ('meter', 'quick')", [])

        fleet.reads_everywhere(**expected, cell="up", meter="down", quick="down")
        fleet.wait_for(
            CRASHES, [("job", 3, "Error", 1), *[("meter", 7, "Error", 1)] * 3, ("quick", 1, "Error", 1)]
        )
        assert fleet.gate("updated", NEW_IMAGE, "--timeout=1m") == 0
        assert fleet.gate("updated", "localhost/busybox:next") == 75
        [(image_id,)] = ask(fleet.db, f"SELECT image_id FROM containers WHERE image = '{NEW_IMAGE}'")
        assert fleet.gate("updated", f"localhost/busybox@sha256:{image_id[-64:]}") == 0
        assert fleet.gate("meter", IMAGE) == 1
        assert ask(fleet.db, "SELECT workload, cause FROM workload_history WHERE health = 'unknown'") == []


@pytest.fixture
def node(control_plane, tmp_path, cleanup):
    """A node of the cluster. A kubelet evicts no static pod, so its pods come from the API server."""
    config = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    (tmp_path / "quick.conf").write_text(yaml.safe_dump(config | {"volumeStatsAggPeriod": "1s"}))
    node = cleanup.enter_context(
        EdgeNode(f"--kubeconfig={control_plane.kubeconfig}", f"--config-dir={tmp_path}")
    )
    socat, socket, port = find_program("socat"), node.folder / "api.sock", control_plane.port
    outside = [socat, f"UNIX-LISTEN:{socket},fork", f"TCP:127.0.0.1:{port}"]
    cleanup.callback(Process(outside, tmp_path / "outside.log").kill)
    inside = [socat, f"TCP-LISTEN:{port},bind=127.0.0.1,fork", f"UNIX-CONNECT:{socket}"]
    cleanup.callback(node.start(inside, tmp_path / "inside.log").kill)
    node.run("ctr", "--namespace", "k8s.io", "images", "tag", IMAGE, NEW_IMAGE)
    wait_until(lambda: control_plane.call("GET", "/api/v1/nodes/edge-1"))
    return node


def test_on_a_kubelet(control_plane, node, fleet, tmp_path):
    pods = "/api/v1/namespaces/default/pods"
    control_plane.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "shop"}})

    def manifest(name, script="sleep 1d", image=IMAGE, owner=None, probe=None, **spec):
        container = {"name": "app", "image": image, "imagePullPolicy": "Never", "readinessProbe": probe}
        container |= {
            "command": ["sh", "-c", script],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
        usual = {"containers": [container], "terminationGracePeriodSeconds": 1}
        usual["volumes"] = [{"name": "data", "hostPath": {"path": str(tmp_path)}}]
        owners = [{"apiVersion": "v1", "uid": "1", "kind": owner[0], "name": owner[1]}] if owner else []
        metadata = {"name": name, "ownerReferences": owners}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": usual | spec}

    def create(name, *arguments, **details):
        placed = {"nodeName": "edge-1", "serviceAccountName": "shop", "automountServiceAccountToken": False}
        control_plane.call("POST", pods, manifest(name, *arguments, **details, **placed))

    small_disk = [{"name": "data", "emptyDir": {"sizeLimit": "1Ki"}}]
    create(
        "evicted", "head -c 99999 /dev/zero >/data/big; sleep 1d", volumes=small_disk, restartPolicy="Never"
    )
    create("job-29539200-a", "exit 3", owner=("Job", "job-29539200"), restartPolicy="Never")
    create("removed-0", owner=("StatefulSet", "removed"))
    probe = {"exec": {"command": ["test", "!", "-e", "/data/stop"]}, "periodSeconds": 1}
    create("stopped", "until [ -e /data/stop ]; do sleep 0.2; done", probe=probe)
    node.put_manifest(manifest("updated"))
    fleet.follow(f"kubernetes:{control_plane.kubeconfig}")
    fleet.wait_for_health(stopped="up", removed="up", updated="up", job="down")

    (tmp_path / "stop").touch()
    control_plane.call("DELETE", f"{pods}/removed-0")
    node.put_manifest(manifest("updated", image=NEW_IMAGE))
    create("job-29539200-b", "true", owner=("Job", "job-29539200"), restartPolicy="Never")
    fleet.wait_for("SELECT substr(cause, 1, 8) FROM workloads WHERE workload = 'evicted'", [("Evicted:",)])

    fleet.reads_everywhere(stopped="down", removed="missing", updated="up", job="done", evicted="down")
    fleet.wait_for(
        "SELECT DISTINCT workload, exit_code FROM crashes ORDER BY 1", [("job", 3), ("stopped", 0)]
    )
