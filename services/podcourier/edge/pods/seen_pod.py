"""One pod as one source shows it. The Pod object is trimmed here, so that its secrets are never kept."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from podcourier.edge.pods.coerce import as_integer, coerce_status, coerce_times, objects_in
from podcourier.edge.pods.runtime.model import RuntimePod
from podcourier.edge.pods.truncate import truncate_record
from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.records import BadRecord, clean_text

_MIRROR_OF = "kubernetes.io/config.mirror"
_CONFIG_SOURCE = "kubernetes.io/config.source"
_UID_NAMESPACE = uuid.UUID("6f0f3c0e-5b53-4b0c-9d0a-706f64636f75")  # Generated UIDs depend on it: keep it.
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
    host: str = ""
    """The machine's host name, which its kubelet takes as the node's name unless told otherwise."""
    is_mirror: bool = False
    error: str | None = None
    """Why the pod is invalid. It still exists, so it must not be reported as removed."""
    unreadable: str | None = None
    """Why the runtime, which lists the pod, gives no status for it."""

    @property
    def images(self) -> dict[str, str]:
        """By container name, from the status, the spec and the runtime."""
        reported = (each for key in STATUS_LISTS for each in (self.status or {}).get(key) or ())
        running = {each.name: each.image for each in self.runtime.containers} if self.runtime else {}
        return _images(reported) | declared_images(self.pod) | running


def _images(containers: Iterable[Json]) -> dict[str, str]:
    return {each.get("name") or "": each.get("image") or "" for each in containers}


def declared_images(pod: Json) -> dict[str, str]:
    spec = pod.get("spec") or {}
    return _images(each for key in ("initContainers", "containers") for each in spec.get(key) or ())


def is_static(annotations: Mapping[str, Any]) -> bool:
    return annotations.get(_CONFIG_SOURCE) in ("file", "http")


def is_our_mirror(manifest: Json) -> bool:
    """Whether podcourier's forwarder created this pod."""
    metadata = manifest.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    return isinstance(annotations, dict) and "podcourier/uid" in annotations


def _as_text(value: Any) -> Any:
    """Hand-written YAML leaves numbers and booleans unquoted."""
    return str(value).lower() if isinstance(value, int | float) else value


def _pick(value: Any, *keys: str) -> Any:
    """Keep only these keys. A value of the wrong type is left for validation to report."""
    if isinstance(value, list):
        return [_pick(item, *keys) for item in value if isinstance(item, dict)]
    if isinstance(value, dict):
        return {key: _as_text(value[key]) for key in keys if value.get(key) is not None}
    return value


def _trimmed_metadata(metadata: Json) -> Json:
    trimmed: Json = _pick(metadata, "creationTimestamp", "deletionTimestamp")
    coerce_times(trimmed, *trimmed)
    if isinstance(labels := metadata.get("labels"), dict) and labels:
        trimmed["labels"] = {name: "" if value is None else _as_text(value) for name, value in labels.items()}
    if owners := metadata.get("ownerReferences"):
        trimmed["ownerReferences"] = _pick(owners, "kind", "name")
    return trimmed


def _trimmed_rule(rule: Json) -> Json:
    exit_codes = _pick(rule.get("exitCodes"), "operator", "values")
    if isinstance(exit_codes, dict) and isinstance(values := exit_codes.get("values"), list):
        exit_codes["values"] = list(map(as_integer, values))
    trimmed: Json = _pick(rule, "action")
    return trimmed | {"exitCodes": exit_codes} if exit_codes else trimmed


def _trimmed_spec(spec: Json) -> Json:
    trimmed: Json = _pick(spec, "nodeName", "restartPolicy")
    if isinstance(policy := trimmed.get("restartPolicy"), dict):
        trimmed["restartPolicy"] = _PRE_1_0_POLICIES.get(next(iter(policy), ""), "Always")
    if gates := spec.get("readinessGates"):
        trimmed["readinessGates"] = _pick(gates, "conditionType")
    for key in ("initContainers", "containers", "ephemeralContainers"):
        if containers := spec.get(key):
            trimmed[key] = _pick(containers, "name", "image", "restartPolicy")
            for kept, container in zip(objects_in(trimmed[key]), objects_in(containers), strict=False):
                if rules := objects_in(container.get("restartPolicyRules")):
                    kept["restartPolicyRules"] = list(map(_trimmed_rule, rules))
    return trimmed


def _identifier(metadata: Json, key: str) -> str:
    value = _as_text(metadata.get(key))
    if not isinstance(value, str | None):
        raise BadRecord(f"its metadata.{key} is not text")
    return clean_text((value or "").strip()[: NAME_LENGTH + 1])  # The + 1 lets validation refuse it.


def seen_pod(manifest: Json) -> SeenPod:
    """Convert a Kubernetes Pod object, modifying it. Raises BadRecord only if the pod cannot be identified."""
    metadata = manifest.get("metadata")
    if not isinstance(metadata, dict):
        raise BadRecord("it has no metadata")
    name, uid = _identifier(metadata, "name"), _identifier(metadata, "uid")
    if not name and not uid:
        raise BadRecord("it has no metadata.name")
    namespace = _identifier(metadata, "namespace") or DEFAULT_NAMESPACE
    annotations = metadata.get("annotations")
    annotations = annotations if isinstance(annotations, dict) else {}
    is_mirror = bool(annotations.get(_MIRROR_OF)) and not is_our_mirror(manifest)
    if is_mirror:
        uid = _identifier(annotations, _MIRROR_OF)
    has_own_uid = bool(uid)
    uid = uid or str(uuid.uuid5(_UID_NAMESPACE, f"{namespace}/{name}"))

    spec = manifest.get("spec")
    spec = spec if isinstance(spec, dict) else {}
    pod = {"metadata": _trimmed_metadata(metadata), "spec": _trimmed_spec(spec)}
    status = manifest.get("status") or {}
    coerce_status(status)
    record = {"UID": uid, "Name": name, "Namespace": namespace, "Status": status}
    try:
        record = truncate_record(record | {"Pod": {key: part for key, part in pod.items() if part}})
    except BadRecord as error:
        return SeenPod(uid, namespace, name, error=str(error))
    record = orjson.loads(orjson.dumps(record))  # orjson shares the keys among all pods, which saves memory.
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
