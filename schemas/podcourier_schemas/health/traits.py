"""What a pod is for and who looks after it. History stores these, since it does not store the Pod."""

from enum import IntFlag, auto

from podcourier_schemas.columns import condition
from podcourier_schemas.health.workloads import (
    COMPOSE_SERVICE,
    controller_name,
    is_one_off,
    swarm_service,
    systemd_unit,
)
from podcourier_schemas.kubernetes import Json

_EMPTY: Json = {}
# The reasons with which a kubelet ends a whole pod.
_ENDED_BY_KUBELET = frozenset(
    {"Evicted", "Preempting", "DeadlineExceeded", "Shutdown", "NodeShutdown", "Terminated", "NodeAffinity"}
)


class Traits(IntFlag):
    """Stored as a number: add only at the end."""

    FINISHED = auto()
    DELETING = auto()
    HAS_CONTROLLER = (
        auto()
    )  # Something replaces it with a new pod: Kubernetes, Swarm or systemd. Not Compose.
    KEEPS_RUNNING = auto()  # It is meant to, by its restart policy or as a systemd unit or Swarm task.
    ONE_OFF = auto()  # From `compose run`. It never counts for its workload.
    SYSTEMD_UNIT = auto()
    SWARM_TASK = auto()
    COMPOSE_SERVICE = auto()
    RESTARTS_ALWAYS = auto()
    RESTARTS_ON_FAILURE = auto()
    RESTARTS_NEVER = auto()  # With none of the three, its restart policy is not known.
    EVICTED = auto()  # Its kubelet ended it: for pressure, a deadline, another pod or a shutdown.
    CRASHED = auto()  # It has finished, and in a crash.


# These are plain numbers because each operation on a flag costs ingest a microsecond.
_POLICIES = {
    "Always": int(Traits.RESTARTS_ALWAYS | Traits.KEEPS_RUNNING),
    "OnFailure": int(Traits.RESTARTS_ON_FAILURE),
    "Never": int(Traits.RESTARTS_NEVER),
}
_CONTROLLED = int(Traits.HAS_CONTROLLER)
_SUPERVISED = Traits.HAS_CONTROLLER | Traits.KEEPS_RUNNING


def _role(status: Json, metadata: Json) -> int:
    labels = metadata.get("labels") or _EMPTY
    if metadata.get("ownerReferences"):
        return _CONTROLLED
    # An engine's container has the name of its pod.
    name = next((each.get("name") for each in status.get("containerStatuses") or ()), None) or ""
    if is_one_off(name, labels):
        return Traits.ONE_OFF
    if labels.get(COMPOSE_SERVICE):
        return Traits.COMPOSE_SERVICE
    if swarm_service(name, labels):
        return Traits.SWARM_TASK | _SUPERVISED
    if systemd_unit(labels):
        return Traits.SYSTEMD_UNIT | _SUPERVISED
    return 0 if controller_name("", labels) is None else _CONTROLLED


def traits_of(status: Json, pod: Json) -> Traits:
    """All but CRASHED, which depends on the others."""
    metadata = pod.get("metadata") or _EMPTY
    traits = _role(status, metadata) | _POLICIES.get(
        (pod.get("spec") or _EMPTY).get("restartPolicy") or "", 0
    )
    if status.get("phase") in ("Succeeded", "Failed"):
        traits |= Traits.FINISHED
    if metadata.get("deletionTimestamp"):
        traits |= Traits.DELETING
    disrupted = (condition(status, "DisruptionTarget") or _EMPTY).get("status") == "True"
    if disrupted or status.get("reason") in _ENDED_BY_KUBELET:
        traits |= Traits.EVICTED
    return Traits(traits)
