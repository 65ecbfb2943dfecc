"""Corrections that apply to every status, whatever its source."""

from podcourier_schemas.columns import state_of
from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.times import EPOCH, parse_time

_RESTARTING = {"reason": "CrashLoopBackOff", "message": "Container restarting in container runtime"}


def _runs_since_the_epoch(container: Json) -> bool:
    running = state_of(container, "running") or {}
    return parse_time(running.get("startedAt") or "") == EPOCH


def correct_epoch_starts(status: Json) -> Json:
    """Some runtimes show a container between restarts as running since the Unix epoch. Show it as waiting."""
    changes: Json = {}
    for key in STATUS_LISTS:
        containers = status.get(key) or ()
        if any(map(_runs_since_the_epoch, containers)):
            waiting = {"state": {"waiting": dict(_RESTARTING)}, "ready": False}
            changes[key] = [each | waiting if _runs_since_the_epoch(each) else each for each in containers]
    if not changes:
        return status
    conditions = status.get("conditions") or []
    if all(condition.get("type") != "Ready" for condition in conditions):
        conditions = [*conditions, {"type": "Ready"}]
    unready = {"status": "False", "reason": "ContainersNotReady"}
    changes["conditions"] = [each | unready if each.get("type") == "Ready" else each for each in conditions]
    return status | changes


def sort_init_containers(status: Json, pod: Json) -> Json:
    """Put them in the spec's order: kubectl's STATUS depends on it, and the diff would not see it change."""
    containers = status.get("initContainerStatuses") or ()
    if len(containers) < 2:
        return status
    inits = (pod.get("spec") or {}).get("initContainers") or ()
    position = {init.get("name"): index for index, init in enumerate(inits)}
    ordered = sorted(containers, key=lambda container: position.get(container.get("name"), len(position)))
    return status | {"initContainerStatuses": ordered}
