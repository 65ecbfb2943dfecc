"""One pod's record, from what several sources say of it."""

from datetime import datetime
from typing import NamedTuple, Self

from podcourier.edge.corrections import in_spec_order, with_restarts_shown
from podcourier.edge.fitting import fitted
from podcourier.edge.pods import SeenPod
from podcourier.edge.runtime.status import Context, pod_status
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.records import BadRecord

_NO_STATUS = {"phase": "Unknown", "message": "No source gives a status for this pod."}


class View(NamedTuple):
    pod: SeenPod
    source: int
    works: bool


class Views(NamedTuple):
    """The view that counts for each part of a record."""

    lead: SeenPod
    spec: SeenPod | None
    told: SeenPod | None
    runtime: SeenPod | None
    orphaned: bool
    """Every source works, and none has its spec."""

    @classmethod
    def of(cls, views: list[View], all_work: bool) -> Self:
        """A source that works beats one that fails, a pod beats its mirror, and then the first given wins."""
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
        if runtime and told and told.works and not runtime.works:
            runtime = None
        lead = min(sound or views, key=lambda view: not view.pod.has_own_uid).pod
        return cls(
            lead, spec, told.pod if told else None, runtime.pod if runtime else None, all_work and not spec
        )


def _lacks_containers(pod: SeenPod) -> bool:
    return not (pod.status or {}).get("containerStatuses")


def merged_record(uid: str, views: Views, previous: Json | None, now: datetime) -> Json | None:
    """None for a pod of which only an empty, stopped sandbox is left. Raises BadRecord."""
    lead, previous = views.lead, previous or {}
    if lead.fault:
        raise BadRecord(lead.fault)
    pod = (views.spec or lead).pod
    status = views.told.status if views.told else None
    if views.runtime and (runtime := views.runtime.runtime):
        earlier = previous.get("Status") or {}
        remembered = previous.get("Pod") or {}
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
