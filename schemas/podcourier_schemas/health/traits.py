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
    HAS_CONTROLLER = auto()  # Kubernetes, Swarm or systemd replaces it with a new pod. Compose does not.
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
    FINISHED_IN_CRI = auto()  # It has finished, as its CRI runtime tells. It may have been deleted already.


# These are plain numbers because each operation on a flag costs ingest a microsecond.
_POLICIES = {
    "Always": int(Traits.RESTARTS_ALWAYS | Traits.KEEPS_RUNNING),
    "OnFailure": int(Traits.RESTARTS_ON_FAILURE),
    "Never": int(Traits.RESTARTS_NEVER),
}
FINISHED, _DELETING, _EVICTED = int(Traits.FINISHED), int(Traits.DELETING), int(Traits.EVICTED)
FINISHED_IN_CRI = int(Traits.FINISHED_IN_CRI)
_CONTROLLED, _ONE_OFF, _COMPOSE = int(Traits.HAS_CONTROLLER), int(Traits.ONE_OFF), int(Traits.COMPOSE_SERVICE)
_SWARM_TASK = int(Traits.SWARM_TASK | Traits.HAS_CONTROLLER | Traits.KEEPS_RUNNING)
_SYSTEMD_UNIT = int(Traits.SYSTEMD_UNIT | Traits.HAS_CONTROLLER | Traits.KEEPS_RUNNING)


def is_from_cri(status: Json) -> bool:
    """Whether the edge derived it from a CRI runtime. Only a kubelet writes `lastProbeTime`."""
    sandbox = condition(status, "PodReadyToStartContainers")
    return sandbox is not None and "lastProbeTime" not in sandbox


def _role(status: Json, metadata: Json) -> int:
    if metadata.get("ownerReferences"):
        return _CONTROLLED
    labels, containers = metadata.get("labels") or _EMPTY, status.get("containerStatuses")
    name = (containers and containers[0].get("name")) or ""  # An engine's container is named as its pod.
    # Swarm goes first: a container inherits Compose's labels from an image that Compose built.
    if swarm_service(name, labels):
        return _SWARM_TASK
    if not labels:
        return 0
    if is_one_off(name, labels):
        return _ONE_OFF
    if labels.get(COMPOSE_SERVICE):
        return _COMPOSE
    if systemd_unit(labels):
        return _SYSTEMD_UNIT
    return 0 if controller_name("", labels) is None else _CONTROLLED


def traits_of(status: Json, pod: Json) -> int:
    """All but CRASHED, which depends on the others."""
    metadata, spec = pod.get("metadata") or _EMPTY, pod.get("spec") or _EMPTY
    traits = _role(status, metadata) | _POLICIES.get(spec.get("restartPolicy") or "", 0)
    if status.get("phase") in ("Succeeded", "Failed"):
        traits |= FINISHED | (FINISHED_IN_CRI if is_from_cri(status) else 0)
    if metadata.get("deletionTimestamp"):
        traits |= _DELETING
    disruption = condition(status, "DisruptionTarget")
    if (disruption and disruption.get("status") == "True") or status.get("reason") in _ENDED_BY_KUBELET:
        traits |= _EVICTED
    return traits
