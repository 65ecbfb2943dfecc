import pytest

from podcourier_schemas.columns import kubectl_columns
from podcourier_schemas.health import Traits, pod_health
from tests.schemas.health.statuses import backing_off, ended, exited, pod, running

UNIT = pod("Never", labels={"PODMAN_SYSTEMD_UNIT": "meter.service"})


def judge(status, of_pod=None):
    return pod_health(status, of_pod, kubectl_columns(status, of_pod).ready)


@pytest.mark.parametrize(
    ("status", "of_pod", "health"),
    [
        (running(0), pod(), "up"),
        (running(0), pod(deletionTimestamp="2026-03-01T08:00:00Z"), "up"),
        (running(0) | {"phase": "Unknown"}, pod(), "down"),
        (running(0) | {"phase": "Failed", "reason": "Evicted"}, pod(), "down"),
        (exited(ended(0, 0)), None, "done"),
        (exited(ended(0, 0)), pod("OnFailure"), "done"),
        (exited(ended(0, 0)), pod(), "down"),
        (exited(ended(0, 0)), UNIT, "down"),
        (exited(ended(0, 0)), pod("Never", labels={"com.docker.swarm.service.name": "till"}), "down"),
        (exited(ended(0, 1)), pod("Never"), "down"),
        (exited(ended(0, 1)), pod("Never", labels={"com.docker.compose.oneoff": "True"}), "done"),
        ({}, None, "down"),
    ],
)
def test_a_pods_own_health_and_a_cause_only_if_it_is_down(status, of_pod, health):
    judged = judge(status, of_pod)
    assert (judged.health, bool(judged.cause)) == (health, health == "down")


def test_the_cause_names_every_failing_container_on_one_line():
    containers = [
        exited(ended(0, 1, message="a long\nlog " * 500))["containerStatuses"][0] | {"name": "web"},
        running(0)["containerStatuses"][0] | {"name": "proxy"},
        backing_off(ended(0, 137, reason="OOMKilled"))["containerStatuses"][0] | {"name": "db"},
        {"name": "cache", "state": {"waiting": {"reason": "ErrImagePull"}}},
    ]
    first, *others = judge({"phase": "Running", "containerStatuses": containers}, pod()).cause.split("; ")
    assert first.startswith("container web exited with code 1 (Error): a long log a long")
    assert others == [
        "container db last exited with code 137 (OOMKilled)",
        "container cache waits (ErrImagePull)",
    ]


def test_a_container_that_runs_again_and_is_not_ready_still_shows_its_kill_for_memory():
    status = running(5, 1, ended(0, 137, reason="OOMKilled"))
    status["containerStatuses"][0]["ready"] = False
    assert (
        judge(status).cause
        == "container app runs and is not ready, and last exited with code 137 (OOMKilled)"
    )


@pytest.mark.parametrize(("code", "crashed"), [(7, True), (137, True), (143, False), (0, False)])
def test_a_unit_that_may_have_been_stopped_has_not_crashed(code, crashed):
    assert bool(judge(exited(ended(0, code, "podman")), UNIT).traits & Traits.CRASHED) == crashed
