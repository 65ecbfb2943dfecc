"""The CRI's recorded answers against what the real kubelet said at the same moment."""

import json
from datetime import UTC, datetime

import pytest
from cri_api.v1 import api_pb2 as api
from google.protobuf.json_format import ParseDict

from podcourier.edge.pods.registry import Registry
from podcourier.edge.pods.seen_pod import seen_pod
from podcourier.edge.sources.cri.pods import container_of, cri_pod, sandbox_of
from podcourier_schemas.columns import condition
from tests.edge.sources.samples import CANARY, RECORDINGS, columns, recording

NOW = datetime(2027, 1, 1, tzinfo=UTC)
SCENARIOS = sorted(path.stem for path in (RECORDINGS / "cri").iterdir())


def from_the_cri(scenario):
    answers = recording(f"cri/{scenario}")["cri"]
    sandboxes = [ParseDict(each, api.PodSandboxStatus(), True) for each in answers["sandboxes"]]
    containers = [ParseDict(each, api.ContainerStatus(), True) for each in answers["containers"]]
    return cri_pod(
        list(map(sandbox_of, sandboxes)), [container_of(each, "containerd") for each in containers]
    )


def merged(*views, known=None):
    registry = Registry(len(views), known or {}, reports_manifests=False)
    for source, view in enumerate(views):
        registry.replace(source, {view.uid: view})
    registry.merge(NOW)
    [record] = registry.records.values()
    assert CANARY not in json.dumps(record)
    return record


def with_its_manifest(scenario, **more):
    return merged(seen_pod(recording(f"cri/{scenario}")["manifest"]), from_the_cri(scenario), **more)


def facts(status):
    found = {"phase": status["phase"]}
    found |= {
        each["type"]: (each["status"], each.get("reason") if each["status"] == "False" else None)
        for each in status["conditions"]
    }
    for key in ("initContainerStatuses", "containerStatuses"):
        found[key] = [container["name"] for container in status.get(key, ())]
        for container in status.get(key, ()):
            name = container["name"]
            found |= {
                f"{name}.{field}": container.get(field)
                for field in ("ready", "started", "restartCount", "containerID", "imageID")
            }
            for place in ("state", "lastState"):
                for state, detail in container[place].items():
                    found[f"{name}.{place}"] = state
                    found |= {
                        f"{name}.{place}.{field}": value
                        for field, value in detail.items()
                        if field != "message"
                    }
    return found


# What no runtime can know, and what is said instead.
NOT_KNOWN = {
    # Why a container was never created.
    "config-error": {"app.state.reason": "ContainerCreating"},
    "image-never-pull": {"app.state.reason": "ContainerCreating"},
    # That the kubelet stopped it, since it exited 0.
    "deadline-exceeded": {
        "phase": "Succeeded",
        "Ready": ("False", "PodCompleted"),
        "ContainersReady": ("False", "PodCompleted"),
    },
    # The result of a probe.
    "readiness-failing": {"app.ready": True, "Ready": ("True", None), "ContainersReady": ("True", None)},
}


@pytest.mark.parametrize("scenario", sorted(set(SCENARIOS) - {"terminating", "exit-1-always"}))
def test_the_spec_and_the_cri_give_the_kubelets_status(scenario):
    kubelets = recording(f"cri/{scenario}")["kubelet"]
    record = with_its_manifest(scenario)
    assert facts(record["Status"]) == facts(kubelets["status"]) | NOT_KNOWN.get(scenario, {})
    assert (record["UID"], record["Name"]) == (kubelets["metadata"]["uid"], kubelets["metadata"]["name"])
    if record["Status"]["phase"] not in ("Succeeded", "Failed"):
        assert record["Status"].get("podIP") == kubelets["status"].get("podIP")


def test_an_exit_that_will_be_restarted_is_waiting_before_the_kubelet_says_so():
    [kubelets] = recording("cri/exit-1-always")["kubelet"]["status"]["containerStatuses"]
    record = with_its_manifest("exit-1-always")
    assert columns(record) == ("0/1", "CrashLoopBackOff", kubelets["restartCount"])
    assert record["Status"]["containerStatuses"][0]["lastState"] == kubelets["state"]


def test_a_pod_whose_manifest_has_gone_keeps_its_record_while_it_runs():
    before = with_its_manifest("terminating")
    assert columns(before) == ("1/1", "Running", 0)
    assert merged(from_the_cri("terminating"), known={before["UID"]: before}) is before


@pytest.mark.parametrize("scenario", sorted(set(SCENARIOS) - {"terminating"}))
def test_a_kubelet_that_agrees_with_the_runtime_has_the_last_word(scenario):
    kubelets = seen_pod(recording(f"cri/{scenario}")["kubelet"])
    assert merged(from_the_cri(scenario), kubelets)["Status"] == kubelets.status


def test_the_runtime_corrects_a_kubelet_that_lags():
    stale = recording("cri/crash-loop")["kubelet"]
    stale["status"] = recording("cri/running")["kubelet"]["status"]
    record = merged(seen_pod(stale), from_the_cri("crash-loop"))
    assert columns(record) == ("0/1", "CrashLoopBackOff", 3)
    assert record["Status"]["qosClass"] == "BestEffort"


def test_a_restarted_container_with_a_probe_is_ready_only_when_the_kubelet_says_so():
    stale = recording("cri/readiness-passing")["kubelet"]
    stale["status"]["containerStatuses"][0]["containerID"] = "containerd://the-one-before"
    assert columns(merged(seen_pod(stale), from_the_cri("readiness-passing")))[0] == "0/1"


@pytest.mark.parametrize(
    ("scenario", "phase", "ready", "shown"),
    [
        ("running", "Running", "True", ("1/1", "Running", 0)),
        ("restarted-once", "Running", "True", ("1/1", "Running", 1)),
        ("node-rebooted", "Running", "True", ("1/1", "Running", 1)),
        ("crash-loop", "Running", "False", ("0/1", "CrashLoopBackOff", 3)),
        ("image-never-pull", "Pending", "False", ("0/0", "Pending", 0)),
        ("exit-0-never", "Succeeded", "False", ("0/1", "Completed", 0)),
        ("oom-killed", "Failed", "False", ("0/1", "OOMKilled", 0)),
        ("one-done-one-running", "Running", "False", ("1/2", "NotReady", 0)),
        ("two-inits-second-running", "Running", "True", ("1/2", "Running", 0)),
    ],
)
def test_with_no_spec_it_says_what_the_runtime_shows(scenario, phase, ready, shown):
    record = merged(from_the_cri(scenario))
    status = record["Status"]
    assert (status["phase"], condition(status, "Ready")["status"], columns(record)) == (phase, ready, shown)
    assert record["Pod"] == {"metadata": {"labels": {"app": scenario}, "ownerReferences": [{"kind": "Node"}]}}
    assert not {"qosClass", "initContainerStatuses"} & status.keys()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_restart_of_the_agent_changes_nothing(scenario):
    before = with_its_manifest(scenario)
    assert with_its_manifest(scenario, known={before["UID"]: before}) is before
