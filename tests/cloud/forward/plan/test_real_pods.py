from hypothesis import given
from hypothesis import strategies as st

from podcourier.cloud.forward.plan.real_pods import certain_status, spec_summary
from podcourier.cloud.forward.plan.status import normalize
from podcourier_schemas.columns import condition
from tests.cloud.forward.plan.builders import cases

APP, INIT = {"name": "app"}, {"name": "init"}
SIDECAR = {"name": "proxy", "restartPolicy": "Always"}
PROBE = {"exec": {"command": ["true"]}}
PROBED = APP | {"readinessProbe": PROBE}
ON_42 = {"restartPolicyRules": [{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]}
GATED = {"readinessGates": [{"conditionType": "lb"}]}


def running(name="app", ready=True, run=0):
    state = {"running": {"startedAt": f"2026-01-01T00:00:0{run}Z"}}
    identity = {"name": name, "containerID": f"containerd://{name}-{run}", "restartCount": run}
    return identity | {"state": state, "ready": ready, "started": ready}


def exited(code, name="app", reason="Error"):
    return {"name": name, "state": {"terminated": {"exitCode": code, "reason": reason}}}


def status(*containers, phase="Running", **conditions):
    """As from a site with no spec, which cannot tell init containers from the others."""
    listed = [{"type": kind, "status": str(value)} for kind, value in conditions.items()]
    return {"phase": phase, "containerStatuses": list(containers), "conditions": listed}


def spec(policy="Always", apps=(APP,), inits=(), **rest):
    return {"restartPolicy": policy, "containers": list(apps), "initContainers": list(inits), **rest}


def written(of, reported, shown, may_raise=True):
    return certain_status(
        normalize(reported), spec_summary(of), normalize(shown), may_raise, "2026-02-01T00:00:00Z"
    )


def is_ready(result):
    return (condition(result, "Ready") or {}).get("status") == "True"


@cases(
    ("of", "containers", "expected"),
    {
        "Always, exit 0": (spec(), [exited(0)], "Running"),
        "Always, exit 1": (spec(), [exited(1)], "Running"),
        "OnFailure, exit 0": (spec("OnFailure"), [exited(0)], "Succeeded"),
        "OnFailure, exit 1": (spec("OnFailure"), [exited(1)], "Running"),
        "Never, exit 0": (spec("Never"), [exited(0)], "Succeeded"),
        "Never, exit 1": (spec("Never"), [exited(1)], "Failed"),
        "an exit that nobody saw": (spec("Never"), [exited(137, reason="ContainerStatusUnknown")], "Running"),
        "the container's own policy": (
            spec("Never", [APP | {"restartPolicy": "Always"}]),
            [exited(0)],
            "Running",
        ),
        "a rule matches": (spec("Never", [APP | ON_42]), [exited(42)], "Running"),
        "no rule matches": (spec("Never", [APP | ON_42]), [exited(1)], "Failed"),
        "another has yet to start": (spec("Never", [APP, {"name": "b"}]), [exited(0)], "Running"),
        "only the init container ran": (spec("Never", inits=[INIT]), [exited(0, "init")], "Running"),
        "the init container failed": (spec("Never", inits=[INIT]), [exited(1, "init")], "Failed"),
        "it will be retried": (spec("OnFailure", inits=[INIT]), [exited(1, "init")], "Running"),
        "a sidecar runs": (spec("Never", inits=[SIDECAR]), [exited(0), running("proxy")], "Running"),
        "a sidecar was killed": (
            spec("Never", inits=[SIDECAR]),
            [exited(0), exited(137, "proxy")],
            "Succeeded",
        ),
    },
)
def test_a_pod_that_its_site_calls_finished(of, containers, expected):
    for claim in ("Succeeded", "Failed"):
        result = written(of, status(*containers, phase=claim), status(Ready=True))
        assert result["phase"] == expected and not is_ready(result)


UNREADY, READY = status(running(ready=False), Ready=False), status(running(), Ready=True)


@cases(
    ("of", "containers", "shown", "expected"),
    {
        "no probe": (spec(), [running()], UNREADY, True),
        "a probe that was failing": (spec(apps=[PROBED]), [running()], UNREADY, False),
        "a probe that was passing": (spec(apps=[PROBED]), [running()], READY, True),
        "it passed for an earlier run": (spec(apps=[PROBED]), [running(run=1)], READY, False),
        "a controller has lowered Ready": (
            spec(apps=[PROBED]),
            [running()],
            status(running(), Ready=False),
            False,
        ),
        "a startup probe": (spec(apps=[APP | {"startupProbe": PROBE}]), [running()], UNREADY, False),
        "a postStart hook": (
            spec(apps=[APP | {"lifecycle": {"postStart": PROBE}}]),
            [running()],
            UNREADY,
            False,
        ),
        "only the init container runs": (spec(inits=[INIT]), [running("init")], status(), False),
        "the init container still runs": (spec(inits=[INIT]), [running("init"), running()], UNREADY, False),
        "it has finished": (spec(inits=[INIT]), [exited(0, "init"), running()], UNREADY, True),
        "the runtime has deleted it": (spec(inits=[INIT]), [running()], status(exited(0, "init")), True),
        "a container is missing": (spec(apps=[APP, {"name": "b"}]), [running()], status(running("b")), False),
        "a sidecar runs": (spec(inits=[SIDECAR]), [running("proxy"), running()], UNREADY, True),
        "a sidecar has exited": (spec(inits=[SIDECAR]), [exited(0, "proxy"), running()], READY, False),
        "a sidecar's probe": (spec(inits=[PROBED | SIDECAR]), [running("proxy"), running()], UNREADY, False),
        "a gate is not set": (spec(**GATED), [running()], UNREADY, False),
        "a gate is False": (spec(**GATED), [running()], status(running(), Ready=True, lb=False), False),
        "a gate is True": (spec(**GATED), [running()], status(lb=True), True),
        "the pod was evicted": (spec(), [running()], status(phase="Failed"), False),
    },
)
def test_a_pod_that_its_site_calls_ready(of, containers, shown, expected):
    result = written(of, status(*containers, Ready=True, lb=True), shown)
    assert is_ready(result) is expected and condition(result, "lb") == condition(shown, "lb")


def test_containers_go_where_the_spec_has_them_and_the_pod_is_pending_until_it_is_initialized():
    result = written(spec(inits=[INIT]), status(running("init"), running("stray"), Initialized=True), {})
    assert [(c["name"], c.get("ready")) for c in result["initContainerStatuses"]] == [("init", None)]
    assert result["containerStatuses"] is None and result["phase"] == "Pending"
    assert condition(result, "Initialized")["status"] == "False"


def test_what_only_the_kubelet_knows_is_kept():
    kubelets = {"podIP": "192.0.2.1", "hostIP": "192.0.2.1", "startTime": "2026-01-01T00:00:00Z"}
    shown = status(running() | {"allocatedResources": {"cpu": "1"}}, Ready=True, PodScheduled=True) | kubelets
    assert written(spec(), READY | {"startTime": "1999-01-01T00:00:00Z"}, shown) == normalize(shown)


def containers_named(name):
    runs = st.builds(running, st.just(name), st.booleans(), st.integers(0, 1))
    return st.none() | runs | st.builds(exited, st.sampled_from([0, 1, 42]), st.just(name))


STATUSES = st.builds(
    lambda listed, **rest: status(*filter(None, listed), **rest),
    st.tuples(*map(containers_named, ("app", "init", "proxy"))),
    phase=st.sampled_from(["Pending", "Running", "Succeeded", "Failed", "Unknown"]),
    Ready=st.booleans(),
    ContainersReady=st.booleans(),
)
SPECS = st.builds(
    spec,
    st.sampled_from(["Always", "OnFailure", "Never"]),
    st.sampled_from([[APP], [PROBED], [APP | ON_42]]),
    st.sampled_from([[], [INIT], [INIT, SIDECAR]]),
)


@given(SPECS, STATUSES, STATUSES, st.booleans())
def test_one_write_is_enough_and_none_stops_a_service_or_passes_a_probe(of, reported, shown, may_raise):
    result = written(of, reported, shown, may_raise)
    assert written(of, reported, result, may_raise) == result
    if of["restartPolicy"] == "Always" and result["phase"] in ("Succeeded", "Failed"):
        assert result == normalize(shown)
    if PROBED in of["containers"] or not may_raise:
        assert is_ready(result) <= is_ready(shown)
