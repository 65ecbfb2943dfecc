"""Summaries of a cluster's pods, Nodes and Leases: just enough to tell whether one needs a write."""

import math
import sys
import zlib
from dataclasses import dataclass
from functools import lru_cache

import orjson

from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.real_pods import spec_summary
from podcourier.cloud.forward.plan.status import normalize
from podcourier_schemas.columns import condition, is_true
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import parse_time

LEASE_DURATION_S = 40

_EMPTY: Json = {}


def status_hash(status: Json, mirror_metadata: Json | None) -> int:
    """A hash of everything that a status patch can change. `status` must be normalized."""
    patchable = None
    if mirror_metadata is not None:
        annotations = mirror_metadata.get("annotations") or _EMPTY
        ours = [annotations.get(key) for key in (names.UID_ANNOTATION, names.POD_ANNOTATION)]
        patchable = [mirror_metadata.get("labels"), ours]
    return hash(orjson.dumps([status, patchable], option=orjson.OPT_SORT_KEYS))


@lru_cache(maxsize=64)
def _interned(label_keys: tuple[str, ...]) -> tuple[str, ...]:
    return label_keys


@dataclass(slots=True)
class PodDeletion:
    grace_s: int
    due: float  # When the grace period ends, in Unix seconds.
    has_finalizers: bool


@dataclass(slots=True)
class ApiPod:
    """The cache has one for every pod in the cluster, so it keeps hashes in place of values."""

    uid: str
    version: int
    site_uid: str  # The UID by which its site knows it.
    is_mirror: bool  # True for our mirrors only, not for a kubelet's mirrors of static pods.
    status_hash: int
    ready: bool
    deletion: PodDeletion | None
    spec_hash: int | None = None  # Of the spec that a mirror was created with. None after an edit.
    mutable_spec_hash: int | None = None  # Of the few parts of a mirror's spec that an update may change.
    label_keys: tuple[str, ...] = ()
    _packed: bytes = b""  # A real pod's `spec_and_status`, compressed.

    @classmethod
    def of(cls, pod: Json, before: "ApiPod | None") -> "ApiPod":
        metadata = pod["metadata"]
        annotations = metadata.get("annotations") or _EMPTY
        static_uid = annotations.get(names.MIRROR_ANNOTATION, "")
        # Only this annotation keeps a kubelet from running a pod. A real pod may be a copy with our others.
        mirrored_uid = None
        if static_uid.startswith(names.MIRROR_PREFIX):
            mirrored_uid = static_uid.removeprefix(names.MIRROR_PREFIX)
        status = normalize(pod.get("status") or _EMPTY)
        observed = cls(
            uid=metadata["uid"],
            version=int(metadata["resourceVersion"]),
            site_uid=sys.intern(mirrored_uid or static_uid or metadata["uid"]),
            is_mirror=mirrored_uid is not None,
            status_hash=status_hash(status, None if mirrored_uid is None else metadata),
            ready=is_true(status, "Ready"),
            deletion=_deletion(metadata),
        )
        if observed.is_mirror:
            observed._summarize_mirror(pod, before)
        else:
            observed._packed = zlib.compress(orjson.dumps([spec_summary(pod["spec"]), status]), level=1)
        return observed

    def spec_and_status(self) -> tuple[Json, Json]:
        """A real pod's `spec_summary` and its normalized status."""
        spec, status = orjson.loads(zlib.decompress(self._packed))
        return spec, status

    def note_spec(self, spec: Json) -> bool:
        """Whether this shows a new edit of a mirror. Admission may alter a new spec, so the first one is no edit."""
        images = [c.get("image") for key in ("containers", "initContainers") for c in spec.get(key) or ()]
        mutable = hash(orjson.dumps([images, spec.get("tolerations"), spec.get("activeDeadlineSeconds")]))
        earlier, self.mutable_spec_hash = self.mutable_spec_hash, mutable
        if is_edited := earlier not in (None, mutable):
            self.spec_hash = None
        return is_edited

    def _summarize_mirror(self, pod: Json, before: "ApiPod | None") -> None:
        metadata = pod["metadata"]
        self.label_keys = _interned(tuple(metadata.get("labels") or ()))
        # Since Kubernetes 1.33 a pod's generation counts the edits of its spec.
        edited = metadata.get("generation", 1) > (2 if self.deletion else 1)  # A deletion adds 1 too.
        if before is not None and before.uid == self.uid:
            edited, self.mutable_spec_hash = edited or before.spec_hash is None, before.mutable_spec_hash
        self.spec_hash = None if edited else spec_hash_of(metadata)
        if spec := pod.get("spec"):  # The answer to a status patch has none.
            self.note_spec(spec)


