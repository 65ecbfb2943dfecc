"""One container's status, from its instances in the runtime."""

from datetime import datetime

from podcourier.edge.pods.runtime.model import RuntimeContainer, State
from podcourier_schemas.columns import state_of
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import EPOCH, format_time, parse_time


def non_empty(**fields: object) -> Json:
    """The fields that have a value, with times in the API's format."""
    return {
        name: format_time(value) if isinstance(value, datetime) else value
        for name, value in fields.items()
        if value not in (None, "", [])
    }


def succeeded(status: Json) -> bool:
    terminated = state_of(status, "terminated")
    return terminated is not None and not terminated.get("exitCode")


def will_restart(container: RuntimeContainer, policy: str | None) -> bool:
    """For a container that has exited. `policy` is None if the pod's spec is unknown."""
    if container.restarting is not None:
        return container.restarting
    if policy is None:  # It was restarted before, so the policy is not Never.
        return container.attempt > 0 and container.exit_code != 0
    return policy == "Always" or (policy == "OnFailure" and container.exit_code != 0)


def _terminated_state(container: RuntimeContainer, before: Json) -> Json:
    terminated = non_empty(
        exitCode=container.exit_code,
        reason=container.reason or ("Error" if container.exit_code else "Completed"),
        message=container.message,
        startedAt=container.started_at,
        finishedAt=container.finished_at,
        containerID=container.id,
    )
    # A container that was running has a new exit, even if its last one was in the same second.
    if state_of(before, "running") is not None and before.get("containerID") == container.id:
        return {"terminated": terminated}
    for key in ("state", "lastState"):  # Only the kubelet has the termination message.
        known = state_of(before, "terminated", key) or {}
        if all(known.get(name) == terminated.get(name) for name in ("containerID", "finishedAt", "exitCode")):
            return {"terminated": terminated | known}
    return {"terminated": terminated}


def _last_state(instances: list[RuntimeContainer], state: Json, before: Json) -> Json:
    """Runtimes soon delete the previous instance. After that, keep the `lastState` that we had."""
    if len(instances) > 1 and instances[1].state is State.EXITED:
        return _terminated_state(instances[1], before)
    ended = state.get("terminated") or {}
    for key in ("state", "lastState"):
        known = state_of(before, "terminated", key)
        if known and any(
            known.get(name) != ended.get(name) for name in ("containerID", "startedAt", "finishedAt")
        ):
            return {"terminated": known}
    return {}


def container_status(instances: list[RuntimeContainer], policy: str | None, before: Json) -> Json:
    """`instances` share one name, newest first. `before` is that container's previous status, if any."""
    newest = instances[0]
    last_state = None
    match newest.state:
        case State.RUNNING:
            state = {"running": non_empty(startedAt=newest.started_at)}
        case State.EXITED if will_restart(newest, policy):
            state, last_state = {"waiting": {"reason": "CrashLoopBackOff"}}, _terminated_state(newest, before)
        case State.EXITED:
            state = _terminated_state(newest, before)
        case State.CREATED:
            state = {"waiting": non_empty(reason="ContainerCreating", message=newest.message)}
        case State.UNKNOWN:
            state = {"waiting": {"reason": "ContainerStatusUnknown"}}
    runs = newest.state is State.RUNNING
    return {
        "name": newest.name,
        "state": state,
        "lastState": last_state or _last_state(instances, state, before),
        "ready": runs
        and not newest.why_unready
        and newest.started_at != EPOCH,  # A start in 1970 means restarting.
        "started": runs,
        "restartCount": newest.attempt,
        "image": newest.image,
        "imageID": newest.image_id,
        "containerID": newest.id,
    }


def _started_at(status: Json) -> datetime | None:
    """When the container's latest run started."""
    ended = state_of(status, "terminated") or state_of(status, "terminated", "lastState")
    return parse_time((state_of(status, "running") or ended or {}).get("startedAt") or "")


def is_earlier_run(instance: RuntimeContainer, before: Json) -> bool:
    """Whether the instance is left over from an earlier run than the one in the status `before`."""
    return (
        instance.state is State.EXITED
        and instance.id != before.get("containerID")
        and instance.attempt < (before.get("restartCount") or 0)
        and (instance.created_at or EPOCH) < (_started_at(before) or EPOCH)
    )


def vanished_container(before: Json) -> RuntimeContainer:
    """A container that was running and is gone from the runtime, with the exit code that a kubelet would give it."""
    return RuntimeContainer(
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


def lifecycle_position(status: Json) -> tuple[int, bool, bool]:
    """A sort key that only grows in a container's life: at each restart, and when an instance is created or ends."""
    instance = status.get("containerID")
    last = state_of(status, "terminated", "lastState") or {}
    awaits_restart = bool(instance) and last.get("containerID") == instance
    has_ended = awaits_restart or state_of(status, "terminated") is not None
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


def is_up_to_date(reported: Json, newest: RuntimeContainer | None) -> bool:
    """Whether the kubelet's status of a container matches its newest instance in the runtime."""
    runs = state_of(reported, "running") is not None
    if newest is None:
        return bool(reported) and not runs
    reported_id = str(reported.get("containerID") or "").rpartition("://")[2]
    return reported_id == newest.id.rpartition("://")[2] and runs == (newest.state is State.RUNNING)
