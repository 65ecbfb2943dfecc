"""Builds a zlib dictionary for the packed encoding, from the project's own recordings.

    python scripts/build_dictionary.py schemas/podcourier_schemas/dictionaries/v2.bin

A released dictionary is never rebuilt. Write a new one, and add it to the codec's list.
"""

import json
import re
import sys
from pathlib import Path

import msgpack

RECORDINGS = Path(__file__).parents[1] / "tests" / "recordings" / "cri"
# A match near the end of a zlib dictionary takes the fewest bits, so the most common scenario comes last.
SCENARIOS = ("sidecar-stopping", "init-running", "exit-0-never", "crash-loop", "restarted-once")
WORDS = """
    ImagePullBackOff ErrImagePull ContainerCreating CreateContainerConfigError OOMKilled Evicted Unschedulable
    Failed Unknown Burstable Guaranteed OnFailure StatefulSet DaemonSet Job Removed Restated latest replaces
    deletionTimestamp docker:// cri-o:// docker-pullable:// docker.io/library/ registry.k8s.io/ ghcr.io/ quay.io/
    @sha256: :latest kube-system k8s-app controller-revision-hash app.kubernetes.io/name app.kubernetes.io/instance
    com.docker.compose.project com.docker.compose.service allocatedResources limits requests cpu memory
    observedGeneration user linux supplementalGroups uid gid version addresses heartbeat backlog dropped clock
""".split()  # noqa: SIM905


def record(scenario, sort_keys):
    pod = json.loads((RECORDINGS / f"{scenario}.json").read_text())["kubelet"]
    text = re.sub(r"[0-9a-f]{32,}|localhost/busybox:lab|-?edge-1", "", json.dumps(pod)).replace(scenario, "")
    pod = json.loads(text)
    status = pod["status"] | {"hostIP": "192.168.1.1", "hostIPs": [{"ip": "192.168.1.1"}]}
    for container in (*status.get("initContainerStatuses", ()), *status["containerStatuses"]):
        container.pop("volumeMounts", None)
    if sort_keys:  # As the API server does.
        status = json.loads(json.dumps(status, sort_keys=True))
    metadata = {
        "labels": {"app": "", "pod-template-hash": ""},
        "creationTimestamp": status["startTime"],
        "ownerReferences": [{"kind": "ReplicaSet", "name": ""}],
    }
    spec = {"nodeName": "", "restartPolicy": pod["spec"]["restartPolicy"]}
    for kind in ("initContainers", "containers"):
        if kind in pod["spec"]:
            spec[kind] = [{"name": each["name"], "image": ""} for each in pod["spec"][kind]]
    pod = {"metadata": metadata, "spec": spec}
    return {
        "UID": "",
        "Name": "",
        "Namespace": "default",
        "Status": status,
        "Pod": pod,
        "At": 1_800_000_000_000,
    }


def dictionary():
    records = [record(scenario, True) | {"Past": True} for scenario in SCENARIOS[-2:]]
    records += [record(scenario, False) for scenario in SCENARIOS]
    header = {"stream": "0" * 12, "after": 0, "conn": "0" * 8, "n": 1, "live": True, "records": records[-1:]}
    return b"".join(map(msgpack.packb, [*WORDS, *records[:-1], header]))


if __name__ == "__main__":
    with open(sys.argv[1], "xb") as file:
        file.write(dictionary())
