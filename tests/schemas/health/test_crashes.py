import json
from functools import partial

import pytest

from podcourier_schemas.health import pod_health
from podcourier_schemas.health.crashes import new_crashes
from podcourier_schemas.health.exits import STOPPED_ON_REQUEST
from tests.schemas.health.statuses import backing_off, ended, exited, pod, running

docker_ended, docker_running = partial(ended, runtime="docker"), partial(running, runtime="docker")
podman_ended, podman_running = partial(ended, runtime="podman"), partial(running, runtime="podman")
REBOOT = "reboot"
LOST = ended(0, 255, reason="Unknown")
FROM_CRI = {"conditions": [{"type": "PodReadyToStartContainers", "status": "True"}]}
UNIT = pod("Never", labels={"PODMAN_SYSTEMD_UNIT": "meter.service"})
TASK = pod("Never", labels={"com.docker.swarm.service.name": "till"})
DELETED = pod(deletionTimestamp="2026-03-01T08:00:00Z")

# The pod, its successive statuses, and each crash's exit code and `times`.
STORIES = {
    "each step of a crash is seen": (
        pod(),
        [running(0), exited(ended(0, 1)), backing_off(ended(0, 1)), running(5, 1, ended(0, 1))],
        [(1, 1)],
    ),
    "only the restart is seen": (pod(), [running(0), running(5, 1, ended(0, 2))], [(2, 1)]),
    "restarts are missed": (
        pod(),
        [running(0), backing_off(ended(9, 2), 3), running(20, 4, ended(9, 2))],
        [(2, 4)],
    ),
    "two exits show at once": (pod(), [running(0), exited(ended(5, 2), 1, ended(0, 1))], [(1, 1), (2, 1)]),
    "it is first seen in a loop": (pod(), [backing_off(ended(9, 2), 3)], [(2, 4)]),
    "it is first seen long after a reboot": (pod(), [running(5, 16, LOST)], []),
    "a kubelet lags": (
        pod(),
        [running(0), exited(ended(0, 1)), running(0), running(5, 1, ended(0, 1))] * 2,
        [(1, 1)],
    ),
    "a service ends by itself": (pod(), [running(0), running(5, 1, ended(0, 0))], [(0, 1)]),
    "a job succeeds": (pod("Never"), [running(0), exited(ended(0, 0))], []),
    "a job's container never ran": (
        pod("Never"),
        [backing_off({"exitCode": 0, "containerID": "containerd://0", "startedAt": None})],
        [],
    ),
    "a job is retried": (pod("OnFailure"), [running(0), exited(ended(9, 0), 2, ended(5, 1))], [(1, 2)]),
    "the runtime tells of a reboot": (pod(), [running(0), running(5, 1, LOST)], []),
    "the machine shuts down": (pod(), [running(0), REBOOT, running(5, 1, ended(0, 143))], []),
    "a run follows a reboot": (pod(), [running(0), REBOOT, running(5, 1), exited(ended(5, 1), 1)], [(1, 1)]),
    "it is deleted": (DELETED, [running(0), exited(ended(0, 137))], []),
    "it runs out of memory as it is deleted": (
        DELETED,
        [exited(ended(0, 137, reason="OOMKilled"))],
        [(137, 1)],
    ),
    "it is evicted": (pod(), [running(0), exited(ended(0, 137)) | {"reason": "Evicted"}], []),
    "a kubelet loses the container": (
        pod(),
        [running(0), backing_off(ended(0, 137, reason="ContainerStatusUnknown"), 1)],
        [],
    ),
    "the CRI shows a deletion": (pod(), [running(0), backing_off(ended(0, 137)) | FROM_CRI], []),
    "the CRI shows a kill": (
        pod(),
        [running(0), backing_off(ended(0, 137)) | FROM_CRI, running(5, 1, ended(0, 137)) | FROM_CRI],
        [(137, 1)],
    ),
    "Docker restarts it": (
        pod(),
        [docker_running(0), backing_off(docker_ended(0, 3), 1), docker_running(5, 1, docker_ended(0, 3))],
        [(3, 1)],
    ),
    "Docker restarts it twice in one second": (
        pod(),
        [docker_running(0), backing_off(docker_ended(0, 3), 1), backing_off(docker_ended(0, 3), 2)],
        [(3, 1), (3, 1)],
    ),
    "only an event shows Docker's exit": (
        pod(),
        [docker_running(0), backing_off(docker_ended(0, 3)), docker_running(5, 1, docker_ended(0, 3))],
        [(3, 1)],
    ),
    "Docker restarts it while the agent is stopped": (
        pod(),
        [docker_running(0), docker_running(9, 2)],
        [(None, 2)],
    ),
    "Docker restarts it faster than it is inspected": (
        pod(),
        [backing_off(docker_ended(0, 3), 1), docker_running(5, 3, docker_ended(0, 3))],
        [(3, 1), (3, 2)],
    ),
    "a service is stopped and started": (
        pod(),
        [docker_running(0, 2), exited(docker_ended(0, 1), 2), docker_running(5, 0, docker_ended(0, 1))],
        [],
    ),
    "a stop is asked for": (pod("Never"), [exited(docker_ended(0, 1, message=STOPPED_ON_REQUEST))], []),
    "a supervisor restarts it within one second": (
        pod("Never"),
        [exited(docker_ended(0, 1)), docker_running(0, 0, docker_ended(0, 1)), exited(docker_ended(0, 1))],
        [(1, 1), (1, 1)],
    ),
    "Podman restarts it": (
        pod(),
        [podman_running(0), exited(podman_ended(0, 137)), podman_running(1, 1, podman_ended(0, 137))],
        [(137, 1)],
    ),
    "a unit ends by itself": (UNIT, [podman_running(0), exited(podman_ended(0, 0))], [(0, 1)]),
    "Swarm replaces a task": (TASK, [docker_running(0), exited(docker_ended(0, 143))], []),
    "a one-off fails": (
        pod("Never", labels={"com.docker.compose.oneoff": "True"}),
        [exited(ended(0, 2))],
        [],
    ),
}


