"""What to do next for one pod name. It compares the store with the cluster, whatever queued the name.

`triage` uses the cache alone. If it cannot rule out a write, `plan_pod` or `plan_removed` decides.
`closing` is the set of namespaces that are being deleted.
"""

from collections.abc import Container
from datetime import datetime
from typing import Literal, NamedTuple, Self

from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.mirror import TERMINATING_GRACE_S, mirror_of, rename_containers
from podcourier.cloud.forward.plan.real_pods import certain_status, has_running_container
from podcourier.cloud.forward.plan.sites import PodId, Role, Site, SitePod
from podcourier.cloud.forward.plan.status import normalize, not_ready
from podcourier.cloud.forward.plan.steps import Done, Recheck, Write, deletion
from podcourier.cloud.forward.plan.summaries import ApiPod, spec_hash_of, status_hash
from podcourier_schemas.health.own import why_unreadable
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import format_time

RECHECK = Recheck(2.0)
Triage = Literal["may need a write"] | Done | Recheck | None


def triage(site: Site, full_name: str, closing: Container[str], now: float) -> Triage:
    pod, observed = site.pod_for(full_name), site.api_pods.get(full_name)
    if pod is None:
        if observed and observed.is_mirror:
            return "may need a write" if site.role is not Role.NO_NODE or site.forgotten else None
        looks_alive = observed and (observed.ready or observed.deletion)
        return "may need a write" if looks_alive and site.row and site.writes_pods else Done()
    if (role := site.role) is Role.NO_NODE:
        return None  # `SiteCache.queue_pods` has recorded why.
    if site.is_marked_offline and observed and observed.is_mirror and observed.ready:
        return "may need a write"
    if role is Role.STANDING_BY or (observed and pod.synced_hash == pod.sync_hash(observed)):
        return Done(pod.digest)
    if site.is_current or not pod.is_forwarded or observed is None:
        return "may need a write"
    # We undo no edit while the site's rows are stale, but we finish a deletion: a namespace may be waiting for it.
    if not observed.is_mirror or observed.deletion is None:
        return None
    if names.namespace_of(full_name) in closing or observed.deletion.due <= now:
        return "may need a write"
    return None if _is_shown_terminating(observed) else Recheck(observed.deletion.due - now)


class DesiredPod(NamedTuple):
    full_name: str
    digest: int
    status: Json
    mirror: Json | None  # None for a real pod.
    terminating: bool = False
    is_stale: bool = False  # A mirror is then not ready. A real pod is left as it is.

    @classmethod
    def of(cls, site: Site, full_name: str, digest: int, record: Json) -> Self:
        status = normalize(record["Status"])
        if (observed := site.api_pods.get(full_name)) and not observed.is_mirror:
            return cls(full_name, digest, status, None, is_stale=why_unreadable(status) is not None)
        # The node controller sets Ready=False on an unready Node's pods only once, so do not set it back.
        is_stale = not site.is_current and site.node is not None and not site.node.ready
        status = not_ready(status) if is_stale else status
        rename_containers(status)
        deleting = bool(((record.get("Pod") or {}).get("metadata") or {}).get("deletionTimestamp"))
        return cls(full_name, digest, status, mirror_of(site.name, full_name, record), deleting, is_stale)


def plan_pod(
    site: Site, pod: SitePod, desired: DesiredPod, closing: Container[str], patched: bool, now: datetime
) -> Write | Done | None:
    """The next step only. `patched` means that the status was just written, so another patch cannot help."""
    full_name, mirror = desired.full_name, desired.mirror
    observed, namespace = site.api_pods.get(full_name), names.namespace_of(full_name)
    kind_changed = observed is not None and observed.is_mirror != (mirror is not None)
    if kind_changed or site.pod_for(full_name) is not pod or not site.writes_pods:
        return None  # `desired` is out of date, and that change has queued the name again.
    if observed is None:
        if mirror is None:
            return Done(desired.digest)
        return Write("POST", f"{names.NAMESPACES}/{namespace}/pods", mirror, f"create mirror {full_name}")
    is_settled = desired.digest == pod.digest and not desired.is_stale
    if mirror is None:
        write = None if patched or desired.is_stale else _patch_real_pod(site, desired, observed, now)
        is_settled &= site.may_raise_ready
    else:
        terminating = desired.terminating and namespace not in closing
        write = _next_mirror_write(pod, desired, mirror["metadata"], observed, terminating, patched)
    return write or Done(desired.digest, pod.sync_hash(observed) if is_settled else None)


def _patch_real_pod(site: Site, desired: DesiredPod, observed: ApiPod, now: datetime) -> Write | None:
    may_raise = site.may_raise_ready and observed.deletion is None
    status = certain_status(desired.status, *observed.spec_and_status(), may_raise, format_time(now))
    if observed.status_hash == status_hash(status, None):
        return None
    # The status was derived from this version. A kubelet or a readiness gate may have written a newer one.
    metadata = {"uid": observed.uid, "resourceVersion": str(observed.version)}
    return _patch_status(desired.full_name, metadata, status)


