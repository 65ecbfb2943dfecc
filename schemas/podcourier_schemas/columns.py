"""What `kubectl get pods` prints for a pod, by the rules of Kubernetes 1.34."""

from typing import NamedTuple

from podcourier_schemas.kubernetes import Json

COMPOSE_PROJECT = "com.docker.compose.project"
COMPOSE_SERVICE = "com.docker.compose.service"
_HASH_LETTERS = frozenset("bcdfghjklmnpqrstvwxz0123456789")
_NONE: Json = {}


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


def condition(status: Json, kind: str) -> Json | None:
    for candidate in status.get("conditions") or ():
        if candidate.get("type") == kind:
            found: Json = candidate
            return found
    return None


def _holds(status: Json, kind: str) -> bool:
    return (condition(status, kind) or _NONE).get("status") == "True"


def _exit_word(terminated: Json) -> str:
    if reason := terminated.get("reason"):
        return str(reason)
    if signal := terminated.get("signal"):
        return f"Signal:{signal}"
    return f"ExitCode:{terminated.get('exitCode') or 0}"


def _init_progress(statuses: list[Json], sidecars: set[str], total: int) -> tuple[str | None, int, int, int]:
    """The word for the first init container that is not done, ready sidecars, all and sidecars' restarts."""
    ready = restarts = sidecar_restarts = 0
    word = None
    for index, container in enumerate(statuses):
        is_sidecar = container.get("name") in sidecars
        count = container.get("restartCount") or 0
        restarts += count
        sidecar_restarts += count if is_sidecar else 0
        state = container.get("state") or _NONE
        terminated = state.get("terminated")
        if terminated is not None and not terminated.get("exitCode"):
            continue
        if is_sidecar and container.get("started"):
            ready += bool(container.get("ready"))
            continue
        waits_for = (state.get("waiting") or _NONE).get("reason")
        if terminated is not None:
            word = f"Init:{_exit_word(terminated)}"
        elif waits_for and waits_for != "PodInitializing":
            word = f"Init:{waits_for}"
        else:
            word = f"Init:{index}/{total}"
        break
    return word, ready, restarts, sidecar_restarts


def _app_progress(status: Json, word: str) -> tuple[str, int, int]:
    """The word once the app containers have had their say, how many are ready, and their restarts."""
    ready = restarts = 0
    for container in reversed(status.get("containerStatuses") or ()):
        restarts += container.get("restartCount") or 0
        state = container.get("state") or _NONE
        if waits_for := (state.get("waiting") or _NONE).get("reason"):
            word = waits_for
        elif (terminated := state.get("terminated")) is not None:
            word = _exit_word(terminated)
        elif container.get("ready") and state.get("running") is not None:
            ready += 1
    if word == "Completed" and ready:
        word = "Running" if _holds(status, "Ready") else "NotReady"
    return word, ready, restarts


def kubectl_columns(status: Json, pod: Json | None) -> Columns:
    """`pod` is a record's trimmed Pod. Where it lists no containers, the status is counted instead."""
    pod = pod or _NONE
    spec = pod.get("spec") or _NONE
    phase = status.get("phase")
    word = status.get("reason") or phase or "Unknown"
    if (condition(status, "PodScheduled") or _NONE).get("reason") == "SchedulingGated":
        word = "SchedulingGated"

    inits = spec.get("initContainers") or ()
    sidecars = {init.get("name") for init in inits if init.get("restartPolicy") == "Always"}
    total = len(spec.get("containers") or status.get("containerStatuses") or ()) + len(sidecars)
    init_word, ready, restarts, sidecar_restarts = None, 0, 0, 0
    if init_statuses := status.get("initContainerStatuses"):
        progress = _init_progress(init_statuses, sidecars, len(inits or init_statuses))
        init_word, ready, restarts, sidecar_restarts = progress
    word = init_word or word
    if init_word is None or _holds(status, "Initialized"):
        word, ready_apps, app_restarts = _app_progress(status, word)
        ready, restarts = ready + ready_apps, sidecar_restarts + app_restarts

    if (pod.get("metadata") or _NONE).get("deletionTimestamp"):
        if status.get("reason") == "NodeLost":
            word = "Unknown"
        elif phase not in ("Succeeded", "Failed"):
            word = "Terminating"
    verdict = condition(status, "Ready")
    is_ready = verdict.get("status") == "True" if verdict else 0 < total == ready
    return Columns(word, is_ready, ready, total, restarts)


def workload(name: str, pod: Json | None) -> str:
    """The owner without its ReplicaSet hash, else the Compose service, else the pod's name."""
    metadata = (pod or _NONE).get("metadata") or _NONE
    labels = metadata.get("labels") or _NONE
    for owner in metadata.get("ownerReferences") or ():
        owner_name: str = owner.get("name") or ""
        if owner.get("kind") == "ReplicaSet":
            stem, _, suffix = owner_name.rpartition("-")
            is_hash = 5 <= len(suffix) <= 10 and _HASH_LETTERS.issuperset(suffix)
            if stem and (is_hash or suffix == labels.get("pod-template-hash")):
                return stem
        if owner_name and owner.get("kind") != "Node":  # A Node owns a static pod's mirror.
            return owner_name
    return labels.get(COMPOSE_SERVICE) or name
