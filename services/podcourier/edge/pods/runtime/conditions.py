"""A pod's conditions, and the times at which they last changed."""

from datetime import datetime

from podcourier.edge.pods.runtime.containers import filled
from podcourier_schemas.columns import condition, init_and_app_statuses
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import EPOCH, parse_time

_OVER = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}
_SET_AT_THE_START = ("PodScheduled", "PodReadyToStartContainers", "Initialized")


def verdict(kind: str, holds: bool, reason: str = "", message: str = "") -> Json:
    if holds:
        return {"type": kind, "status": "True"}
    return filled(type=kind, status="False", reason=reason, message=message)


def readiness(phase: str, unready: list[str], closed_gates: list[str]) -> list[Json]:
    """ContainersReady and Ready."""
    if phase != "Running" or unready:
        message = f"containers with unready status: [{' '.join(unready)}]" if unready else ""
        why = (_OVER[phase],) if phase in _OVER else ("ContainersNotReady", message)
        return [verdict("Ready", False, *why), verdict("ContainersReady", False, *why)]
    message = f"readiness gates that are not True: [{' '.join(closed_gates)}]"
    return [
        verdict("Ready", not closed_gates, "ReadinessGatesNotReady", message),
        verdict("ContainersReady", True),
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


def timed(conditions: list[Json], status: Json, previous: Json, now: datetime) -> list[Json]:
    """A condition keeps its time until it flips. A flip is dated by the runtime's event, if there is one."""
    event = _latest_event(status)
    flipped_at = event if event > _latest_event(previous) else now

    def since(new: Json) -> object:
        old = condition(previous, new["type"])
        if old is not None:
            return old.get("lastTransitionTime") if old.get("status") == new["status"] else flipped_at
        return (new["type"] in _SET_AT_THE_START and status.get("startTime")) or flipped_at

    return [new | filled(lastTransitionTime=since(new)) for new in conditions]
