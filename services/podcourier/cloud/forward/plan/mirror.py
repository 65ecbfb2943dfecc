"""Builds a mirror: a pod object that shows the status of a site's pod, and that no kubelet ever starts."""

import orjson

from podcourier.cloud.forward.plan import names
from podcourier_schemas.kubernetes import STATUS_LISTS, Json

# We delete a mirror with this grace period to show it as Terminating. It also marks that deletion as ours.
TERMINATING_GRACE_S = 365 * 86400

_EMPTY: Json = {}
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_COMMON_SPEC = {
    # Otherwise admission adds tolerations that evict the mirror once its Node has been unready for 300 s.
    "tolerations": [{"operator": "Exists"}],
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
}


def _containers(listed: list[Json], taken: set[str], may_be_sidecars: bool) -> list[Json]:
    containers = []
    for given in listed:
        name = names.dns_label(given.get("name") or "")
        while name in taken:
            name = names.dns_label(f"{name}.{len(taken)}")
        taken.add(name)
        image = (given.get("image") or "").strip() or "unknown"
        container = {"name": name, "image": image, "securityContext": _RESTRICTED}
        if may_be_sidecars and given.get("restartPolicy") == "Always":
            container["restartPolicy"] = "Always"
        containers.append(container)
    return containers


def _spec(node: str, record: Json) -> Json:
    """Only what kubectl's columns depend on. For a record with no Pod, it is derived from the status."""
    given, status = (record.get("Pod") or _EMPTY).get("spec") or _EMPTY, record["Status"]
    taken: set[str] = set()
    apps = given.get("containers") or status.get("containerStatuses") or [{"name": "unknown"}]
    inits = given.get("initContainers") or status.get("initContainerStatuses") or []
    policy = given.get("restartPolicy")
    gates = [gate.get("conditionType") for gate in given.get("readinessGates") or ()]
    return {
        "nodeName": node,
        "restartPolicy": policy if policy in ("Never", "OnFailure") else "Always",
        "containers": _containers(sorted(apps, key=lambda app: app.get("name") or ""), taken, False),
        "initContainers": _containers(inits, taken, bool(given.get("initContainers"))),
        "readinessGates": [{"conditionType": gate} for gate in sorted(filter(None, gates))],
    }


def mirror_of(node: str, full_name: str, record: Json) -> Json:
    """A mirror gets none of the pod's labels: a Service would route to it, and a ReplicaSet adopt it."""
    spec = _spec(node, record)
    namespace, _, name = full_name.partition("/")
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": {
            names.NODE_LABEL: names.label_value(node),
            names.NAMESPACE_LABEL: names.label_value(record["Namespace"]),
        },
        "annotations": {
            names.UID_ANNOTATION: record["UID"],
            names.POD_ANNOTATION: f"{node}/{record['Namespace']}/{record['Name']}",
            names.SPEC_HASH_ANNOTATION: names.short_hash(orjson.dumps(spec).decode()),
            # The server keeps this annotation immutable, so we recognise a mirror after any edit.
            names.MIRROR_ANNOTATION: names.MIRROR_PREFIX + record["UID"],
        },
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | _COMMON_SPEC}


def rename_containers(status: Json) -> None:
    """Give a normalized status the container names of its mirror's spec."""
    for key in STATUS_LISTS:
        for container in status[key] or ():
            container["name"] = names.dns_label(container.get("name", ""))
