"""The status rules, for container states that no recording has."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podcourier.edge.pods.runtime.model import RuntimeContainer, RuntimePod, State
from podcourier.edge.pods.runtime.status import StatusInputs, pod_status
from podcourier_schemas.columns import condition, kubectl_columns
from podcourier_schemas.records import checked
from podcourier_schemas.times import format_time

START = datetime(2026, 3, 1, tzinfo=UTC)
NOW = START + timedelta(hours=5)


def instance(name, state, exit_code=0, attempt=0, **more):
    began = START + timedelta(minutes=attempt + 1)
    ended = began + timedelta(seconds=9) if state is State.EXITED else None
    times = {"created_at": began, "started_at": began, "finished_at": ended}
    return RuntimeContainer(
        f"cri://{name}{attempt}", name, state, attempt, exit_code=exit_code, **times, **more
    )


def runs(name, **more):
    return instance(name, State.RUNNING, **more)


def exited(name, exit_code, **more):
    return instance(name, State.EXITED, exit_code, **more)


def spec(policy="Always", inits=(), **more):
    declared = [{"name": name} | ({"restartPolicy": "Always"} if name == "proxy" else {}) for name in inits]
    return {"restartPolicy": policy, "initContainers": declared, "containers": [{"name": "app"}], **more}


def status_of(spec, *containers, now=NOW, **inputs):
    return pod_status(RuntimePod(containers, START, sandbox_ready=True), StatusInputs(spec, **inputs), now)


@pytest.mark.parametrize(
    ("spec", "containers", "phase", "word"),
    [
        (spec("Always"), [exited("app", 0)], "Running", "CrashLoopBackOff"),
        (spec("Always"), [exited("app", 1)], "Running", "CrashLoopBackOff"),
        (spec(None), [exited("app", 0)], "Running", "CrashLoopBackOff"),
        (spec("OnFailure"), [exited("app", 0)], "Succeeded", "Completed"),
        (spec("OnFailure"), [exited("app", 1)], "Running", "CrashLoopBackOff"),
        (spec("Never"), [exited("app", 0)], "Succeeded", "Completed"),
        (spec("Never"), [exited("app", 1)], "Failed", "Error"),
        (spec(containers=[{"name": "app", "restartPolicy": "Never"}]), [exited("app", 1)], "Failed", "Error"),
        (spec("Never"), [instance("app", State.UNKNOWN)], "Pending", "ContainerStatusUnknown"),
        (spec(), [instance("app", State.CREATED)], "Pending", "ContainerCreating"),
        (
            spec(),
            [exited("app", 1), instance("app", State.CREATED, attempt=1)],
            "Running",
            "ContainerCreating",
        ),
        (spec(inits="ab"), [], "Pending", "Init:0/2"),
        (spec(inits="ba"), [exited("b", 0)], "Pending", "Init:1/2"),
        (spec(inits="a"), [exited("a", 1)], "Pending", "Init:CrashLoopBackOff"),
        (spec("OnFailure", "a"), [exited("a", 1)], "Pending", "Init:CrashLoopBackOff"),
        (spec(inits="a"), [exited("a", 0)], "Pending", "PodInitializing"),
        (spec(inits="a"), [runs("app")], "Running", "Running"),
        (spec("Never", ["proxy"]), [exited("proxy", 0), runs("app")], "Running", "Init:CrashLoopBackOff"),
        (spec("Never", ["proxy", "a"]), [runs("proxy"), runs("a")], "Pending", "Init:1/2"),
        (spec("Never", ["proxy", "a"]), [exited("proxy", 0), exited("a", 1)], "Failed", "Init:Error"),
    ],
)
def test_the_phase_and_kubectls_status(spec, containers, phase, word):
    status = status_of(spec, *containers)
    assert (status["phase"], kubectl_columns(status, {"spec": spec}).status) == (phase, word)


def test_nothing_restarts_in_a_pod_that_is_being_deleted():
    assert status_of(spec(), exited("app", 143), terminating=True)["phase"] == "Failed"


def test_the_newest_instance_gives_the_state_and_the_one_before_the_last_state():
    runtime = RuntimePod((exited("app", 2, attempt=1), runs("app", attempt=2), exited("app", 1), runs("db")))
    assert runtime.find("app").attempt == 2
    assert runtime.find("absent") is None
    assert [container.name for container in runtime.running()] == ["app", "db"]
    [app] = status_of(spec(), *runtime.containers)["containerStatuses"]
    assert (list(app["state"]), app["restartCount"]) == (["running"], 2)
    assert app["lastState"]["terminated"]["exitCode"] == 2


def test_it_is_no_change_when_the_runtime_clears_away_old_containers():
    with_init = spec(inits="a")
    before = status_of(with_init, exited("a", 0), exited("app", 1), runs("app", attempt=1))
    assert status_of(with_init, runs("app", attempt=1), previous=before) == before


@pytest.mark.parametrize("left", [[], [exited("app", 1, attempt=6)]], ids=["nothing", "an older run"])
@pytest.mark.parametrize(
    ("spec", "phase", "place"),
    [(spec(), "Running", "lastState"), (spec("Never"), "Failed", "state"), ({}, "Running", "lastState")],
)
def test_a_running_container_that_vanishes_has_ended_and_keeps_its_restarts(spec, phase, place, left):
    status = status_of(spec, *left, previous=status_of(spec, *left, runs("app", attempt=7)))
    [app] = status["containerStatuses"]
    assert (status["phase"], app["restartCount"], app["ready"]) == (phase, 7, False)
    ended = app[place]["terminated"]
    assert (ended["reason"], ended["exitCode"]) == ("ContainerStatusUnknown", 137)
    assert status_of(spec, *left, previous=status) == status


def test_an_init_container_that_vanishes_once_the_app_runs_has_completed():
    with_init = spec("Never", "a")
    status = status_of(with_init, runs("app"), previous=status_of(with_init, runs("a")))
    assert status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0


def test_what_the_runtime_cannot_know_passes_through_when_it_corrects_the_kubelet():
    reported = status_of(spec(), runs("app")) | {"observedGeneration": 2, "futureField": [1]}
    reported["containerStatuses"][0]["user"] = {"linux": {"uid": 7}}
    condition(reported, "Ready")["observedGeneration"] = 2
    status = status_of(spec(), exited("app", 1), reported=reported)
    assert (status["observedGeneration"], status["futureField"]) == (2, [1])
    [app], ready = status["containerStatuses"], condition(status, "Ready")
    assert (list(app["state"]), app["user"]) == (["waiting"], {"linux": {"uid": 7}})
    assert (ready["status"], ready["observedGeneration"]) == ("False", 2)


def test_a_readiness_gate_holds_ready_back():
    status = status_of(spec(readinessGates=[{"conditionType": "open"}]), runs("app"))
    assert condition(status, "ContainersReady")["status"] == "True"
    assert condition(status, "Ready")["reason"] == "ReadinessGatesNotReady"
    assert condition(status, "Ready")["message"] == "readiness gates that are not True: [open]"


def test_a_transition_time_moves_only_on_a_change():
    steps = [runs("app"), exited("app", 1), exited("app", 1, attempt=1), runs("app", attempt=2)]
    steps.append(runs("app", attempt=2, why_unready="is paused"))
    status, times = {}, []
    for container in steps:
        status = status_of(spec(), container, previous=status)
        times.append(condition(status, "Ready")["lastTransitionTime"])
        assert condition(status, "Initialized")["lastTransitionTime"] == format_time(START)
    expected = [steps[0].started_at, steps[1].finished_at, steps[1].finished_at, steps[3].started_at, NOW]
    assert times == list(map(format_time, expected))


instances = st.builds(
    instance,
    st.sampled_from(["app", "a", "proxy"]),
    st.sampled_from(State),
    st.integers(0, 1),
    st.integers(0, 2),
)
specs = st.builds(
    spec,
    st.sampled_from(["Always", "OnFailure", "Never"]),
    st.lists(st.sampled_from(["a", "proxy"]), unique=True),
)


@given(specs | st.just({}), st.lists(instances, max_size=6, unique_by=lambda each: each.id))
def test_any_state_gives_a_status_that_is_valid_consistent_and_stable(spec, containers):
    status = status_of(spec, *containers)
    checked({"UID": "u", "Name": "n", "Status": status})
    apps = status.get("containerStatuses", [])
    assert all(len(app["state"]) == 1 and app["ready"] == ("running" in app["state"]) for app in apps)
    if condition(status, "Ready")["status"] == "True":
        assert status["phase"] == "Running"
        assert any(app["ready"] for app in apps)
    if status["phase"] == "Succeeded":
        assert all(app["state"]["terminated"]["exitCode"] == 0 for app in apps)
    assert status_of(spec, *reversed(containers)) == status
    assert status_of(spec, *containers, previous=status, now=NOW + timedelta(days=1)) == status


def test_two_runs_of_one_container_that_end_in_one_second_are_two_exits():
    first = exited("app", 3, restarting=True)
    second = replace(first, attempt=1, started_at=first.finished_at, restarting=False)
    status = {}
    for run in (first, replace(second, state=State.RUNNING), second, second):
        status = status_of(spec("OnFailure"), run, previous=status)
    (app,) = status["containerStatuses"]
    starts = [app[key]["terminated"]["startedAt"] for key in ("lastState", "state")]
    assert starts == [format_time(first.started_at), format_time(second.started_at)]
