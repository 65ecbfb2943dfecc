"""A pod's conditions, and the times at which they last changed."""

from datetime import datetime

from podcourier.edge.pods.runtime.containers import non_empty
from podcourier.edge.pods.runtime.model import RuntimePod
from podcourier_schemas.columns import condition, init_and_app_statuses
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import EPOCH, parse_time

_TERMINAL_REASONS = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}
_SET_AT_THE_START = ("PodScheduled", "PodReadyToStartContainers", "Initialized")


def make_condition(kind: str, is_true: bool, reason: str = "", message: str = "") -> Json:
    if is_true:
        return {"type": kind, "status": "True"}
    return non_empty(type=kind, status="False", reason=reason, message=message)


def ready_conditions(
    phase: str, unready: list[str], unmet_gates: list[str], runtime: RuntimePod
) -> list[Json]:
    """The conditions Ready and ContainersReady."""
    if phase != "Running" or unready:
        message = f"containers with unready status: [{' '.join(unready)}]" if unready else ""
        message += "".join(
            f"; container {each.name} {each.why_unready}" for each in runtime.running() if each.why_unready
        )
        why = (_TERMINAL_REASONS[phase],) if phase in _TERMINAL_REASONS else ("ContainersNotReady", message)
        return [make_condition("Ready", False, *why), make_condition("ContainersReady", False, *why)]
    message = f"readiness gates that are not True: [{' '.join(unmet_gates)}]"
    return [
        make_condition("Ready", not unmet_gates, "ReadinessGatesNotReady", message),
        make_condition("ContainersReady", True),
    ]


def _latest_event(status: Json) -> datetime:
    """The last start or end of a container, else the pod's own start."""
    times = [
        state.get(field)
        for container in init_and_app_statuses(status)
        for states in (container.get("state"), container.get("lastState"))
        for state in (states or {}).values()
        if isinstance(state, dict)
        for field in ("startedAt", "finishedAt")
    ]
    return max(parse_time(str(time)) or EPOCH for time in (status.get("startTime"), *times))


def with_transition_times(conditions: list[Json], status: Json, previous: Json, now: datetime) -> list[Json]:
    """A condition keeps its time until its status changes. A change gets the runtime's time, or else `now`."""
    event = _latest_event(status)
    changed_at = event if event > _latest_event(previous) else now

    def since(new: Json) -> object:
        old = condition(previous, new["type"])
        if old is not None:
            return old.get("lastTransitionTime") if old.get("status") == new["status"] else changed_at
        return (new["type"] in _SET_AT_THE_START and status.get("startTime")) or changed_at

    return [new | non_empty(lastTransitionTime=since(new)) for new in conditions]
