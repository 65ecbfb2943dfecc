"""A pod's own health, which needs no other pod and no rule to judge."""

from enum import IntFlag, auto
from typing import Literal, NamedTuple

from podcourier_schemas.columns import condition, init_and_app_statuses
from podcourier_schemas.kubernetes import Json

_MAX_CAUSE_LENGTH = 400


class Traits(IntFlag):
    """What the assessor must know of a pod beside its health. Stored as a number: add only at the end."""

    FINISHED = auto()
    DELETING = auto()
    HAS_CONTROLLER = auto()
    KEEPS_RUNNING = auto()


class PodHealth(NamedTuple):
    health: Literal["up", "down", "done"] | None = None  # None for a removal.
    cause: str | None = None
    images: tuple[str, ...] = ()
    traits: int = 0


def _describe_exit(terminated: Json) -> str:
    reason = f" ({terminated['reason']})" if terminated.get("reason") else ""
    message = f": {terminated['message']}" if terminated.get("message") else ""
    return f"exited with code {terminated.get('exitCode') or 0}{reason}{message}"


def _container_cause(container: Json) -> str | None:
    state = container.get("state") or {}
    if (terminated := state.get("terminated")) and terminated.get("exitCode"):
        return _describe_exit(terminated)
    if not (waiting := state.get("waiting")):
        return None
    # "Back-off restarting" says less than how the last run ended.
    last = (container.get("lastState") or {}).get("terminated")
    if last and waiting.get("reason") == "CrashLoopBackOff":
        return f"last {_describe_exit(last)}"
    return f"waits: {waiting['message']}" if waiting.get("message") else None


def _cause(status: Json) -> str | None:
    """The first explanation that the status gives: the pod's, a container's or a condition's."""
    containers = ((each.get("name"), _container_cause(each)) for each in init_and_app_statuses(status))
    causes = [
        status.get("message"),
        *(f"container {name} {text}" for name, text in containers if text),
        *((condition(status, kind) or {}).get("message") for kind in ("PodScheduled", "Ready")),
    ]
    return next((str(text)[:_MAX_CAUSE_LENGTH] for text in causes if text), None)


def _traits(status: Json, pod: Json) -> Traits:
    metadata, traits = pod.get("metadata") or {}, Traits(0)
    if status.get("phase") in ("Succeeded", "Failed"):
        traits |= Traits.FINISHED
    if metadata.get("deletionTimestamp"):
        traits |= Traits.DELETING
    if any(owner.get("kind") != "Node" for owner in metadata.get("ownerReferences") or ()):
        traits |= Traits.HAS_CONTROLLER
    if (pod.get("spec") or {}).get("restartPolicy") == "Always":
        traits |= Traits.KEEPS_RUNNING
    return traits


def pod_health(status: Json, pod: Json | None, ready: bool) -> PodHealth:
    """`pod` is a record's trimmed Pod, and `ready` comes from `kubectl_columns`."""
    traits = _traits(status, pod or {})
    images = tuple(each["image"] for each in status.get("containerStatuses") or () if each.get("image"))
    if status.get("phase") == "Succeeded" and Traits.KEEPS_RUNNING not in traits:
        return PodHealth("done", None, images, int(traits))
    return PodHealth("up" if ready else "down", None if ready else _cause(status), images, int(traits))