def crashes_in(of_pod, statuses):
    found, memory, rebooted = [], {}, False
    for status in statuses:
        if status is not REBOOT:
            crashes, memory = new_crashes(memory, status, pod_health(status, of_pod, False).traits, rebooted)
            found, memory = found + crashes, json.loads(json.dumps(memory))
        rebooted = status is REBOOT
    return found


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("repeats", [1, 2], ids=["once", "restated"])
def test_the_crashes_when(story, repeats):
    of_pod, statuses, expected = STORIES[story]
    crashes = crashes_in(of_pod, [status for status in statuses for _ in range(repeats)])
    assert [(crash.exit_code, crash.times) for crash in crashes] == expected


def test_a_crash_has_its_reason_and_the_runtimes_time():
    [crash] = crashes_in(pod(), [running(0), running(5, 1, ended(0, 137, reason="OOMKilled"))])
    assert (crash.container, crash.image, crash.reason, crash.at.second) == ("app", "till:2", "OOMKilled", 1)


def beside(app, *inits):
    """One status for each of `inits`, whose container becomes an init container of `app`."""
    return [
        app | {"initContainerStatuses": [each["containerStatuses"][0] | {"name": "init"}]} for each in inits
    ]


NO_IMAGE = {
    "phase": "Pending",
    "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "ImagePullBackOff"}}}],
}
DONE, KILLED = ended(0, 0), ended(0, 137)
# The pod, its successive statuses, and the exit code of each of the init container's crashes.
INIT_STORIES = {
    "a sidecar is killed": (pod("Never"), beside(running(0), exited(KILLED)), [137]),
    "a sidecar is killed once the job is over": (pod("Never"), beside(exited(DONE), exited(KILLED)), []),
    "a deletion stops a sidecar before the app": (
        DELETED,
        beside(running(0), running(0), exited(KILLED)),
        [],
    ),
    "a sidecar ends by itself": (
        pod(),
        beside(running(0), running(0), exited(DONE), running(5, 1, DONE)),
        [0],
    ),
    "only a sidecar's restart is seen": (pod(), beside(running(0), running(0), running(5, 1, DONE)), [0]),
    "the CRI shows a sidecar restart while the app waits": (
        pod(),
        beside(NO_IMAGE | FROM_CRI, running(0), backing_off(DONE), running(5, 1, DONE)),
        [0],
    ),
    "the kubelet confirms a sidecar's end while the app waits": (
        pod(),
        beside(NO_IMAGE | FROM_CRI, backing_off(DONE)) + beside(NO_IMAGE, exited(DONE), running(5, 1, DONE)),
        [0],
    ),
    "the CRI shows the deletion of a job that waits": (
        pod("Never"),
        beside(NO_IMAGE | FROM_CRI, running(0), backing_off(KILLED)),
        [],
    ),
    "a step succeeds in the second in which the app starts": (pod(), beside(running(1), exited(DONE)), []),
    "a step runs again in a new sandbox": (
        pod(),
        beside(NO_IMAGE | FROM_CRI, exited(DONE), running(5, 1, DONE), exited(ended(5, 0), 1, DONE)),
        [],
    ),
    "a step is next seen in its second run": (pod(), beside(NO_IMAGE, running(0), running(5, 1, DONE)), []),
    "a step ran again after a boot that set the clock back": (
        pod(),
        beside(running(5), exited(DONE, 7, ended(30, 0))),
        [],
    ),
}


@pytest.mark.parametrize("story", INIT_STORIES)
@pytest.mark.parametrize("repeats", [1, 2], ids=["once", "restated"])
def test_an_init_containers_crashes_when(story, repeats):
    of_pod, statuses, codes = INIT_STORIES[story]
    crashes = crashes_in(of_pod, [status for status in statuses for _ in range(repeats)])
    found = [(crash.container, crash.exit_code, crash.times) for crash in crashes]
    assert found == [("init", code, 1) for code in codes]


def test_a_container_that_is_renamed_does_not_crash_again():
    status, renamed = exited(docker_ended(0, 1)), exited(docker_ended(0, 1))
    renamed["containerStatuses"][0]["name"] = "c0ffee_app"
    assert len(crashes_in(pod("Never"), [status, renamed])) == 1
