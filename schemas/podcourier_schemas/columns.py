"""What `kubectl get pods` prints for a pod, by the rules of Kubernetes 1.34."""

from typing import NamedTuple

from podcourier_schemas.kubernetes import Json

_EMPTY: Json = {}


class Columns(NamedTuple):
    status: str
    ready: bool
    ready_containers: int
    total_containers: int
    restarts: int

    @property
    def ready_of_total(self) -> str:
        return f"{self.ready_containers}/{self.total_containers}"


def init_and_app_statuses(status: Json) -> list[Json]:
    return [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]


def state_of(container: Json, state: str, key: str = "state") -> Json | None:
    found: Json | None = (container.get(key) or _EMPTY).get(state)
    return found


def condition(status: Json, kind: str) -> Json | None:
    for candidate in status.get("conditions") or ():
        if candidate.get("type") == kind:
            found: Json = candidate
            return found
    return None


def is_true(status: Json, kind: str) -> bool:
    return (condition(status, kind) or _EMPTY).get("status") == "True"


def _exit_reason(terminated: Json) -> str:
    if reason := terminated.get("reason"):
        return str(reason)
    if signal := terminated.get("signal"):
        return f"Signal:{signal}"
    return f"ExitCode:{terminated.get('exitCode') or 0}"


def _init_progress(statuses: list[Json], sidecars: set[str], total: int) -> tuple[str | None, int, int, int]:
    """Return STATUS (None once initialized), the ready sidecars, all restarts, and the sidecars' restarts."""
    ready = restarts = sidecar_restarts = 0
    reason = None
    for index, container in enumerate(statuses):
        is_sidecar = container.get("name") in sidecars
        count = container.get("restartCount") or 0
        restarts += count
        sidecar_restarts += count if is_sidecar else 0
        state = container.get("state") or _EMPTY
        terminated = state.get("terminated")
        if terminated is not None and not terminated.get("exitCode"):
            continue
        if is_sidecar and container.get("started"):
            ready += bool(container.get("ready"))
            continue
        waiting_reason = (state.get("waiting") or _EMPTY).get("reason")
        if terminated is not None:
            reason = f"Init:{_exit_reason(terminated)}"
        elif waiting_reason and waiting_reason != "PodInitializing":
            reason = f"Init:{waiting_reason}"
        else:
            reason = f"Init:{index}/{total}"
        break
    return reason, ready, restarts, sidecar_restarts


def _app_progress(status: Json, reason: str) -> tuple[str, int, int]:
    """Return STATUS, which an app container may override, the ready app containers, and their restarts."""
    ready = restarts = 0
    for container in reversed(status.get("containerStatuses") or ()):
        restarts += container.get("restartCount") or 0
        state = container.get("state") or _EMPTY
        if waiting_reason := (state.get("waiting") or _EMPTY).get("reason"):
            reason = waiting_reason
        elif (terminated := state.get("terminated")) is not None:
            reason = _exit_reason(terminated)
        elif container.get("ready") and state.get("running") is not None:
            ready += 1
    if reason == "Completed" and ready:
        reason = "Running" if is_true(status, "Ready") else "NotReady"
    return reason, ready, restarts


def kubectl_columns(status: Json, pod: Json | None) -> Columns:
    """`pod` is a record's trimmed Pod. If it lists no containers, those in the status are counted."""
    pod = pod or _EMPTY
    spec = pod.get("spec") or _EMPTY
    phase = status.get("phase")
    reason = status.get("reason") or phase or "Unknown"
    if (condition(status, "PodScheduled") or _EMPTY).get("reason") == "SchedulingGated":
        reason = "SchedulingGated"

    inits = spec.get("initContainers") or ()
    sidecars = {init.get("name") for init in inits if init.get("restartPolicy") == "Always"}
    total = len(spec.get("containers") or status.get("containerStatuses") or ()) + len(sidecars)
    init_reason, ready, restarts, sidecar_restarts = None, 0, 0, 0
    if init_statuses := status.get("initContainerStatuses"):
        progress = _init_progress(init_statuses, sidecars, len(inits or init_statuses))
        init_reason, ready, restarts, sidecar_restarts = progress
    reason = init_reason or reason
    if init_reason is None or is_true(status, "Initialized"):
        reason, ready_apps, app_restarts = _app_progress(status, reason)
        ready, restarts = ready + ready_apps, sidecar_restarts + app_restarts

    if (pod.get("metadata") or _EMPTY).get("deletionTimestamp"):
        if status.get("reason") == "NodeLost":
            reason = "Unknown"
        elif phase not in ("Succeeded", "Failed"):
            reason = "Terminating"
    ready_condition = condition(status, "Ready")
    is_ready = ready_condition.get("status") == "True" if ready_condition else 0 < total == ready
    return Columns(reason, is_ready, ready, total, restarts)
