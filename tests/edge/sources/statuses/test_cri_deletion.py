"""A kubelet and its runtime are polled apart, so either may be the first to show that a pod is deleted."""

from dataclasses import replace
from datetime import timedelta

import pytest

from podcourier.edge.pods.registry import Registry
from podcourier.edge.pods.runtime.model import State
from podcourier.edge.pods.seen_pod import seen_pod
from podcourier_schemas.columns import init_and_app_statuses
from podcourier_schemas.health import Traits, pod_health
from podcourier_schemas.health.crashes import new_crashes
from podcourier_schemas.times import format_time
from tests.edge.sources.samples import recording
from tests.edge.sources.statuses.test_cri_status import NOW, from_the_cri

KUBELET, CRI = 0, 1
ORDERS = ["unlisted ended stopped", "ended unlisted stopped", "ended stopped unlisted", "stopped unlisted"]


def follow(steps, policy="Always", code=137, container="app"):
    """The crashes that a pod with a sidecar shows as `container` takes these steps, and the pod's last traits."""
    running = from_the_cri("sidecar-running")
    runs = {each.name: each for each in running.runtime.containers}
    ended_at = runs[container].started_at + timedelta(hours=1)
    reason = "Error" if code else "Completed"
    ended = {
        name: replace(run, state=State.EXITED, exit_code=code, reason=reason, finished_at=ended_at)
        for name, run in runs.items()
    }
    one_ended = runs | {container: ended[container]}
    next_run = replace(runs[container], id="containerd://next", attempt=1, started_at=ended_at)

    def in_the_cri(containers, **changes):
        runtime = replace(running.runtime, containers=tuple(containers), **changes)
        return CRI, [replace(running, runtime=runtime)]

    def in_the_kubelet(**changes):
        listed = recording("cri/sidecar-running")["kubelet"]
        listed["spec"]["restartPolicy"] = policy
        by_name = {each["name"]: each for each in init_and_app_statuses(listed["status"])}
        by_name[container] |= changes
        return KUBELET, [seen_pod(listed)]

    times = {"startedAt": format_time(runs[container].started_at), "finishedAt": format_time(ended_at)}
    its_exit = {"exitCode": code, "reason": reason, "containerID": runs[container].id} | times
    readings = {
        "listed": in_the_kubelet(),
        "confirmed": in_the_kubelet(state={"terminated": its_exit}, ready=False),
        "unlisted": (KUBELET, []),
        "runs": in_the_cri(runs.values()),
        "ended": in_the_cri(one_ended.values()),
        "restarted": in_the_cri([*one_ended.values(), next_run]),
        "stopped": in_the_cri(ended.values(), sandbox_ready=False),
    }
    registry, crashes, memory = Registry(2, {}), [], {}
    for step in ("listed", "runs", *steps.split()):
        source, pods = readings[step]
        registry.replace(source, {each.uid: each for each in pods})
        for record in registry.merge(NOW).values():
            traits = pod_health(record["Status"], record["Pod"], ready=False).traits
            added, memory = new_crashes(memory, record["Status"], traits)
            crashes += added
    return crashes, Traits(traits)


@pytest.mark.parametrize("steps", ORDERS)
@pytest.mark.parametrize("code", [0, 137])
@pytest.mark.parametrize("policy", ["Always", "OnFailure"])
@pytest.mark.parametrize("first_to_end", ["app", "proxy"])
def test_a_deletion_is_no_crash_of_a_pod_that_restarts(steps, policy, code, first_to_end):
    assert follow(steps, policy, code, first_to_end)[0] == []


@pytest.mark.parametrize("steps", ORDERS)
def test_the_cloud_can_withdraw_the_kill_of_a_deleted_pod_that_never_restarts(steps):
    [crash], traits = follow(steps, "Never")
    assert crash.may_be_stop and Traits.FINISHED_IN_CRI in traits


@pytest.mark.parametrize("code", [0, 137])
@pytest.mark.parametrize("container", ["app", "proxy"])
@pytest.mark.parametrize("steps", ["ended restarted", "ended confirmed", "ended confirmed restarted"])
def test_an_exit_in_a_pod_that_stays_is_one_crash(container, steps, code):
    crashes, _ = follow(steps, code=code, container=container)
    assert [(each.container, each.exit_code, each.times) for each in crashes] == [(container, code, 1)]
