"""One pod's record, from what several sources say of it."""

from datetime import datetime
from typing import NamedTuple, Self

from podcourier.edge.pods.corrections import in_spec_order, with_restarts_shown
from podcourier.edge.pods.runtime.status import Context, pod_status
from podcourier.edge.pods.seen_pod import SeenPod, declared_images
from podcourier.edge.pods.truncate import fitted
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.records import BadRecord

_NO_STATUS = {"phase": "Unknown", "message": "No source gives a status for this pod."}


class View(NamedTuple):
    pod: SeenPod
    source: int
    works: bool
    """The source's last answer had this pod."""


class Views(NamedTuple):
    """The view that counts for each part of a record."""

    lead: SeenPod
    spec: SeenPod | None
    told: SeenPod | None
    runtime: SeenPod | None
    orphaned: bool
    """Every source works, and none has its spec."""
    runtime_is_away: bool
    """A runtime that has this pod, or may have it, says nothing of it now."""

    @classmethod
    def of(cls, views: list[View], all_work: bool, unread: set[int]) -> Self:
        """A source that works beats one that fails, a pod beats its mirror, and then the first given wins.

        `unread` are the sources that have not been read whole since the start.
        """
        if len(views) > 1:
            views = sorted(
                views, key=lambda view: (not view.works, not view.pod.has_own_uid, view.pod.is_mirror)
            )
        sound = [view for view in views if not view.pod.fault]
        spec = next((view.pod for view in sound if view.pod.has_spec), None)
        # Some kubelets never update a static pod's own status, only its mirror's.
        statuses = [view for view in sound if view.pod.status]
        told = min(statuses, key=lambda view: (not view.works, _lacks_containers(view.pod)), default=None)
        runtime = next((view for view in sound if view.pod.runtime), None)
        away = not runtime.works if runtime else bool(unread - {view.source for view in views})
        if runtime and told and told.works and not runtime.works:
            runtime = None
        lead = min(sound or views, key=lambda view: not view.pod.has_own_uid).pod
        return cls(
            lead,
            spec,
            told.pod if told else None,
            runtime.pod if runtime else None,
            all_work and not spec,
            away,
        )


def _lacks_containers(pod: SeenPod) -> bool:
    return not (pod.status or {}).get("containerStatuses")


def _likeness(pod: Json, images: dict[str, str]) -> int:
    """A point for each container's name, and one for its image, which a runtime spells in full."""
    return sum(
        1 + f"/{images[name]}".endswith((f"/{image}", f"/{image}:latest"))
        for name, image in declared_images(pod).items()
        if name in images
    )


def _trimmed_pod(views: Views, remembered: Json) -> Json:
    """An edited manifest is for the next UID, unless that UID was seen before the edit was."""
    spec, lead = views.spec or views.lead, views.lead
    if spec.has_own_uid or spec.status or not lead.has_own_uid or "spec" not in remembered:
        return spec.pod
    images = (views.runtime or lead).images
    return max(remembered, spec.pod, key=lambda pod: _likeness(pod, images))


def merged_record(
    uid: str, views: Views, previous: Json | None, now: datetime, keeps_status: bool
) -> Json | None:
    """None for a pod of which only an empty, stopped sandbox is left. Raises BadRecord."""
    lead, previous = views.lead, previous or {}
    if lead.fault:
        raise BadRecord(lead.fault)
    earlier, remembered = previous.get("Status") or {}, previous.get("Pod") or {}
    pod = _trimmed_pod(views, remembered)
    status = views.told.status if views.told else None
    if keeps_status and earlier:
        status = earlier
        pod = pod if views.spec else remembered
    elif views.runtime and (runtime := views.runtime.runtime):
        if not views.spec and not status and runtime.sandbox_ready is False and not runtime.containers:
            return None
        if not views.spec and "spec" in remembered:  # A UID's spec stays what it was.
            pod = remembered
            status = status or (None if views.orphaned else earlier)
        deleting = bool((pod.get("metadata") or {}).get("deletionTimestamp"))
        context = Context(
            spec=pod.get("spec") or {},
            told=status or {},
            previous=earlier,
            probed=views.spec.probed if views.spec else (),
            ending=deleting or (views.orphaned and "spec" in pod and runtime.sandbox_ready is False),
        )
        status = pod_status(runtime, context, now)
    status = in_spec_order(with_restarts_shown(status or _NO_STATUS), pod)
    record = {"UID": uid, "Name": lead.name, "Namespace": lead.namespace, "Status": status}
    return fitted(record | {"Pod": pod} if pod else record)
