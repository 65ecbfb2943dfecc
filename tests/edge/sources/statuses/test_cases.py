"""What real runtimes' habits must read as at the site. The right values are model-labelled."""

import json

import pytest

from podcourier_schemas.health.siblings import site_health
from podcourier_schemas.health.workloads import workload_of
from tests.edge.sources.samples import CANARY, columns, pod, read, recording
from tests.support.network.ports import free_port
from tests.support.programs import ROOT, podcourier
from tests.support.samples.files import save

CASES = ROOT / "tests" / "cases"
FULL_TEXT = " (the runtime at the site has the full text)"


def case(name):
    return f"file:{CASES}/{name}.json"


def judged(*sources):
    """Each pod's workload, health and cause."""
    snapshot = read(*sources)
    assert snapshot.error is None
    health = site_health("edge-1", snapshot.records.values())
    return sorted(
        (
            "/".join(workload_of("edge-1", uid, each["Namespace"], each["Name"], each.get("Pod"))),
            *health[uid][:2],
        )
        for uid, each in snapshot.records.items()
    )


EXPECTED = {
    "stopped-service": [
        ("default/migrate", "done", None),
        ("default/pos", "down", "container pos exited with code 0 (Completed)"),
    ],
    "swarm-tasks": [("shop/till", "done", None), ("shop/till", "up", None)],
    "compose-one-off": [("shop/till", "done", None), ("shop/till", "up", None)],
    "cronjob": [("shop/sync", "done", None), ("shop/sync", "done", None)],
    "quoted-numbers": [("default/db", "down", "container db exited with code 137 (OOMKilled)")],
    "bind-at-boot": [
        (
            "default/dns",
            "down",
            f"container dns exited with code 128 (Error): cannot assign requested address{FULL_TEXT}",
        )
    ],
    "kubernetes-on-docker-engine": [("shop/till-0", "up", None)],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_case(name):
    assert judged(case(name)) == EXPECTED[name]


def test_a_swarm_task_is_one_though_compose_built_and_labelled_its_image(tmp_path):
    tasks = json.loads((CASES / "swarm-tasks.json").read_text())
    for task in tasks:
        task["Config"]["Labels"] |= {"com.docker.compose.project": "src", "com.docker.compose.service": "app"}
    assert judged(save(tmp_path / "tasks.json", tasks)) == EXPECTED["swarm-tasks"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_kubernetes_pod_that_docker_runs_is_one_pod(order):
    sources = [case("kubernetes-on-docker-cluster"), case("kubernetes-on-docker-engine")][::order]
    assert list(map(columns, read(*sources).records.values())) == [("1/1", "Running", 1)]


def test_quoted_numbers_are_numbers():
    assert list(map(columns, read(case("quoted-numbers")).records.values())) == [("0/1", "OOMKilled", 2)]


def inspected(tmp_path, state, **fields):
    [inspection] = recording("docker/running")["inspect"]
    inspection["State"] |= state
    return save(tmp_path / "inspect.json", [inspection | fields])


@pytest.mark.parametrize(
    ("state", "fields", "named"),
    [
        ({"Status": "exited", "ExitCode": None}, {}, "State.ExitCode"),
        ({"Status": "exited", "ExitCode": "killed"}, {}, "State.ExitCode"),
        ({"Status": "exited", "ExitCode": True}, {}, "State.ExitCode"),
        ({"Status": "exited", "ExitCode": 137, "OOMKilled": "maybe"}, {}, "State.OOMKilled"),
        ({"Status": 1}, {}, "State.Status"),
        ({}, {"RestartCount": [2]}, "RestartCount"),
    ],
)
def test_a_value_that_is_absent_or_of_another_type_is_refused_by_name(tmp_path, state, fields, named):
    assert named in read(inspected(tmp_path, state, **fields)).error


def test_an_absent_restart_count_is_warned_of(tmp_path, caplog):
    assert len(read(inspected(tmp_path, {}, RestartCount=None)).records) == 1
    assert "has no RestartCount" in caplog.text


@pytest.mark.parametrize(
    "output",
    [
        json.loads((CASES / "crictl-pods.json").read_text()),
        {"containers": [{"id": "0a1b", "metadata": {"name": "app"}, "state": "CONTAINER_RUNNING"}]},
        {"status": {"id": "0a1b", "metadata": {"name": "app"}, "state": "CONTAINER_EXITED"}, "info": {}},
    ],
)
def test_crictls_output_is_refused_with_a_pointer_to_the_cri_source(tmp_path, output):
    snapshot = read(save(tmp_path / "crictl.json", output))
    assert not snapshot.records and "`cri` source" in snapshot.error


@pytest.mark.parametrize(
    ("state", "why"),
    [
        ({"Status": "paused"}, "is paused"),
        ({"Health": {"Status": "starting"}}, "has not passed its health check yet"),
        ({"Health": {"Status": "unhealthy", "Log": [{"Output": CANARY}]}}, "fails its health check"),
        ({"Status": "created", "StartedAt": "0001-01-01T00:00:00Z"}, "waits (ContainerCreating)"),
        ({"Status": "created"}, "waits (ContainerCreating): the machine or its runtime stopped under it"),
        ({"Status": "exited"}, "exited with code 0 (Completed): the machine or its runtime stopped under it"),
        ({"Status": "dead", "ExitCode": 137}, "exited with code 137 (Error)"),
        ({"Status": "restarting", "ExitCode": 2}, "last exited with code 2 (Error)"),
    ],
)
def test_why_an_engines_container_is_down(tmp_path, state, why):
    assert judged(inspected(tmp_path, state)) == [("default/running", "down", f"container running {why}")]


def test_nerdctl_names_the_image_and_the_restart_policy_elsewhere(tmp_path):
    config = {"Labels": {"containerd.io/restart.policy": "always"}}
    stopped = {"Status": "exited", "FinishedAt": "2027-01-01T00:00:00Z"}
    source = inspected(tmp_path, stopped, Image="docker.io/library/redis:7", Config=config, HostConfig=None)
    [health] = site_health("edge-1", read(source).records.values()).values()
    assert (health.health, health.images) == ("down", ("docker.io/library/redis:7",))


def test_a_static_pod_with_a_uid_of_its_own_is_named_without_its_node(tmp_path):
    static = pod("till-cash-desk")
    static["metadata"]["annotations"] = {"kubernetes.io/config.source": "file"}
    manifest = {"metadata": {"name": "till", "namespace": "shop"}, "spec": static["spec"]}
    sources = save(tmp_path / "running", static), save(tmp_path / "manifest", manifest)
    assert judged(*sources) == [("shop/till", "up", None)]


def test_restart_rules_are_kept_and_nothing_beside_them(tmp_path):
    manifest, rule = pod(), {"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}
    manifest["spec"]["containers"][0]["restartPolicyRules"] = [rule | {"note": CANARY}]
    [record] = read(save(tmp_path / "pod", manifest)).records.values()
    assert record["Pod"]["spec"]["containers"][0]["restartPolicyRules"] == [rule]


def test_scan_and_status_show_the_health_and_the_cause(tmp_path):
    source, state = case("stopped-service"), ["--state-dir", tmp_path]
    cause = "container pos exited with code 0 (Completed)"
    assert podcourier("scan", source, "-o", "wide").stdout.endswith(f"down     {cause}\n")
    once = ["--once", "--timeout", "100ms", "--broker", f"mqtt://127.0.0.1:{free_port()}", "--node", "shop"]
    podcourier("edge", "--source", source, *once, *state, check=False)
    assert f"Down:    default/pos: {cause}\n" in podcourier("status", *state).stdout
    pods = json.loads(podcourier("status", *state, "-o", "json").stdout)["pods"]
    assert [(each["health"], each["cause"]) for each in pods] == [("done", None), ("down", cause)]


def test_a_static_pod_that_was_replaced_is_done_even_if_no_source_names_its_node(tmp_path):
    old, new = (
        pod("till-x", "Failed", startTime="2026-03-01T08:00:00Z"),
        pod("till-x", startTime="2026-03-02T08:00:00Z"),
    )
    for uid, each in enumerate([old, new]):
        each["metadata"] |= {"uid": str(uid), "annotations": {"kubernetes.io/config.source": "file"}}
    assert [health for _, health, _ in judged(save(tmp_path / "pods", [old, new]))] == ["done", "up"]