def spec_hash_of(mirror_metadata: Json) -> int:
    return hash(mirror_metadata["annotations"].get(names.SPEC_HASH_ANNOTATION, ""))


def _deletion(metadata: Json) -> PodDeletion | None:
    if (due := parse_time(metadata.get("deletionTimestamp") or "")) is None:
        return None
    grace = metadata.get("deletionGracePeriodSeconds") or 0
    return PodDeletion(grace, due.timestamp(), bool(metadata.get("finalizers")))


@dataclass(slots=True)
class ApiNode:
    uid: str
    version: int
    is_ours: bool  # We created it.
    has_kubelet_version: bool
    ready: bool
    marked_ready: bool  # By the forwarder, not by a kubelet.
    marked_offline: bool  # By the forwarder, not by a node controller.
    said_not_ready: bool  # Ready is False, or was before a node controller made it Unknown.
    has_not_ready_annotation: bool
    terminating: bool
    _packed: bytes  # `parts` as JSON, which takes less memory than dicts.

    @classmethod
    def of(cls, node: Json, before: "ApiNode | None") -> "ApiNode":
        metadata, status = node["metadata"], node.get("status") or _EMPTY
        annotations = metadata.get("annotations") or _EMPTY
        before = before if before is not None and before.uid == metadata["uid"] else None
        is_ours = names.CREATED_ANNOTATION in annotations
        ready = condition(status, "Ready") or _EMPTY
        was_not_ready = names.NOT_READY_ANNOTATION in annotations or bool(before and before.said_not_ready)
        parts = {
            "labels": metadata.get("labels") or _EMPTY,
            "is_annotated": is_ours,
            "spec": node.get("spec") or _EMPTY,
            "conditions": status.get("conditions") or [],
            "addresses": status.get("addresses") or [],
            "kubelet_port": ((status.get("daemonEndpoints") or _EMPTY).get("kubeletEndpoint") or _EMPTY).get(
                "Port", 0
            ),
        }
        return cls(
            uid=metadata["uid"],
            version=int(metadata["resourceVersion"]),
            is_ours=is_ours or (before is not None and before.is_ours),
            has_kubelet_version=bool((status.get("nodeInfo") or _EMPTY).get("kubeletVersion")),
            ready=ready.get("status") == "True",
            marked_ready=ready.get("reason") == names.SITE_ONLINE,
            marked_offline=ready.get("reason") == names.SITE_OFFLINE,
            said_not_ready={"True": False, "False": True}.get(ready.get("status", ""), was_not_ready),
            has_not_ready_annotation=names.NOT_READY_ANNOTATION in annotations,
            terminating="deletionTimestamp" in metadata,
            # orjson over-allocates its result. A copy is only as large as the text.
            _packed=bytes(memoryview(orjson.dumps(parts))),
        )

    def parts(self) -> Json:
        """A mapping with the keys labels, is_annotated, spec, conditions, addresses and kubelet_port."""
        parts: Json = orjson.loads(self._packed)
        return parts


@dataclass(slots=True)
class ApiLease:
    uid: str
    version: int
    renew_time: str | None
    duration_s: int
    renewed_by_us: bool  # Our annotation equals renewTime. A kubelet changes only renewTime.
    belongs_to_kubelet: bool  # A kubelet renews it, or we do as its stand-in.
    others_renewed_at: float  # When another client last renewed it, on the monotonic clock.

    @classmethod
    def of(cls, lease: Json, before: "ApiLease | None" = None, now: float = 0) -> "ApiLease":
        metadata, spec = lease["metadata"], lease.get("spec") or _EMPTY
        annotations = metadata.get("annotations") or _EMPTY
        by_us = annotations.get(names.RENEWED_ANNOTATION, "never") == spec.get("renewTime")
        others_renewed_at = before.others_renewed_at if before else -math.inf
        was_ours = not before.belongs_to_kubelet if before else names.RENEWED_ANNOTATION in annotations
        if not by_us and not (before and before.renew_time == spec.get("renewTime")):
            # Two renewals by others within one lease period mean that a kubelet is running.
            was_ours &= now - others_renewed_at > LEASE_DURATION_S
            others_renewed_at = now
        return cls(
            uid=metadata["uid"],
            version=int(metadata["resourceVersion"]),
            renew_time=spec.get("renewTime"),
            duration_s=spec.get("leaseDurationSeconds") or LEASE_DURATION_S,
            renewed_by_us=by_us,
            belongs_to_kubelet=not (by_us or was_ours) or names.STAND_IN in annotations,
            others_renewed_at=others_renewed_at,
        )


def has_kubelet(node: ApiNode, lease: ApiLease | None) -> bool:
    return node.has_kubelet_version or (not node.is_ours and lease is not None and lease.belongs_to_kubelet)
