"""A kubelet and its runtime are polled apart, so either may be the first to show that a pod is deleted."""

from dataclasses import replace
from datetime import timedelta

import pytest

from podcourier.edge.pods.registry import Registry
from podcourier.edge.pods.runtime.model import State
from podcourier.edge.pods.seen_pod import seen_pod
from podcourier_schemas.health import Traits, pod_health
from podcourier_schemas.health.crashes import new_crashes
from tests.edge.sources.samples import recording
from tests.edge.sources.statuses.test_cri_status import NOW, from_the_cri

KUBELET, CRI = 0, 1
ORDERS = ["unlisted killed stopped", "killed unlisted stopped", "killed stopped unlisted", "stopped unlisted"]


def follow(policy, steps):
    """The crashes that a running pod's records show after these steps, and its last traits."""
    listed, running = recording("cri/running")["kubelet"], from_the_cri("running")
    listed["spec"]["restartPolicy"] = policy
    [run] = running.runtime.containers
    ended_at = run.started_at + timedelta(hours=1)
    killed = replace(run, state=State.EXITED, exit_code=137, reason="Error", finished_at=ended_at)
    next_run = replace(run, id="containerd://next", attempt=1, started_at=ended_at + timedelta(seconds=1))

    def in_the_cri(**changes):
        return CRI, [replace(running, runtime=replace(running.runtime, **changes))]

    readings = {
        "listed": (KUBELET, [seen_pod(listed)]),
        "runs": in_the_cri(),
        "unlisted": (KUBELET, []),
        "killed": in_the_cri(containers=(killed,)),
        "stopped": in_the_cri(containers=(killed,), sandbox_ready=False),
        "restarted": in_the_cri(containers=(killed, next_run)),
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
@pytest.mark.parametrize("policy", ["Always", "OnFailure"])
def test_the_kill_is_no_crash_if_the_container_would_have_been_restarted(policy, steps):
    assert follow(policy, steps)[0] == []


@pytest.mark.parametrize("steps", ORDERS)
def test_otherwise_the_cloud_can_withdraw_it_until_the_runtime_drops_the_pod(steps):
    [crash], traits = follow("Never", steps)
    assert crash.may_be_stop and Traits.FINISHED_IN_CRI in traits


def test_a_kill_that_a_restart_follows_is_a_crash():
    [crash], _ = follow("Always", "killed restarted")
    assert (crash.exit_code, crash.times, crash.may_be_stop) == (137, 1, False)