def _next_mirror_write(
    pod: SitePod, desired: DesiredPod, metadata: Json, observed: ApiPod, terminating: bool, patched: bool
) -> Write | None:
    full_name = desired.full_name
    deleted = observed.deletion and not (terminating and _is_shown_terminating(observed))
    if deleted or observed.site_uid != pod.uid or observed.spec_hash != spec_hash_of(metadata):
        return remove_mirror(full_name, observed)
    if not patched and observed.status_hash != status_hash(desired.status, metadata):
        labels = dict.fromkeys(observed.label_keys) | metadata["labels"]
        patch = {"uid": observed.uid, "labels": labels, "annotations": metadata["annotations"]}
        return _patch_status(full_name, patch, desired.status)._replace(metadata_only=True)
    # The server would delete a finished pod at once, and kubectl never shows one as Terminating.
    if terminating and observed.deletion is None and desired.status["phase"] not in ("Succeeded", "Failed"):
        description = f"show mirror {full_name} as Terminating"
        return deletion(names.pod_path(full_name), observed.uid, description, TERMINATING_GRACE_S)
    return None


def plan_removed(
    site: Site, full_name: str, observed: ApiPod, removed: Container[PodId], now: datetime
) -> Write | Recheck | None:
    """For a pod that the store lacks. A real pod's deletion may be finished here, but never started."""
    if observed.is_mirror:
        return remove_mirror(full_name, observed)
    path, reported_removed = names.pod_path(full_name), (site.name, observed.site_uid) in removed
    if observed.deletion and observed.deletion.grace_s:
        if reported_removed or _is_absent(site, observed):
            return deletion(path, observed.uid, f"finish deleting pod {full_name}")
        return RECHECK  # Poll: removing a pod that the store never had causes no notification.
    if observed.deletion or not (reported_removed and observed.ready):
        return None
    gone = {"type": "Ready", "status": "False", "reason": "RemovedAtSite"}
    status = {"conditions": [gone | {"lastTransitionTime": format_time(now)}]}
    body = {"metadata": {"uid": observed.uid}, "status": status}
    return Write("PATCH", f"{path}/status", body, f"mark pod {full_name} not ready", strategic=True)


def _is_absent(site: Site, observed: ApiPod) -> bool:
    """Whether a real pod that the site never reported is not there. Deleting it lets a StatefulSet replace it."""
    # If a kubelet saw it run and the site never did, the site's source does not see that kubelet's pods.
    may_run_unseen = site.role is Role.STANDING_IN and has_running_container(observed.spec_and_status()[1])
    return site.is_current and site.row is not None and site.row.has_all_pods and not may_run_unseen


def remove_mirror(full_name: str, observed: ApiPod) -> Write:
    """No kubelet confirms a mirror's deletion, so it takes a grace period of 0, and no finalizers."""
    if observed.deletion and observed.deletion.grace_s == 0 and observed.deletion.has_finalizers:
        body = {"metadata": {"uid": observed.uid, "finalizers": None}}
        return Write("PATCH", f"{names.pod_path(full_name)}/status", body, f"release mirror {full_name}")
    return deletion(names.pod_path(full_name), observed.uid, f"delete mirror {full_name}")


def has_our_status_after(write: Write, patched: bool) -> bool:
    """Whether the pod has our latest status after this write. A graceful deletion leaves it as it was."""
    return "status" in write.body or (patched and write.method == "DELETE")


def pod_after(write: Write, answer: Json) -> Json | None:
    """The pod as the write left it, or None if it is gone. The answer is then a Status, or its last state."""
    metadata = answer.get("metadata") or {}
    has_no_grace = 0 in (write.body.get("gracePeriodSeconds"), metadata.get("deletionGracePeriodSeconds"))
    if "uid" not in metadata or (has_no_grace and not metadata.get("finalizers")):
        return None
    # The status that we sent stands in for the answer's: if the server dropped a part, no patch would restore it.
    return {"metadata": metadata, "status": write.body["status"]} if write.metadata_only else answer


def pods_blocking_namespace(site: Site, namespace: str) -> list[SitePod]:
    """The pods whose Terminating mirrors would keep this namespace from being deleted."""
    inside = (pod for name, pod in site.mirrored.items() if names.namespace_of(name) == namespace)
    return [pod for pod in inside if _is_shown_terminating(site.api_pods.get(pod.mirror))]


def _is_shown_terminating(observed: ApiPod | None) -> bool:
    """Whether the forwarder started its deletion, so that kubectl shows it as Terminating."""
    return bool(observed and observed.deletion and observed.deletion.grace_s == TERMINATING_GRACE_S)


def _patch_status(full_name: str, metadata: Json, status: Json) -> Write:
    description = f"patch the status of pod {full_name} ({status['phase']})"
    return Write(
        "PATCH", f"{names.pod_path(full_name)}/status", {"metadata": metadata, "status": status}, description
    )
