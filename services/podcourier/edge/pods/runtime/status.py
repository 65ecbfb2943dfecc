"""A pod's status from the runtime's containers, by the kubelet's rules."""

from dataclasses import dataclass, field
from datetime import datetime

from podcourier.edge.pods.runtime.conditions import readiness, timed, verdict
from podcourier.edge.pods.runtime.containers import (
    absent_status,
    agrees,
    container_status,
    detail,
    filled,
    precedes,
    progress,
    succeeded,
    vanished,
)
from podcourier.edge.pods.runtime.model import RuntimePod, State
from podcourier_schemas.columns import condition, init_and_app_statuses
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import EPOCH

_OVER = ("Succeeded", "Failed")
_OF_THE_KUBELET_ALONE = ("hostIP", "hostIPs", "qosClass", "startTime", "ephemeralContainerStatuses")
_CONTAINER_LISTS = ("initContainerStatuses", "containerStatuses")


@dataclass(frozen=True)
class Context:
    """What is known of a pod besides the runtime's word."""

    spec: Json = field(default_factory=dict)
    told: Json = field(default_factory=dict)
    """Its status from the kubelet or the API server, which may lag behind."""
    previous: Json = field(default_factory=dict)
    """The status that the edge last reported."""
    probed: tuple[str, ...] = ()
    ending: bool = False
    """It is being deleted, so nothing restarts."""


def _named(status: Json, name: str) -> Json:
    return next((each for each in init_and_app_statuses(status) if each.get("name") == name), {})


