"""A pod's own health, which needs no other pod and no rule to judge. The first row that fits counts.

| health  | when                                                                     |
|---------|--------------------------------------------------------------------------|
| unknown | the edge cannot read this one pod                                        |
| done    | it is a finished one-off, or it succeeded and need not keep running      |
| down    | it is not ready, it has finished, or nobody knows what became of it      |
| up      | otherwise                                                                |
"""

from typing import Literal, NamedTuple

from podcourier_schemas.columns import condition, init_and_app_statuses
from podcourier_schemas.health.cause import cause, one_line
from podcourier_schemas.health.crashes import ended_in_a_crash
from podcourier_schemas.health.exits import (
    OOM_KILLED,
    SIGNAL_CODES,
    STOPPED_ON_REQUEST,
    ended_unrecorded,
    exit_code,
    exit_in,
)
from podcourier_schemas.health.images import running_images
from podcourier_schemas.health.traits import FINISHED, Traits, traits_of
from podcourier_schemas.kubernetes import Json

UNREADABLE = "Unreadable"
"""The Ready condition's reason while the runtime gives no answer about a pod. The rest is its last status."""


class PodHealth(NamedTuple):
    health: Literal["up", "down", "done", "unknown"] | None = None  # None for a removal.
    cause: str | None = None
    images: tuple[str, ...] = ()
    traits: int = 0


def why_unreadable(status: Json) -> str | None:
    ready = condition(status, "Ready")
    if ready and ready.get("reason") == UNREADABLE and ready.get("status") == "Unknown":
        return one_line(ready.get("message") or "the runtime gives no status for it")
    return None


def _is_done(status: Json, traits: Traits) -> bool:
    if Traits.ONE_OFF in traits:
        return True
    if status.get("phase") != "Succeeded" or Traits.KEEPS_RUNNING in traits:
        return False
    return not any(map(ended_unrecorded, init_and_app_statuses(status)))


def _was_stopped(container: Json) -> bool:
    ended = exit_in(container) or {}
    is_signal = exit_code(ended) in SIGNAL_CODES and ended.get("reason") != OOM_KILLED
    return is_signal or ended.get("message") == STOPPED_ON_REQUEST


def pod_health(status: Json, pod: Json | None, ready: bool) -> PodHealth:
    """`pod` is a record's trimmed Pod, and `ready` comes from `kubectl_columns`."""
    pod = pod or {}
    bits, images = traits_of(status, pod), running_images(status, pod)
    if ready and not bits & FINISHED and status.get("phase") != "Unknown":  # The usual case.
        return PodHealth("up", None, images, bits)
    traits = Traits(bits)
    if not ready and (why := why_unreadable(status)):
        return PodHealth("unknown", why, images, int(traits))
    if Traits.FINISHED in traits:
        if ended_in_a_crash(status, traits):
            traits |= Traits.CRASHED
        if _is_done(status, traits):
            return PodHealth("done", None, images, int(traits))
    why = cause(status, traits)
    if Traits.SWARM_TASK in traits and any(map(_was_stopped, init_and_app_statuses(status))):
        traits |= Traits.DELETING  # Swarm never starts a task again, so it is done once another is up.
    return PodHealth("down", why, images, int(traits))
