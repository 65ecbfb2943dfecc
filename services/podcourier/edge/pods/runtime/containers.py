"""One container's status, from its instances in the runtime."""

from datetime import datetime

from podcourier.edge.pods.runtime.model import Container, State
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import EPOCH, format_time, parse_time


def filled(**fields: object) -> Json:
    """The fields that have a value, with times as the API writes them."""
    return {
        name: format_time(value) if isinstance(value, datetime) else value
        for name, value in fields.items()
        if value not in (None, "", [])
    }


def detail(status: Json, state: str, key: str = "state") -> Json | None:
    found: Json | None = (status.get(key) or {}).get(state)
    return found


def succeeded(status: Json) -> bool:
    terminated = detail(status, "terminated")
    return terminated is not None and not terminated.get("exitCode")


def will_restart(container: Container, policy: str | None) -> bool:
    """For one that has exited. `policy` is None where no spec is at hand."""
    if container.restarting is not None:
        return container.restarting
    if policy is None:  # It was restarted before, so the policy is not Never.
        return container.attempt > 0 and container.exit_code != 0
    return policy == "Always" or (policy == "OnFailure" and container.exit_code != 0)


def _ending(container: Container, before: Json) -> Json:
    ending = filled(
        exitCode=container.exit_code,
        reason=container.reason or ("Error" if container.exit_code else "Completed"),
        message=container.message,
        startedAt=container.started_at,
        finishedAt=container.finished_at,
        containerID=container.id,
    )
    for key in ("state", "lastState"):  # Only the kubelet has the termination message.
        told = detail(before, "terminated", key) or {}
        if all(told.get(field) == ending.get(field) for field in ("containerID", "finishedAt", "exitCode")):
            return {"terminated": ending | told}
    return {"terminated": ending}


def _last_state(instances: list[Container], state: Json, before: Json) -> Json:
    """Runtimes soon forget the run before this one, so what was last said of it stands."""
    if len(instances) > 1 and instances[1].state is State.EXITED:
        return _ending(instances[1], before)
    ended = state.get("terminated") or {}
    for key in ("state", "lastState"):
        told = detail(before, "terminated", key)
        if told and any(told.get(field) != ended.get(field) for field in ("containerID", "finishedAt")):
            return {"terminated": told}
    return {}


def container_status(instances: list[Container], policy: str | None, before: Json) -> Json:
    """`instances` are of one name, newest first. `before` is the status that the name last had, if any."""
    newest = instances[0]
    last_state = None
    match newest.state:
        case State.RUNNING:
            state = {"running": filled(startedAt=newest.started_at)}
        case State.EXITED if will_restart(newest, policy):
            state, last_state = {"waiting": {"reason": "CrashLoopBackOff"}}, _ending(newest, before)
        case State.EXITED:
            state = _ending(newest, before)
        case State.CREATED:
            state = {"waiting": {"reason": "ContainerCreating"}}
        case State.UNKNOWN:
            state = {"waiting": {"reason": "ContainerStatusUnknown"}}
    runs = newest.state is State.RUNNING
    return {
        "name": newest.name,
        "state": state,
        "lastState": last_state or _last_state(instances, state, before),
        "ready": runs and newest.healthy and newest.started_at != EPOCH,  # See `with_restarts_shown`.
        "started": runs,
        "restartCount": newest.attempt,
        "image": newest.image,
        "imageID": newest.image_id,
        "containerID": newest.id,
    }


def _started_at(status: Json) -> datetime | None:
    """Of its latest run."""
    run = (
        detail(status, "running") or detail(status, "terminated") or detail(status, "terminated", "lastState")
    )
    return parse_time((run or {}).get("startedAt") or "")


def precedes(instance: Container, before: Json) -> bool:
    """Whether it is left over from an earlier run than the one that `before` tells of."""
    return (
        instance.state is State.EXITED
        and instance.id != before.get("containerID")
        and instance.attempt < (before.get("restartCount") or 0)
        and (instance.created_at or EPOCH) < (_started_at(before) or EPOCH)
    )


def vanished(before: Json) -> Container:
    """One that was running and that the runtime no longer has, with the ending that the kubelet gives it."""
    return Container(
        id=before.get("containerID") or "",
        name=before["name"],
        state=State.EXITED,
        attempt=before.get("restartCount") or 0,
        image=before.get("image") or "",
        image_id=before.get("imageID") or "",
        started_at=_started_at(before),
        exit_code=137,
        reason="ContainerStatusUnknown",
        message="The container was running, and the runtime no longer has it",
    )


def progress(status: Json) -> tuple[int, bool, bool]:
    """It only rises in a container's life: with each restart, and as that instance is made and ends."""
    instance = status.get("containerID")
    last = detail(status, "terminated", "lastState") or {}
    has_ended = detail(status, "terminated") is not None or bool(
        instance and last.get("containerID") == instance
    )
    return status.get("restartCount") or 0, bool(instance), has_ended


def absent_status(declared: Json, state: Json, restarts: int) -> Json:
    """For a container of the spec that the runtime does not have."""
    return {
        "name": declared.get("name"),
        "state": state,
        "lastState": {},
        "ready": False,
        "started": False,
        "restartCount": restarts,
        "image": declared.get("image", ""),
        "imageID": "",
    }


def agrees(told: Json, newest: Container | None) -> bool:
    """Whether the kubelet's status of a container is up to date with the runtime."""
    runs = detail(told, "running") is not None
    if newest is None:
        return bool(told) and not runs
    told_id = str(told.get("containerID") or "").rpartition("://")[2]
    return told_id == newest.id.rpartition("://")[2] and runs == (newest.state is State.RUNNING)
