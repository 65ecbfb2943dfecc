"""The status that may be written to a real pod: a site's report, cut down to what the pod's spec makes certain.

Kubernetes acts on a real pod's status. A kubelet never restarts a pod that the API server shows as finished,
and Services route to one that it shows as Ready. A site that reads a container runtime knows neither the
restart policy nor a probe's result, so its phase and its readiness are only claims.

    to write             the spec and the containers must show that
    Succeeded, Failed    nothing runs, and no policy or rule restarts what has exited
    a container ready    it runs and has no probe, or the kubelet found this same run ready
    Ready                init containers are done, sidecars and containers are ready, and readiness gates are True.
                         If a container has a probe, Ready is kept but never raised

A finished pod is never written to. Conditions that a kubelet does not own stay as the API server has them.
"""

from collections.abc import Iterator
from typing import NamedTuple

from podcourier.cloud.forward.plan.status import normalize
from podcourier_schemas.columns import condition, is_true, state_of
from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.restart_policy import is_restarted, is_sidecar, matches_restart_rule

_EMPTY: Json = {}
_FINISHED = ("Succeeded", "Failed")
_GUESSED = "ContainerStatusUnknown"  # The reason of an exit that nobody saw.
_SPEC_KEYS = ("name", "restartPolicy", "restartPolicyRules")
_KUBELET_ONLY = ("allocatedResources", "resources", "user", "stopSignal")
_UNREADY_REASONS = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}


def spec_summary(spec: Json) -> Json:
    """The parts of a real pod's spec that `certain_status` reads."""

    def summary(container: Json) -> Json:
        # A kubelet does not count a container as started until its postStart hook has returned.
        hooks = container.get("lifecycle") or _EMPTY
        checks_start = container.get("startupProbe") or hooks.get("postStart")
        kept = {key: container[key] for key in _SPEC_KEYS if key in container}
        is_probed = checks_start or container.get("readinessProbe")
        return kept | {"checks_start": bool(checks_start), "is_probed": bool(is_probed)}

    lists = ("initContainers", "containers", "ephemeralContainers")
    return {
        "restartPolicy": spec.get("restartPolicy") or "Always",
        "gates": [gate.get("conditionType") for gate in spec.get("readinessGates") or ()],
        **{key: list(map(summary, spec.get(key) or ())) for key in lists},
    }


def _exit_code(status: Json) -> int | None:
    terminated = state_of(status, "terminated")
    return None if terminated is None else terminated.get("exitCode", 0)


def _run_of(status: Json) -> tuple[object, ...]:
    instance = status.get("containerID", "").rpartition("://")[2]
    return instance, status.get("restartCount"), state_of(status, "running")


def _by_name(status: Json) -> dict[str, Json]:
    """A site with no spec lists init containers among the others."""
    return {each.get("name"): each for key in STATUS_LISTS for each in status[key] or ()}


def has_running_container(status: Json) -> bool:
    return any(state_of(each, "running") is not None for each in _by_name(status).values())


class _Container(NamedTuple):
    spec: Json
    status: Json  # Empty if neither the site nor the API server has one.
    is_init: bool

    @property
    def is_step(self) -> bool:
        """An init container that must finish before the next container starts."""
        return self.is_init and not is_sidecar(self.spec)

    @property
    def runs(self) -> bool:
        return state_of(self.status, "running") is not None

    @property
    def has_run(self) -> bool:
        return (
            self.runs
            or _exit_code(self.status) is not None
            or "terminated" in self.status.get("lastState", ())
        )

    def last_exit_code(self, pod_policy: str) -> int | None:
        """None unless it has exited and will not run again."""
        code = _exit_code(self.status)
        return None if code is None or is_restarted(self.spec, pod_policy, code, self.is_init) else code


def _certain_container(
    shown: _Container, reported: Json | None, pod_policy: str, may_raise: bool
) -> _Container:
    """`shown` has the API server's status."""
    spec, before = shown.spec, shown.status
    if pod_policy != "Always" and shown.last_exit_code(pod_policy) is not None:
        return shown  # The API server lets nobody take such an exit back.
    if reported is None:
        return shown if shown.is_step or not before else shown._replace(status=before | {"ready": False})
    status = reported | {key: before[key] for key in _KUBELET_ONLY if key in before}
    if (state_of(status, "terminated") or _EMPTY).get("reason") == _GUESSED:
        status["state"] = {"waiting": {"reason": _GUESSED}}
    runs = state_of(status, "running") is not None
    proven = before if _run_of(before) == _run_of(status) else _EMPTY
    if spec["checks_start"]:
        status["started"] = runs and proven.get("started", False)
    is_certain = proven.get("ready", False) or (may_raise and not spec["is_probed"])
    status["ready"] = (
        _exit_code(status) == 0 if shown.is_step else runs and status.get("ready") and is_certain
    )
    return shown._replace(status=status)