def _less(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def lags(told: Json, previous: Json) -> bool:
    """Whether `told` is from before something that `previous` already shows."""
    return any(
        progress(_named(told, each.get("name") or "")) < progress(each)
        for each in init_and_app_statuses(previous)
    )


def _is_sidecar(init: Json) -> bool:
    return init.get("restartPolicy") == "Always"


def _status_of(
    declared: Json, policy: str | None, if_absent: Json, runtime: RuntimePod, context: Context
) -> Json:
    name = declared.get("name") or ""
    told, previous = _named(context.told, name), _named(context.previous, name)
    instances = runtime.instances(name)
    if told and agrees(told, runtime.find(name)):
        return told
    policy = "Never" if context.ending else policy
    if instances and not precedes(instances[0], previous):
        status = container_status(instances, policy, previous or told)
        if context.told and name in context.probed:
            status["ready"] = False
    elif _runs(previous) and "terminated" not in if_absent:
        status = container_status([vanished(previous)], policy, previous)
    elif _has_run(previous) and not _runs(previous):  # It is over, and has been cleared away.
        status = previous
    else:
        status = absent_status(declared, if_absent, (previous or told).get("restartCount") or 0)
    return _less(told, "containerID") | status


def _runs(container: Json) -> bool:
    return detail(container, "running") is not None


def _has_ended(container: Json) -> bool:
    return detail(container, "terminated") is not None


def _has_run(container: Json) -> bool:
    return (
        _runs(container) or _has_ended(container) or detail(container, "terminated", "lastState") is not None
    )


def _phase(steps: list[Json], sidecars: list[Json], apps: list[Json]) -> str:
    """`steps` are the init containers that run to an end. Whatever will restart is waiting by now."""
    if any(_has_ended(step) and not succeeded(step) for step in steps):
        return "Failed"
    if not all(map(succeeded, steps)) or not all(map(_has_run, apps)):
        return "Pending"
    if any(map(_runs, sidecars)) or not all(map(_has_ended, apps)):
        return "Running"
    return "Succeeded" if all(map(succeeded, apps)) else "Failed"


def _by_the_spec(runtime: RuntimePod, context: Context) -> tuple[Json, list[Json]]:
    spec = context.spec
    policy = spec.get("restartPolicy") or "Always"
    inits = spec.get("initContainers") or []
    unborn = {"waiting": {"reason": "PodInitializing" if inits else "ContainerCreating"}}
    apps = [
        _status_of(app, app.get("restartPolicy") or policy, unborn, runtime, context)
        for app in sorted(spec["containers"], key=lambda app: app.get("name") or "")
    ]
    apps_began = any(map(_has_run, apps))

    def step_status(init: Json) -> Json:
        retries = "Never" if (init.get("restartPolicy") or policy) == "Never" else "OnFailure"
        if_absent = {"terminated": {"exitCode": 0, "reason": "Completed"}} if apps_began else unborn
        status = _status_of(init, retries, if_absent, runtime, context)
        return status | {"ready": succeeded(status)}

    steps = [step_status(init) for init in inits if not _is_sidecar(init)]
    sidecar_policy = "Never" if _phase(steps, [], apps) in _OVER else "Always"
    sidecars = [
        _status_of(init, sidecar_policy, unborn, runtime, context) for init in inits if _is_sidecar(init)
    ]
    phase = _phase(steps, sidecars, apps)

    incomplete = [step["name"] for step in steps if not succeeded(step)]
    incomplete += [sidecar["name"] for sidecar in sidecars if not _runs(sidecar)]
    unready = [str(each["name"]) for each in (*sidecars, *apps) if not each.get("ready")]
    gates = [gate.get("conditionType") or "" for gate in spec.get("readinessGates") or ()]
    closed = [gate for gate in gates if (condition(context.told, gate) or {}).get("status") != "True"]
    message = f"containers with incomplete status: [{' '.join(map(str, incomplete))}]"
    conditions = [
        verdict("Initialized", apps_began or not incomplete, "ContainersNotInitialized", message),
        *readiness(phase, unready, closed),
        verdict("PodScheduled", True),
    ]
    next_step, next_sidecar = iter(steps), iter(sidecars)
    in_order = [next(next_sidecar if _is_sidecar(init) else next_step) for init in inits]
    return filled(phase=phase, initContainerStatuses=in_order, containerStatuses=apps), conditions


def _ran_before_the_rest(app: Json, runtime: RuntimePod) -> bool:
    """As an init container does. Without this, no pod that has one would ever be ready."""
    done, running = runtime.find(app["name"]), runtime.running()
    if done is None:
        return succeeded(app)
    if done.state is not State.EXITED or done.exit_code or not running:
        return False
    return (done.finished_at or EPOCH) <= max(container.created_at or EPOCH for container in running)


def _without_a_spec(runtime: RuntimePod, context: Context) -> tuple[Json, list[Json]]:
    policy = None if runtime.sandbox_ready else "Never"
    names = set(runtime.names())
    if runtime.sandbox_ready is not None:  # A Podman pod may lose a member, but a kubelet's never does.
        earlier = context.previous.get("containerStatuses") or ()
        names.update(app["name"] for app in earlier if app.get("name") and _has_run(app))
    apps = [_status_of({"name": name}, policy, {}, runtime, context) for name in sorted(names)]
    if not any(map(_has_run, apps)):
        phase = "Pending"
    elif runtime.sandbox_ready or runtime.running():
        phase = "Running"
    elif any((detail(app, "terminated") or {}).get("reason") == "Unknown" for app in apps):
        phase = "Unknown"  # After a reboot. Only the restart policy would tell whether it is over.
    else:
        phase = _phase([], [], apps)
    unready = [app["name"] for app in apps if not app.get("ready") and not _ran_before_the_rest(app, runtime)]
    return filled(phase=phase, containerStatuses=apps), readiness(phase, unready, [])


def _kubelet_is_up_to_date(runtime: RuntimePod, context: Context) -> bool:
    told = context.told
    if told.get("phase") in _OVER and not runtime.running():
        return True
    debuggers = {container.get("name") for container in told.get("ephemeralContainerStatuses") or ()}
    names = {*runtime.names(), *(container.get("name") for container in told.get("containerStatuses") or ())}
    return bool(told) and all(agrees(_named(told, name), runtime.find(name)) for name in names - debuggers)


def pod_status(runtime: RuntimePod, context: Context, now: datetime) -> Json:
    """The kubelet knows more than the runtime, so its status stands for as long as the two agree."""
    if _kubelet_is_up_to_date(runtime, context):
        return context.told
    derive = _by_the_spec if context.spec.get("containers") else _without_a_spec
    derived, conditions = derive(runtime, context)

    status = filled(startTime=runtime.created_at)
    kept: tuple[str, ...] = _OF_THE_KUBELET_ALONE
    if runtime.sandbox_ready is not None:
        conditions.insert(0, verdict("PodReadyToStartContainers", runtime.sandbox_ready))
        kept += ("podIP", "podIPs")  # A stopped sandbox has no address, yet the kubelet still shows it.
    status |= {key: context.previous[key] for key in kept if key in context.previous}
    status |= _less(context.told, *_CONTAINER_LISTS)
    if runtime.ips:
        status |= {"podIP": runtime.ips[0], "podIPs": [{"ip": ip} for ip in runtime.ips]}
    status |= derived
    conditions = [
        _less(condition(context.told, each["type"]) or {}, "reason", "message", "lastTransitionTime") | each
        for each in conditions
    ]
    ours = {each["type"] for each in conditions}
    others = [each for each in context.told.get("conditions") or () if each.get("type") not in ours]
    return status | {"conditions": timed(conditions, status, context.previous, now) + others}
