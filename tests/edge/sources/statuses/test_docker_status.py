"""Each recording of Docker and Podman, with the status that it must give."""

import json
from datetime import UTC, datetime

import pytest

from podcourier.edge.pods.registry import Registry
from podcourier.edge.sources.docker.api import parse_list_row
from podcourier.edge.sources.docker.events import Event, missed_exit
from podcourier.edge.sources.formats.docker_inspect import parse_inspection
from podcourier.edge.sources.formats.docker_pods import EnginePods, Member
from podcourier_schemas.columns import condition
from podcourier_schemas.health.workloads import workload_of
from tests.edge.sources.samples import CANARY, RECORDINGS, columns, read, recording
from tests.support.samples.files import save

UP, UNREADY = ("Running", "1/1", "Running", 0), ("Running", "0/1", "Running", 0)
COMPOSE = {"shop-web-1": UP, "shop-worker-1": UP, "shop-worker-2": UP}
# The phase, READY, STATUS and RESTARTS of the pod named as the scenario, or of each pod by name.
EXPECTED = {
    "docker/compose": COMPOSE,
    "docker/created": ("Pending", "0/1", "ContainerCreating", 0),
    "docker/exited-1": ("Failed", "0/1", "Error", 0),
    "docker/failed-to-start": ("Failed", "0/1", "StartError", 0),
    "docker/health-starting": UNREADY,
    "docker/healthy": UP,
    "docker/host-network": UP,
    "docker/oom-killed": ("Failed", "0/1", "OOMKilled", 0),
    "docker/paused": UNREADY,
    "docker/restarting": ("Running", "0/1", "CrashLoopBackOff", 6),
    "docker/running": UP,
    "podman/compose": COMPOSE,
    "podman/exited-0": ("Succeeded", "0/1", "Completed", 0),
    "podman/failed-to-start": ("Pending", "0/1", "ContainerCreating", 0),  # Podman keeps no trace of it.
    "podman/health-starting": UNREADY,
    "podman/host-network": UP,
    "podman/kube-play": {"gateway": ("Running", "2/2", "Running", 0)},
    "podman/on-failure-exhausted": ("Failed", "0/1", "Error", 2),
    "podman/pod": {"sensors": ("Running", "2/2", "Running", 0)},
    "podman/restarted-once": ("Running", "1/1", "Running", 1),
    "podman/restarting": ("Running", "1/1", "Running", 3),
    "podman/running": UP,
    "podman/stopped": ("Failed", "0/1", "Error", 0),
    "podman/unhealthy": UNREADY,
}


def pods_of(containers):
    return EnginePods().update({key: Member(one) for key, one in containers.items()})


def records_of(scenario, keep_labels=()):
    answers = recording(scenario)
    engine, rows = scenario.partition("/")[0], answers.get("libpod_list", answers["list"])
    pods = {row["Id"]: parse_list_row(row).pod for row in rows}
    containers = {
        each["Id"]: parse_inspection(each, engine, keep_labels)._replace(pod=pods[each["Id"]])
        for each in answers["inspect"]
    }
    registry = Registry(1, {})
    registry.replace(0, pods_of(containers))
    registry.merge(datetime(2027, 1, 1, tzinfo=UTC))
    return {record["Name"]: record for record in registry.records.values()}


@pytest.mark.parametrize(
    "scenario", sorted(f"{path.parent.name}/{path.stem}" for path in RECORDINGS.glob("[dp]*/*.json"))
)
def test_a_recording_gives_its_expected_status(scenario):
    expected = EXPECTED[scenario]
    records = records_of(scenario)
    found = {name: (record["Status"]["phase"], *columns(record)) for name, record in records.items()}
    assert found == (expected if isinstance(expected, dict) else {scenario.partition("/")[2]: expected})
    for record in records.values():
        assert (condition(record["Status"], "Ready")["status"] == "True") == (columns(record)[0][0] != "0")
    assert CANARY not in json.dumps(records)


