"""What to write next for one pod's address. It compares two states, and never asks which event woke it."""

from dataclasses import dataclass
from typing import Self

from podcourier.cloud.forward.kube.client import Write, deletion
from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.mirror import HELD_GRACE_S, mirror_of, rename_containers
from podcourier.cloud.forward.plan.status import in_api_terms, not_ready
from podcourier.cloud.forward.plan.summaries import ApiPod, look, shape_of
from podcourier_schemas.kubernetes import Json


@dataclass(slots=True)
class Wanted:
    address: str
    uid: str
    status: Json
    mirror: Json | None  # None for a pod that the API server has itself.
    terminating: bool

    @classmethod
    def of(cls, node: str, address: str, record: Json, seen: ApiPod | None, node_is_down: bool) -> Self:
        status = in_api_terms(record["Status"])
        if node_is_down:
            status = not_ready(status)
        if seen is not None and not seen.is_mirror:
            conditions = status["conditions"] or []
            reported = {condition.get("type") for condition in conditions}
            added = [
                condition for condition in seen.added_conditions if condition.get("type") not in reported
            ]
            return cls(
                address, record["UID"], status | {"conditions": conditions + added or None}, None, False
            )
        rename_containers(status)
        deleting = ((record.get("Pod") or {}).get("metadata") or {}).get("deletionTimestamp")
        return cls(address, record["UID"], status, mirror_of(node, address, record), bool(deleting))


def is_held(seen: ApiPod) -> bool:
    """Whether it is Terminating because we made it so."""
    return seen.deletion is not None and seen.deletion.grace_s == HELD_GRACE_S


def remove_mirror(address: str, seen: ApiPod) -> Write:
    """With no kubelet to confirm a deletion, only a grace of 0 ends one."""
    if seen.deletion and seen.deletion.grace_s == 0 and seen.deletion.has_finalizers:
        body = {"metadata": {"uid": seen.uid, "finalizers": None}}
        return Write("PATCH", f"{names.pod_path(address)}/status", body, f"release mirror {address}")
    return deletion(names.pod_path(address), seen.uid, f"delete mirror {address}")


def _patch_status(wanted: Wanted, seen: ApiPod) -> Write:
    metadata: Json = {"uid": seen.uid}
    if wanted.mirror is not None:
        marks = wanted.mirror["metadata"]
        metadata["labels"] = dict.fromkeys(seen.label_keys) | marks["labels"]
        metadata["annotations"] = marks["annotations"]
    what = f"patch the status of pod {wanted.address} ({wanted.status['phase']})"
    return Write(
        "PATCH",
        f"{names.pod_path(wanted.address)}/status",
        {"metadata": metadata, "status": wanted.status},
        what,
    )


def plan_pod(wanted: Wanted, seen: ApiPod | None, patched: bool) -> Write | None:
    """The next write only. `patched`: the status was just written, so what still differs will stay so."""
    address, mirror = wanted.address, wanted.mirror
    if seen is None:
        if mirror is None:
            return None
        path = f"{names.NAMESPACES}/{mirror['metadata']['namespace']}/pods"
        return Write("POST", path, mirror, f"create mirror {address}")
    if mirror is not None:
        deleted = seen.deletion is not None and not (is_held(seen) and wanted.terminating)
        if deleted or seen.site_uid != wanted.uid or seen.shape != shape_of(mirror["metadata"]):
            return remove_mirror(address, seen)
    if not patched and seen.look != look(wanted.status, mirror and mirror["metadata"]):
        return _patch_status(wanted, seen)
    # The server deletes a finished pod at once, and kubectl does not call one Terminating.
    if wanted.terminating and seen.deletion is None and wanted.status["phase"] not in ("Succeeded", "Failed"):
        return deletion(
            names.pod_path(address), seen.uid, f"show mirror {address} as Terminating", HELD_GRACE_S
        )
    return None


def plan_unreported(address: str, seen: ApiPod, removed: bool, site_is_whole: bool, now: str) -> Write | None:
    """For a real pod that the store lacks. Only its owner may start its deletion."""
    if seen.deletion is not None:
        if seen.deletion.grace_s and (removed or site_is_whole):
            return deletion(names.pod_path(address), seen.uid, f"finish deleting pod {address}")
    elif removed and seen.ready:
        gone = {"type": "Ready", "status": "False", "reason": "RemovedAtSite", "lastTransitionTime": now}
        body = {"metadata": {"uid": seen.uid}, "status": {"conditions": [gone]}}
        return Write(
            "PATCH", f"{names.pod_path(address)}/status", body, f"mark pod {address} not ready", True
        )
    return None
