"""What to write next for one pod's address. It compares two states, and never asks which event woke it."""

from dataclasses import dataclass
from typing import Self

from podcourier.cloud.forward.kube.client import Write, deletion
from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.mirror import TERMINATING_GRACE_S, mirror_of, rename_containers
from podcourier.cloud.forward.plan.status import normalize, not_ready
from podcourier.cloud.forward.plan.summaries import ApiPod, spec_hash_of, status_hash
from podcourier_schemas.kubernetes import Json


@dataclass(slots=True)
class DesiredPod:
    full_name: str
    uid: str
    status: Json
    mirror: Json | None  # None for a pod that the API server has itself.
    terminating: bool

    @classmethod
    def of(cls, node: str, full_name: str, record: Json, observed: ApiPod | None, node_is_down: bool) -> Self:
        status = normalize(record["Status"])
        if node_is_down:
            status = not_ready(status)
        if observed is not None and not observed.is_mirror:
            conditions = status["conditions"] or []
            reported = {condition.get("type") for condition in conditions}
            added = [
                condition for condition in observed.added_conditions if condition.get("type") not in reported
            ]
            return cls(
                full_name, record["UID"], status | {"conditions": conditions + added or None}, None, False
            )
        rename_containers(status)
        deleting = ((record.get("Pod") or {}).get("metadata") or {}).get("deletionTimestamp")
        return cls(full_name, record["UID"], status, mirror_of(node, full_name, record), bool(deleting))


def is_shown_terminating(observed: ApiPod) -> bool:
    """Whether it is Terminating because we made it so."""
    return observed.deletion is not None and observed.deletion.grace_s == TERMINATING_GRACE_S


def remove_mirror(full_name: str, observed: ApiPod) -> Write:
    """With no kubelet to confirm a deletion, only a grace of 0 ends one."""
    if observed.deletion and observed.deletion.grace_s == 0 and observed.deletion.has_finalizers:
        body = {"metadata": {"uid": observed.uid, "finalizers": None}}
        return Write("PATCH", f"{names.pod_path(full_name)}/status", body, f"release mirror {full_name}")
    return deletion(names.pod_path(full_name), observed.uid, f"delete mirror {full_name}")


def _patch_status(desired: DesiredPod, observed: ApiPod) -> Write:
    metadata: Json = {"uid": observed.uid}
    if desired.mirror is not None:
        mirror_metadata = desired.mirror["metadata"]
        metadata["labels"] = dict.fromkeys(observed.label_keys) | mirror_metadata["labels"]
        metadata["annotations"] = mirror_metadata["annotations"]
    description = f"patch the status of pod {desired.full_name} ({desired.status['phase']})"
    return Write(
        "PATCH",
        f"{names.pod_path(desired.full_name)}/status",
        {"metadata": metadata, "status": desired.status},
        description,
    )


def plan_pod(desired: DesiredPod, observed: ApiPod | None, patched: bool) -> Write | None:
    """The next write only. `patched`: the status was just written, so what still differs will stay so."""
    full_name, mirror = desired.full_name, desired.mirror
    if observed is None:
        if mirror is None:
            return None
        path = f"{names.NAMESPACES}/{mirror['metadata']['namespace']}/pods"
        return Write("POST", path, mirror, f"create mirror {full_name}")
    if mirror is not None:
        deleted = observed.deletion is not None and not (
            is_shown_terminating(observed) and desired.terminating
        )
        if (
            deleted
            or observed.site_uid != desired.uid
            or observed.spec_hash != spec_hash_of(mirror["metadata"])
        ):
            return remove_mirror(full_name, observed)
    if not patched and observed.status_hash != status_hash(desired.status, mirror and mirror["metadata"]):
        return _patch_status(desired, observed)
    # The server deletes a finished pod at once, and kubectl does not call one Terminating.
    if (
        desired.terminating
        and observed.deletion is None
        and desired.status["phase"] not in ("Succeeded", "Failed")
    ):
        return deletion(
            names.pod_path(full_name),
            observed.uid,
            f"show mirror {full_name} as Terminating",
            TERMINATING_GRACE_S,
        )
    return None


def plan_unreported(
    full_name: str, observed: ApiPod, removed: bool, site_is_whole: bool, now: str
) -> Write | None:
    """For a real pod that the store lacks. Only its owner may start its deletion."""
    if observed.deletion is not None:
        if observed.deletion.grace_s and (removed or site_is_whole):
            return deletion(names.pod_path(full_name), observed.uid, f"finish deleting pod {full_name}")
    elif removed and observed.ready:
        gone = {"type": "Ready", "status": "False", "reason": "RemovedAtSite", "lastTransitionTime": now}
        body = {"metadata": {"uid": observed.uid}, "status": {"conditions": [gone]}}
        return Write(
            "PATCH", f"{names.pod_path(full_name)}/status", body, f"mark pod {full_name} not ready", True
        )
    return None