def test_a_compose_project_is_the_namespace_and_its_service_the_workload():
    record = records_of("docker/compose")["shop-worker-2"]
    assert workload_of("edge-1", record["UID"], record["Namespace"], record["Name"], record["Pod"]) == (
        "shop",
        "worker",
    )
    assert set(record["Pod"]["metadata"]["labels"]) == {
        "com.docker.compose.project",
        "com.docker.compose.service",
    }
    assert record["Status"]["podIP"].startswith("172.")


def test_other_labels_are_kept_only_on_request():
    assert "labels" not in records_of("podman/kube-play")["gateway"]["Pod"]["metadata"]
    assert records_of("podman/kube-play", ["a*"])["gateway"]["Pod"]["metadata"]["labels"] == {
        "app": "gateway"
    }


def test_a_podman_pod_has_its_own_id_and_its_infra_containers_address():
    record = records_of("podman/kube-play")["gateway"]
    assert record["UID"] == recording("podman/kube-play")["libpod_list"][0]["Pod"]
    assert record["Status"]["podIP"] == "10.89.2.2"


def test_a_podman_pods_init_container_is_known_before_the_others_start():
    answers = recording("podman/pod")
    pods = {row["Id"]: parse_list_row(row).pod for row in answers["libpod_list"]}
    init, app = (each for each in answers["inspect"] if not pods[each["Id"]].is_infra)
    init["State"] |= {"Status": "exited", "FinishedAt": init["State"]["StartedAt"]}
    app["State"] |= {"Status": "created", "StartedAt": "0001-01-01T00:00:00Z"}
    containers = {
        each["Id"]: parse_inspection(each, "podman", ())._replace(pod=pods[each["Id"]])
        for each in answers["inspect"]
    }
    [pod] = pods_of(containers).values()
    assert [each["name"] for each in pod.pod["spec"]["initContainers"]] == [init["Name"].lstrip("/")]


@pytest.mark.parametrize(
    ("state", "word"),
    [
        ({"StartedAt": "1970-01-01T00:00:00Z"}, "CrashLoopBackOff"),
        ({"Status": "dead", "ExitCode": 137}, "Error"),
        ({"Status": "exited", "ExitCode": 3221225786}, "Error"),
        ({"Status": "exited", "OOMKilled": True}, "Completed"),
        ({"Status": "removing"}, "Completed"),
        ({"Status": "restarting"}, "CrashLoopBackOff"),
        ({"Status": "hibernating"}, "ContainerStatusUnknown"),
        ({"Status": None, "Restarting": True}, "CrashLoopBackOff"),
    ],
)
def test_states_that_were_not_recorded_in_a_file_of_docker_inspect(tmp_path, state, word):
    [inspection] = recording("docker/running")["inspect"]
    inspection["State"] |= state
    source = save(tmp_path / "inspect.json", [inspection])
    [record] = (records := read(source).records).values()
    assert columns(record) == ("0/1", word, 0)

    for each in record["Status"]["conditions"]:
        each["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    assert read(source, known=records).records == records, "a restart of the agent is no change"


def test_an_exit_that_no_inspection_saw_is_taken_from_its_event():
    [inspection] = recording("podman/restarted-once")["inspect"]
    earlier = inspection | {
        "RestartCount": 0,
        "State": inspection["State"] | {"StartedAt": "2026-12-25T06:06:30Z"},
    }
    held, fresh = parse_inspection(earlier, "podman", ()), parse_inspection(inspection, "podman", ())
    event = Event.of({"timeNano": 1798178794_743500299, "Actor": {"Attributes": {"exitCode": "7"}}})
    ended = missed_exit(held, fresh, event).container
    assert (ended.exit_code, ended.restarting) == (7, True)
    assert missed_exit(held, None, event).container.restarting is False
    assert missed_exit(fresh, fresh, event) is None
