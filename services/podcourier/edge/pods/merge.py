"""Builds one pod's record from the views that several sources have of it.

A *reported* status is one that a source gives ready-made: a kubelet, an API server or a file. A runtime
gives only containers. The record's status comes from the first row that fits:

| when                                                                     | the status is           |
|--------------------------------------------------------------------------|-------------------------|
| the runtime cannot read this pod, and no reported status is fresh        | the last one, marked    |
| the runtime is unavailable, and the reported status holds nothing new    | the previous record's   |
| the runtime's view is fresh, or is cached while no reported one is fresh | derived in `runtime/`   |
| otherwise                                                                | reported, else Unknown  |
"""

from datetime import datetime
from typing import NamedTuple, Self

from podcourier.edge.pods.corrections import correct_epoch_starts, sort_init_containers
from podcourier.edge.pods.runtime.containers import non_empty
from podcourier.edge.pods.runtime.status import StatusInputs, pod_status
from podcourier.edge.pods.seen_pod import SeenPod, declared_images
from podcourier.edge.pods.truncate import truncate_record
from podcourier.edge.pods.unreadable import marked_unreadable, unmarked
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.records import BadRecord

_NO_STATUS = {"phase": "Unknown", "message": "No source gives a status for this pod."}


class PodView(NamedTuple):
    """One source's view of a pod."""

    pod: SeenPod
    source: int
    is_fresh: bool  # The pod was in the source's latest reading. Otherwise this view is a cached one.


class BestViews(NamedTuple):
    """The view from which each part of a record is taken."""

    identity: SeenPod
    spec: SeenPod | None
    reported: Json | None
    runtime: SeenPod | None
    spec_is_gone: bool  # Every source is healthy, and none has the pod's spec.
    runtime_is_unavailable: bool  # A runtime that has this pod, or may have it, is failing or unread.
    unreadable: str | None
    static_at: str | None  # A static pod's node, which is empty if no source tells.

    @classmethod
    def of(cls, views: list[PodView], all_healthy: bool, unread: set[int]) -> Self:
        """Prefer a fresh view to a cached one, then a pod to its mirror, then the first --source."""
        views = sorted(views, key=lambda it: (not it.is_fresh, not it.pod.has_own_uid, it.pod.is_mirror))
        valid = [view for view in views if not view.pod.error]
        spec = next((view.pod for view in valid if "spec" in view.pod.pod), None)
        reporter = min((view for view in valid if view.pod.status), key=_status_rank, default=None)
        runtime = next((view for view in valid if view.pod.runtime), None)
        unavailable = not runtime.is_fresh if runtime else bool(unread - {view.source for view in views})
        if runtime and reporter and reporter.is_fresh and not runtime.is_fresh:
            runtime = None
        unreadable = None if runtime else next(filter(None, (view.pod.unreadable for view in valid)), None)
        if unreadable and reporter and reporter.is_fresh:
            unavailable, unreadable = True, None
        identity = min(valid or views, key=lambda view: not view.pod.has_own_uid).pod
        reported, runtime_pod = reporter.pod.status if reporter else None, runtime.pod if runtime else None
        return cls(
            identity,
            spec,
            reported,
            runtime_pod,
            all_healthy and not spec,
            unavailable,
            unreadable,
            _static_at(identity.name, valid),
        )


def _static_at(name: str, views: list[PodView]) -> str | None:
    """A kubelet names a static pod after its manifest, plus -NODE."""
    pods = [view.pod for view in views]
    if not any(pod.is_static for pod in pods):
        return None
    nodes = [
        *((pod.pod.get("spec") or {}).get("nodeName") for pod in pods),
        *(name.removeprefix(f"{pod.name}-") for pod in pods if not pod.has_own_uid),
        *(pod.host for pod in pods),
    ]
    return next((node for node in nodes if node and name.endswith(f"-{node}")), "")


def _owned_by_node(pod: Json, previous_pod: Json, node: str | None) -> Json:
    """Name a static pod's node as its owner, as its mirror does. It stays so when the source that told fails."""
    metadata, earlier = pod.get("metadata") or {}, (previous_pod.get("metadata") or {}).get("ownerReferences")
    if not node and earlier and earlier[0].get("kind") == "Node":
        node = earlier[0].get("name") or ""
    if node is None or metadata.get("ownerReferences"):
        return pod
    return pod | {"metadata": metadata | {"ownerReferences": [non_empty(kind="Node", name=node)]}}


def _status_rank(view: PodView) -> tuple[bool, bool]:
    """Prefer a status with containers: some kubelets update only the status of a static pod's mirror."""
    return not view.is_fresh, not (view.pod.status or {}).get("containerStatuses")


def _match_score(pod: Json, images: dict[str, str]) -> int:
    """One point for each container name that matches, and one more if its image does, registry aside."""
    return sum(
        1 + f"/{images[name]}".endswith((f"/{image}", f"/{image}:latest"))
        for name, image in declared_images(pod).items()
        if name in images
    )


def _choose_pod(views: BestViews, previous_pod: Json) -> Json:
    """Use the manifest's spec or the previous record's, whichever fits the pod's containers better.

    Editing a manifest replaces its pod, and we may see the edit before or after we see the new pod.
    """
    spec, identity = views.spec or views.identity, views.identity
    if spec.has_own_uid or spec.status or not identity.has_own_uid or "spec" not in previous_pod:
        return spec.pod
    images = (views.runtime or identity).images
    return max(previous_pod, spec.pod, key=lambda pod: _match_score(pod, images))


def merged_record(
    uid: str, views: BestViews, previous: Json | None, now: datetime, keep_status: bool
) -> Json | None:
    """Return None if only an empty, stopped sandbox is left of the pod. Raises BadRecord."""
    identity, previous = views.identity, previous or {}
    if identity.error:
        raise BadRecord(identity.error)
    previous_status, previous_pod = unmarked(previous.get("Status") or {}), previous.get("Pod") or {}
    pod = _choose_pod(views, previous_pod)
    status = views.reported
    if views.unreadable:
        status, pod = marked_unreadable(previous_status, views.unreadable), previous_pod or pod
    elif keep_status and previous_status:
        status = previous["Status"]
        pod = pod if views.spec else previous_pod
    elif views.runtime and (runtime := views.runtime.runtime):
        if not views.spec and not status and runtime.sandbox_ready is False and not runtime.containers:
            return None
        if not views.spec and "spec" in previous_pod:  # A pod's spec does not change, so reuse it.
            pod = previous_pod
            status = status or (None if views.spec_is_gone else previous_status)
        deleting = bool((pod.get("metadata") or {}).get("deletionTimestamp"))
        inputs = StatusInputs(
            spec=pod.get("spec") or {},
            reported=status or {},
            previous=previous_status,
            probed=views.spec.probed if views.spec else (),
            terminating=deleting or (views.spec_is_gone and "spec" in pod and runtime.sandbox_ready is False),
        )
        status = pod_status(runtime, inputs, now)
    status = sort_init_containers(correct_epoch_starts(status or _NO_STATUS), pod)
    pod = _owned_by_node(pod, previous_pod, views.static_at)
    record = {"UID": uid, "Name": identity.name, "Namespace": identity.namespace, "Status": status}
    return truncate_record(record | {"Pod": pod} if pod else record)
