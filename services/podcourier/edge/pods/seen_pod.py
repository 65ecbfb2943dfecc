"""What one source knows of one pod. A Pod is trimmed here, so that its secrets are never held."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from podcourier.edge.pods.coerce import mend_status, mend_times, objects_in
from podcourier.edge.pods.runtime.model import RuntimePod
from podcourier.edge.pods.truncate import fitted
from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.records import BadRecord, clean_text

_MIRROR_OF = "kubernetes.io/config.mirror"
_ORIGIN = "kubernetes.io/config.source"
_UID_SPACE = uuid.UUID("6f0f3c0e-5b53-4b0c-9d0a-706f64636f75")  # Changing it would replace such pods.
_PRE_1_0_POLICIES = {"always": "Always", "onFailure": "OnFailure", "never": "Never"}


@dataclass(frozen=True, slots=True)
class SeenPod:
    uid: str
    namespace: str
    name: str
    pod: Json = field(default_factory=dict)
    """The trimmed Pod."""
    status: Json | None = None
    runtime: RuntimePod | None = None
    probed: tuple[str, ...] = ()
    """Containers whose readiness only the kubelet knows."""
    has_own_uid: bool = True
    is_static: bool = False
    is_mirror: bool = False
    fault: str | None = None
    """Why it cannot be reported as it is now. It exists all the same."""

    @property
    def has_spec(self) -> bool:
        return "spec" in self.pod

    @property
    def images(self) -> dict[str, str]:
        """By container name, for each container that it tells of in any way."""
        told = (each for key in STATUS_LISTS for each in (self.status or {}).get(key) or ())
        running = {each.name: each.image for each in self.runtime.containers} if self.runtime else {}
        return _images(told) | declared_images(self.pod) | running


def _images(containers: Iterable[Json]) -> dict[str, str]:
    return {each.get("name") or "": each.get("image") or "" for each in containers}


def declared_images(pod: Json) -> dict[str, str]:
    spec = pod.get("spec") or {}
    return _images(each for key in ("initContainers", "containers") for each in spec.get(key) or ())


def is_static(annotations: Mapping[str, Any]) -> bool:
    return annotations.get(_ORIGIN) in ("file", "http")


def is_our_mirror(manifest: Json) -> bool:
    """One that podcourier's forwarder made."""
    metadata = manifest.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    return isinstance(annotations, dict) and "podcourier/uid" in annotations


def _text(value: Any) -> Any:
    """People leave numbers and booleans unquoted."""
    return str(value).lower() if isinstance(value, int | float) else value


def _picked(value: Any, *keys: str) -> Any:
    """What has the wrong type is left as it is, for the record's check to name."""
    if isinstance(value, list):
        return [_picked(item, *keys) for item in value if isinstance(item, dict)]
    if isinstance(value, dict):
        return {key: _text(value[key]) for key in keys if value.get(key) is not None}
    return value


def _trimmed_metadata(metadata: Json) -> Json:
    trimmed: Json = _picked(metadata, "creationTimestamp", "deletionTimestamp")
    mend_times(trimmed, *trimmed)
    if isinstance(labels := metadata.get("labels"), dict) and labels:
        trimmed["labels"] = {name: "" if value is None else _text(value) for name, value in labels.items()}
    if owners := metadata.get("ownerReferences"):
        trimmed["ownerReferences"] = _picked(owners, "kind", "name")
    return trimmed


def _trimmed_spec(spec: Json) -> Json:
    trimmed: Json = _picked(spec, "nodeName", "restartPolicy")
    if isinstance(policy := trimmed.get("restartPolicy"), dict):
        trimmed["restartPolicy"] = _PRE_1_0_POLICIES.get(next(iter(policy), ""), "Always")
    if gates := spec.get("readinessGates"):
        trimmed["readinessGates"] = _picked(gates, "conditionType")
    for key in ("initContainers", "containers", "ephemeralContainers"):
        if containers := spec.get(key):
            trimmed[key] = _picked(containers, "name", "image", "restartPolicy")
    return trimmed


def _identity(metadata: Json, key: str) -> str:
    value = _text(metadata.get(key))
    if not isinstance(value, str | None):
        raise BadRecord(f"its metadata.{key} is not text")
    return clean_text((value or "").strip()[: NAME_LENGTH + 1])  # One too many is enough to be refused.


def seen_pod(manifest: Json) -> SeenPod:
    """Takes over a Kubernetes Pod object. Raises BadRecord only if there is no telling which pod it is."""
    metadata = manifest.get("metadata")
    if not isinstance(metadata, dict):
        raise BadRecord("it has no metadata")
    name, uid = _identity(metadata, "name"), _identity(metadata, "uid")
    if not name and not uid:
        raise BadRecord("it has no metadata.name")
    namespace = _identity(metadata, "namespace") or DEFAULT_NAMESPACE
    annotations = metadata.get("annotations")
    annotations = annotations if isinstance(annotations, dict) else {}
    is_mirror = bool(annotations.get(_MIRROR_OF)) and not is_our_mirror(manifest)
    if is_mirror:
        uid = _identity(annotations, _MIRROR_OF)
    has_own_uid = bool(uid)
    uid = uid or str(uuid.uuid5(_UID_SPACE, f"{namespace}/{name}"))

    spec = manifest.get("spec")
    spec = spec if isinstance(spec, dict) else {}
    pod = {"metadata": _trimmed_metadata(metadata), "spec": _trimmed_spec(spec)}
    status = manifest.get("status") or {}
    mend_status(status)
    record = {"UID": uid, "Name": name, "Namespace": namespace, "Status": status}
    try:
        record = fitted(record | {"Pod": {key: part for key, part in pod.items() if part}})
    except BadRecord as error:
        return SeenPod(uid, namespace, name, fault=str(error))
    probed = tuple(
        str(container.get("name"))
        for container in (*objects_in(spec.get("initContainers")), *objects_in(spec.get("containers")))
        if container.get("readinessProbe") or container.get("startupProbe")
    )
    return SeenPod(
        uid,
        namespace,
        name,
        pod=record["Pod"],
        status=record["Status"] or None,
        probed=probed,
        has_own_uid=has_own_uid,
        is_static=is_mirror or is_static(annotations),
        is_mirror=is_mirror,
    )
