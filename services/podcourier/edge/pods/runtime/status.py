"""Derives a pod's status from the runtime's containers, by the kubelet's rules."""

from dataclasses import dataclass, field
from datetime import datetime

from podcourier.edge.pods.runtime.conditions import make_condition, ready_conditions, with_transition_times
from podcourier.edge.pods.runtime.containers import (
    absent_status,
    container_status,
    is_earlier_run,
    is_up_to_date,
    lifecycle_position,
    non_empty,
    succeeded,
    vanished_container,
)
from podcourier.edge.pods.runtime.model import RuntimePod, State
from podcourier_schemas.columns import condition, init_and_app_statuses, is_true, state_of
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.restart_policy import is_sidecar, matches_restart_rule
from podcourier_schemas.times import EPOCH

_TERMINAL_PHASES = ("Succeeded", "Failed")
_KUBELET_ONLY_FIELDS = ("hostIP", "hostIPs", "qosClass", "startTime", "ephemeralContainerStatuses")
# A derived condition does not copy these. `is_from_cri` knows it by its lack of `lastProbeTime`.
_NOT_COPIED = ("reason", "message", "lastTransitionTime", "lastProbeTime")
_CONTAINER_LISTS = ("initContainerStatuses", "containerStatuses")


@dataclass(frozen=True)
class StatusInputs:
    """What is known of a pod besides its containers in the runtime."""

    spec: Json = field(default_factory=dict)
    reported: Json = field(default_factory=dict)
    """Its status from the kubelet or the API server, which may lag behind."""
    previous: Json = field(default_factory=dict)
    """The status in the pod's previous record."""
    probed: tuple[str, ...] = ()
    terminating: bool = False
    """The pod is being deleted, so nothing restarts."""


def _by_name(status: Json, name: str) -> Json:
    return next((each for each in init_and_app_statuses(status) if each.get("name") == name), {})


def _without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def lags_behind(reported: Json, previous: Json) -> bool:
    """Whether `reported` is older than `previous` for some container."""
    return any(
        lifecycle_position(_by_name(reported, each.get("name") or "")) < lifecycle_position(each)
        for each in init_and_app_statuses(previous)
    )


def _status_of(
    declared: Json, policy: str | None, if_absent: Json, runtime: RuntimePod, inputs: StatusInputs
) -> Json:
    name = declared.get("name") or ""
    reported, previous = _by_name(inputs.reported, name), _by_name(inputs.previous, name)
    instances = runtime.instances(name)
    if reported and is_up_to_date(reported, runtime.find(name)):
        return reported
    if inputs.terminating:
        policy = "Never"
    elif instances and matches_restart_rule(declared, instances[0].exit_code):
        policy = "Always"
    if instances and not is_earlier_run(instances[0], previous):
        status = container_status(instances, policy, previous or reported)
        if inputs.reported and name in inputs.probed:
            status["ready"] = False
    elif _is_running(previous) and "terminated" not in if_absent:
        status = container_status([vanished_container(previous)], policy, previous)
    elif _has_run(previous) and not _is_running(previous):  # It ended, and the runtime has deleted it.
        status = previous
    else:
        status = absent_status(declared, if_absent, (previous or reported).get("restartCount") or 0)
    return _without(reported, "containerID") | status


def _is_running(container: Json) -> bool:
    return state_of(container, "running") is not None


def _has_ended(container: Json) -> bool:
    return state_of(container, "terminated") is not None


def _has_run(container: Json) -> bool:
    ran_before = state_of(container, "terminated", "lastState") is not None
    return ran_before or _is_running(container) or _has_ended(container)


def _phase(steps: list[Json], sidecars: list[Json], apps: list[Json]) -> str:
    """`steps` are the init containers other than sidecars. A container that will restart is waiting, not ended."""
    if any(_has_ended(step) and not succeeded(step) for step in steps):
        return "Failed"
    if not all(map(succeeded, steps)) or not all(map(_has_run, apps)):
        return "Pending"
    if any(map(_is_running, sidecars)) or not all(map(_has_ended, apps)):
        return "Running"
    return "Succeeded" if all(map(succeeded, apps)) else "Failed"