def _final_phase(inits: list[_Container], apps: list[_Container], pod_policy: str) -> str | None:
    """The phase in which the pod has ended for good, if it has."""
    for each in (*inits, *apps):
        code = _exit_code(each.status)
        if each.runs or (code is not None and matches_restart_rule(each.spec, code)):
            return None
    if any(each.is_step and each.last_exit_code(pod_policy) for each in inits):
        return "Failed"
    codes = [each.last_exit_code(pod_policy) for each in apps]
    return None if None in codes else "Failed" if any(codes) else "Succeeded"


def _conditions(reported: Json, shown: Json, denials: dict[str, str | None], now: str) -> list[Json]:
    """`denials` has the conditions to write, each with the reason why it may not be True, or None."""
    conditions = {each.get("type"): each for each in shown["conditions"] or ()}
    for kind, denial in denials.items():
        before = conditions.get(kind, _EMPTY)
        if not (new := condition(reported, kind) or before):
            continue
        claims_an_end = new.get("reason") in _UNREADY_REASONS.values() and new.get("reason") != denial
        if denial and (new.get("status") == "True" or claims_an_end):
            is_denied = before.get("status") == "False" and denial not in _UNREADY_REASONS.values()
            new = before if is_denied else {"type": kind, "status": "False", "reason": denial}
        since = before.get("lastTransitionTime") if before.get("status") == new.get("status") else now
        conditions[kind] = new | {"lastTransitionTime": since}
    return list(conditions.values())


def _keys_from_site(reported: Json, shown: Json, phase: str) -> Iterator[str]:
    """The fields that are written as the site has them. `phase` is the one that is written."""
    if phase == reported["phase"]:
        yield from ("reason", "message")
    if reported["podIP"]:  # A runtime has none for a pod on the host's network.
        yield from ("podIP", "podIPs")
    if not shown["hostIP"]:
        yield from ("hostIP", "hostIPs")
    if not shown["startTime"]:  # activeDeadlineSeconds counts from it.
        yield "startTime"


def certain_status(reported: Json, spec: Json, shown: Json, may_raise: bool, now: str) -> Json:
    """`reported` is the site's status and `shown` the API server's, both normalized, as the result is.

    Without `may_raise`, nothing becomes ready that the API server does not show as ready.
    """
    if shown["phase"] in _FINISHED:
        return shown
    policy, at_site, in_cluster = spec["restartPolicy"], _by_name(reported), _by_name(shown)

    def containers(key: str) -> list[_Container]:
        known = (_Container(c, in_cluster.get(c["name"], _EMPTY), key == "initContainers") for c in spec[key])
        return [_certain_container(c, at_site.get(c.spec["name"]), policy, may_raise) for c in known]

    inits, apps = containers("initContainers"), sorted(containers("containers"), key=lambda c: c.spec["name"])
    serving = [each for each in (*inits, *apps) if not each.is_step]
    steps_are_done = all(_exit_code(each.status) == 0 for each in inits if each.is_step)
    has_started = shown["phase"] == "Running" or (steps_are_done and all(each.has_run for each in apps))
    phase = "Running" if has_started else "Pending"
    if reported["phase"] in _FINISHED:
        phase = _final_phase(inits, apps, policy) or phase

    is_initialized = is_true(shown, "Initialized") or (steps_are_done and any(each.has_run for each in apps))
    all_are_ready = steps_are_done and all(each.status.get("ready") for each in serving)
    unready = None if all_are_ready else _UNREADY_REASONS.get(phase, "ContainersNotReady")
    unmet = None if all(is_true(shown, gate) for gate in spec["gates"]) else "ReadinessGatesNotReady"
    is_probed = any(each.spec["is_probed"] for each in serving)
    unproven = "ReadinessUnknown" if is_probed or not may_raise else None
    denials = {
        "PodReadyToStartContainers": None,
        "Initialized": None if is_initialized else "ContainersNotInitialized",
        "Ready": unready or unmet or (None if is_true(shown, "Ready") else unproven),
        "ContainersReady": unready or (None if is_true(shown, "ContainersReady") else unproven),
    }

    lists = zip(STATUS_LISTS, (inits, apps, containers("ephemeralContainers")), strict=True)
    status = shown | {key: [each.status for each in listed if each.status] for key, listed in lists}
    status |= {"phase": phase, "conditions": _conditions(reported, shown, denials, now)}
    return normalize(status | {key: reported[key] for key in _keys_from_site(reported, shown, phase)})
