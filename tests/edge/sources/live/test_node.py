"""A real kubelet on containerd, on a node of its own."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from podcourier.enroll.certificates import issue, new_authority
from tests.edge.sources.live.outage import CAPTURE, LAST_WORDS
from tests.edge.sources.samples import CANARY, read, words
from tests.support.hosts import IMAGE, EdgeNode
from tests.support.programs import PODCOURIER, wait_until

TRUST = ["--source-ca-file", "/var/lib/kubelet/pki/kubelet.crt"]


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("credentials"), datetime.now(UTC)
    authority = new_authority(now)
    client = issue(authority, "podcourier", now + timedelta(days=1))
    (folder / "ca.crt").write_text(authority.certificate_pem)
    (folder / "client.crt").write_text(client.certificate_pem)
    (folder / "client.key").write_text(client.key_pem)
    return folder


@pytest.fixture(scope="module")
def node(credentials):
    """It runs the pod `db` throughout."""
    with EdgeNode("--anonymous-auth=false", f"--client-ca-file={credentials}/ca.crt") as node:
        node.put_manifest(manifest("db"))
        wait_until(lambda: words(read(f"kubelet:{node.kubelet_url}")) == {"db-edge-1": "Running"}, 120)
        yield node


@pytest.fixture
def put_manifest(node):
    """Its pods are gone before the next test, even after a failure."""
    yield node.put_manifest
    for path in node.manifests.glob("*.json"):
        if path.stem != "db":
            path.unlink()
    wait_until(lambda: list(words(read(f"cri:{node.cri_socket}"))) == ["db-edge-1"], 120)


def manifest(name, script="sleep 1d", **spec):
    container = {
        "name": "app",
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", f"{script} # {CANARY}"],
        "env": [{"name": "DB_PASSWORD", "value": CANARY}],
        "volumeMounts": [{"name": "cues", "mountPath": f"/{CANARY}"}] if "volumes" in spec else [],
    }
    note = CANARY * 10_000  # It also makes the CRI's answers larger than HTTP/2's window.
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "annotations": {"note": note}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0, **spec},
    }


def manifests_and_cri(node):
    return f"file:{node.manifests}", f"cri:{node.cri_socket}"


def login(credentials):
    return [f"--source-cert-file={credentials}/client.crt", f"--source-key-file={credentials}/client.key"]


def names_in(done):
    return [record["Name"] for record in json.loads(done.stdout)]


def test_the_authenticated_port_takes_a_certificate_and_is_verified(node, credentials):
    scan = ["scan", "kubelet:edge-1:10250", "-o", "json"]
    assert names_in(node.podcourier(*scan, *TRUST, *login(credentials))) == ["db-edge-1"]
    assert "401 Unauthorized" in node.podcourier(*scan, *TRUST, check=False).stderr
    assert "certificate is not trusted" in node.podcourier(*scan, *login(credentials), check=False).stderr


def test_with_no_source_the_kubelet_and_its_runtime_are_found(node):
    done = node.podcourier("scan", "-o", "json")
    assert "found kubelet:http://127.0.0.1:10255, cri:/run/containerd/containerd.sock\n" in done.stderr
    assert names_in(done) == ["db-edge-1"]


def test_the_kubelet_with_its_runtime_adds_no_history_on_a_restart_and_leaks_nothing(node, pipeline):
    pipeline.start_edge(f"kubelet:{node.kubelet_url}", f"cri:{node.cri_socket}")
    pipeline.shows(
        "name, status, json_extract(status_json, '$.qosClass')", ("db-edge-1", "Running", "BestEffort")
    )
    assert pipeline.history_of_a_restart() == []
    assert pipeline.leaks() == []


def test_a_restart_of_the_kubelet_removes_no_row(node, pipeline):
    pipeline.start_edge(f"kubelet:{node.kubelet_url}", interval="50ms", timeout="2m")
    pipeline.shows("name, stale", ("db-edge-1", 0))
    node.stop_kubelet()
    pipeline.shows("name, stale", ("db-edge-1", 1))
    node.start_kubelet()
    pipeline.shows("name, ready, stale", ("db-edge-1", 1, 0))
    assert "removed" not in pipeline.status_history("db-edge-1")


def test_manifests_and_the_cri_follow_a_pod_that_starts_crash_loops_and_is_removed(
    node, put_manifest, pipeline, tmp_path
):
    pipeline.start_edge(*manifests_and_cri(node))
    cues = {"name": "cues", "hostPath": {"path": str(tmp_path)}}
    script = f"until [ -e /{CANARY}/crash ]; do sleep 0.1; done; exit 3"
    path = put_manifest(manifest("till", script, volumes=[cues]))
    pipeline.shows("name, status, ready", ("db-edge-1", "Running", 1), ("till-edge-1", "Running", 1))
    kubelets = wait_until(
        lambda: (
            (now := read(f"kubelet:{node.kubelet_url}")) and set(words(now).values()) == {"Running"} and now
        )
    )
    assert dict(pipeline.ask("SELECT uid, pod_ip FROM pods")) == {
        uid: record["Status"]["podIP"] for uid, record in kubelets.records.items()
    }

    (tmp_path / "crash").touch()
    pipeline.wait_for_rows(
        "SELECT 1 FROM pods WHERE status = 'CrashLoopBackOff' AND restarts > 0 AND NOT ready "
        "AND json_extract(status_json, '$.containerStatuses[0].lastState.terminated.exitCode') = 3"
    )
    path.unlink()
    pipeline.shows("name", ("db-edge-1",))
    status_history = pipeline.status_history("till-edge-1")
    assert (
        status_history.index("Running")
        < status_history.index("CrashLoopBackOff")
        < status_history.index("removed")
        == len(status_history) - 1
    )
    assert pipeline.ask("SELECT count(DISTINCT uid) FROM history") == [(2,)]

    assert pipeline.history_of_a_restart() == []
    assert pipeline.leaks() == []


def test_a_crash_and_a_removal_during_an_outage_leave_the_last_lines_and_no_secret(
    node, put_manifest, outage, credentials, tmp_path
):
    cues = {"name": "cues", "hostPath": {"path": str(tmp_path)}}
    script = f"until [ -e /{CANARY}/crash ]; do sleep 0.1; done; {LAST_WORDS}"
    ends = manifest("gone", script, volumes=[cues], restartPolicy="Never")
    # The kubelet removes a pod that has finished only at its next garbage collection, up to a minute later.
    ends["spec"]["containers"] += [manifest("idle")["spec"]["containers"][0] | {"name": "idle"}]
    gone = put_manifest(ends)
    second_run = f"[ -e /{CANARY}/crash ] && echo second run && exec sleep 1d"
    put_manifest(manifest("kept", f"{second_run}; {script}", volumes=[cues]))
    outage.begin([f"kubelet:{node.kubelet_url}", f"cri:{node.cri_socket}"], ["gone-edge-1", "kept-edge-1"])
    (tmp_path / "crash").touch()
    outage.wait_for_logs(2)

    # The kubelet alone has both logs too: one as the current run's, and one as the previous run's.
    expected = {"db-edge-1": "Running", "gone-edge-1": "Error", "kept-edge-1": "Running"}
    wait_until(lambda: words(read(f"kubelet:{node.kubelet_url}")) == expected)
    flags = ["--node=alone", f"--state-dir={tmp_path}/alone", "--source=kubelet:edge-1:10250", *CAPTURE]
    alone = node.start([*PODCOURIER, "edge", *flags, *TRUST, *login(credentials)], tmp_path / "alone.log")
    outage.wait_for_logs(2, node="alone")
    alone.kill()

    gone.unlink()
    outage.end(removed=["gone-edge-1"], kept="kept-edge-1")


def test_a_runtime_that_stops_removes_no_row_and_the_pod_outlives_the_reboot(node, pipeline):
    pipeline.start_edge(*manifests_and_cri(node))
    pipeline.shows("name, status, restarts, stale", ("db-edge-1", "Running", 0, 0))

    node.down()
    assert f"cri:{node.cri_socket}" in pipeline.source_error()
    pipeline.shows("name, status, restarts, stale", ("db-edge-1", "Running", 0, 1))
    node.up()
    pipeline.shows("name, status, restarts, stale", ("db-edge-1", "Running", 1, 0))
    assert "removed" not in pipeline.status_history("db-edge-1")