def _derive_with_spec(runtime: RuntimePod, inputs: StatusInputs) -> tuple[Json, list[Json]]:
    spec = inputs.spec
    policy = spec.get("restartPolicy") or "Always"
    inits = spec.get("initContainers") or []
    not_created = {"waiting": {"reason": "PodInitializing" if inits else "ContainerCreating"}}
    apps = [
        _status_of(app, app.get("restartPolicy") or policy, not_created, runtime, inputs)
        for app in sorted(spec["containers"], key=lambda app: app.get("name") or "")
    ]
    apps_started = any(map(_has_run, apps))

    def step_status(init: Json) -> Json:
        retries = "Never" if (init.get("restartPolicy") or policy) == "Never" else "OnFailure"
        if_absent = {"terminated": {"exitCode": 0, "reason": "Completed"}} if apps_started else not_created
        status = _status_of(init, retries, if_absent, runtime, inputs)
        return status | {"ready": succeeded(status)}

    steps = [step_status(init) for init in inits if not is_sidecar(init)]
    sidecar_policy = "Never" if _phase(steps, [], apps) in _TERMINAL_PHASES else "Always"
    sidecars = [
        _status_of(init, sidecar_policy, not_created, runtime, inputs) for init in inits if is_sidecar(init)
    ]
    phase = _phase(steps, sidecars, apps)

    incomplete = [step["name"] for step in steps if not succeeded(step)]
    incomplete += [sidecar["name"] for sidecar in sidecars if not _is_running(sidecar)]
    unready = [str(each["name"]) for each in (*sidecars, *apps) if not each.get("ready")]
    gates = [gate.get("conditionType") or "" for gate in spec.get("readinessGates") or ()]
    unmet = [gate for gate in gates if not is_true(inputs.reported, gate)]
    message = f"containers with incomplete status: [{' '.join(map(str, incomplete))}]"
    conditions = [
        make_condition("Initialized", apps_started or not incomplete, "ContainersNotInitialized", message),
        *ready_conditions(phase, unready, unmet, runtime),
        make_condition("PodScheduled", True),
    ]
    next_step, next_sidecar = iter(steps), iter(sidecars)
    in_order = [next(next_sidecar if is_sidecar(init) else next_step) for init in inits]
    return non_empty(phase=phase, initContainerStatuses=in_order, containerStatuses=apps), conditions


def _looks_like_init(app: Json, runtime: RuntimePod) -> bool:
    """With no spec, a container that succeeded before a running one was created is taken for an init one."""
    done, running = runtime.find(app["name"]), runtime.running()
    if done is None:
        return succeeded(app)
    if done.state is not State.EXITED or done.exit_code or not running:
        return False
    return (done.finished_at or EPOCH) <= max(container.created_at or EPOCH for container in running)


def _derive_without_spec(runtime: RuntimePod, inputs: StatusInputs) -> tuple[Json, list[Json]]:
    policy = None if runtime.sandbox_ready else "Never"
    names = set(runtime.names())
    if runtime.sandbox_ready is not None:  # A Podman pod may lose a container, but a kubelet's never does.
        earlier = inputs.previous.get("containerStatuses") or ()
        names.update(app["name"] for app in earlier if app.get("name") and _has_run(app))
    apps = [_status_of({"name": name}, policy, {}, runtime, inputs) for name in sorted(names)]
    if not any(map(_has_run, apps)):
        phase = "Pending"
    elif runtime.sandbox_ready or runtime.running():
        phase = "Running"
    elif any((state_of(app, "terminated") or {}).get("reason") == "Unknown" for app in apps):
        phase = "Unknown"  # The machine rebooted. Without the restart policy we cannot tell if it is done.
    else:
        phase = _phase([], [], apps)
    unready = [app["name"] for app in apps if not app.get("ready") and not _looks_like_init(app, runtime)]
    return non_empty(phase=phase, containerStatuses=apps), ready_conditions(phase, unready, [], runtime)


def _kubelet_is_up_to_date(runtime: RuntimePod, inputs: StatusInputs) -> bool:
    reported = inputs.reported
    if reported.get("phase") in _TERMINAL_PHASES and not runtime.running():
        return True
    ephemeral = {container.get("name") for container in reported.get("ephemeralContainerStatuses") or ()}
    names = {*runtime.names(), *(each.get("name") for each in reported.get("containerStatuses") or ())}
    agreements = (is_up_to_date(_by_name(reported, name), runtime.find(name)) for name in names - ephemeral)
    return bool(reported) and all(agreements)


def pod_status(runtime: RuntimePod, inputs: StatusInputs, now: datetime) -> Json:
    """The kubelet knows more than the runtime, so its status is used for as long as the two agree."""
    if _kubelet_is_up_to_date(runtime, inputs):
        return inputs.reported
    derive = _derive_with_spec if inputs.spec.get("containers") else _derive_without_spec
    derived, conditions = derive(runtime, inputs)

    status = non_empty(startTime=runtime.created_at)
    kept: tuple[str, ...] = _KUBELET_ONLY_FIELDS
    if runtime.sandbox_ready is not None:
        conditions.insert(0, make_condition("PodReadyToStartContainers", runtime.sandbox_ready))
        kept += ("podIP", "podIPs")  # A stopped sandbox has no address, yet the kubelet still shows it.
    status |= {key: inputs.previous[key] for key in kept if key in inputs.previous}
    status |= _without(inputs.reported, *_CONTAINER_LISTS)
    if runtime.ips:
        status |= {"podIP": runtime.ips[0], "podIPs": [{"ip": ip} for ip in runtime.ips]}
    status |= derived
    conditions = [
        _without(condition(inputs.reported, each["type"]) or {}, *_NOT_COPIED) | each for each in conditions
    ]
    kinds = {each["type"] for each in conditions}
    others = [each for each in inputs.reported.get("conditions") or () if each.get("type") not in kinds]
    return status | {"conditions": with_transition_times(conditions, status, inputs.previous, now) + others}
