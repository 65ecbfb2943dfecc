"""What to write next for a site's Node and its Lease."""

import math
from datetime import UTC, datetime

from podcourier.cloud.forward.kube.client import Write, deletion
from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.sites import Role, Site
from podcourier.cloud.forward.plan.summaries import LEASE_DURATION_S, ApiNode
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import format_time, parse_time

NODE_HEARTBEAT_S = 300
_RENEWALS_PER_LEASE = 4
_MISSED_RENEWALS = 2.2  # Two, and room for the second to be late.
_LEASES_UNTIL_OFFLINE = 1.5  # A minute: a node controller, if there is one, acts after 50 s.

_LABELS = {
    names.EDGE_LABEL: "true",
    "node-role.kubernetes.io/edge": "",
    # Silent sites must not make the node controller think that the whole cluster is down.
    "node.kubernetes.io/exclude-disruption": "true",
    "node.kubernetes.io/exclude-from-external-load-balancers": "true",
}
_ANNOTATIONS = {names.CREATED_ANNOTATION: "true"}
_EDGE_TAINT = {"key": names.EDGE_LABEL, "value": "true", "effect": "NoSchedule"}
_STAND_IN_TAINT = {"key": names.STAND_IN, "value": "true", "effect": "NoSchedule"}
_HEALTHY = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}


def _conditions(current: list[Json], role: Role, now: datetime) -> list[Json] | None:
    """The Node's conditions while its site is online, or None if `current` will do."""
    stamp = format_time(now)
    by_type = {condition.get("type"): condition for condition in current}
    beat = parse_time(by_type.get("Ready", {}).get("lastHeartbeatTime") or "")
    is_due = beat is None or abs((now - beat).total_seconds()) >= NODE_HEARTBEAT_S
    for kind, healthy in _HEALTHY.items():
        old = by_type.get(kind, {})
        # What a kubelet last said of its memory or disk is better than our guess.
        is_from_kubelet = role is Role.STANDING_IN and kind != "Ready" and old.get("status") == "True"
        if old.get("status") != healthy and not is_from_kubelet:
            is_due = True
            why = {"reason": "SiteOnline", "message": "podcourier hears from the site"}
            old = {"type": kind, "status": healthy, "lastTransitionTime": stamp} | why
        by_type[kind] = old | {"lastHeartbeatTime": stamp}
    return list(by_type.values()) if is_due else None


def _addresses(site: Site) -> list[Json]:
    return [
        {"type": "InternalIP", "address": address} for address in (site.row.addresses if site.row else ())
    ]


def _creation(site: Site, now: datetime) -> Write:
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": site.name, "labels": _LABELS, "annotations": _ANNOTATIONS},
        "spec": {"unschedulable": True, "taints": [_EDGE_TAINT]},
        "status": {"conditions": _conditions([], Role.MIRRORING, now), "addresses": _addresses(site)},
    }
    return Write("POST", names.NODES, node, f"create Node {site.name}")


def _patch(name: str, node: ApiNode, subresource: str, changes: Json, description: str) -> Write:
    """Lists are replaced whole, so the version guards what others wrote in them."""
    metadata = changes.get("metadata", {}) | {"uid": node.uid, "resourceVersion": str(node.version)}
    return Write("PATCH", f"{names.NODES}/{name}{subresource}", changes | {"metadata": metadata}, description)


def plan_taints(name: str, node: ApiNode, role: Role) -> Write | None:
    """Also mends the labels of a Node that we created."""
    parts = node.parts()
    taints: list[Json] = parts["spec"].get("taints") or []
    is_ours = node.is_ours and role is Role.MIRRORING
    ours = [_EDGE_TAINT] if is_ours else [_STAND_IN_TAINT] if role is Role.STANDING_IN else []
    our_keys = {names.STAND_IN, *(taint["key"] for taint in ours)}
    others = [taint for taint in taints if taint["key"] not in our_keys]
    is_in_sync = [taint for taint in taints if taint not in others] == ours
    changes: Json = {"spec": {"taints": others + ours or None}}
    if is_ours:
        is_in_sync &= _LABELS.items() <= parts["labels"].items() and parts["is_annotated"]
        is_in_sync &= parts["spec"].get("unschedulable", False)
        changes["spec"]["unschedulable"] = True
        changes["metadata"] = {"labels": _LABELS, "annotations": _ANNOTATIONS}
    return (
        None if is_in_sync else _patch(name, node, "", changes, f"patch the taints and labels of Node {name}")
    )


def plan_node(site: Site, create_nodes: bool, now: datetime) -> Write | None:
    node, role = site.node, site.role
    if node is None:
        return _creation(site, now) if create_nodes and site.wants_node(now.timestamp()) else None
    if site.forgotten and node.is_ours and role is Role.MIRRORING:
        return (
            None
            if node.terminating
            else deletion(f"{names.NODES}/{site.name}", node.uid, f"delete Node {site.name}")
        )
    if write := plan_taints(site.name, node, role):
        return write
    if not site.online or role is Role.STANDING_BY:
        return None
    parts = node.parts()
    status: Json = {}
    if conditions := _conditions(parts["conditions"], role, now):
        status["conditions"] = conditions
    addresses = _addresses(site)
    if role is Role.MIRRORING and (addresses or node.is_ours) and addresses != parts["addresses"]:
        status["addresses"] = addresses or None
    if not status:
        return None
    return _patch(
        site.name, node, "/status", {"status": status}, f"patch the status of Node {site.name} (Ready)"
    )


def offline_due_at(site: Site) -> float:
    """On the monotonic clock, when a Node that we created must stop saying Ready."""
    node = site.node
    if site.online or site.role is not Role.MIRRORING or not (node and node.is_ours and node.ready):
        return math.inf
    return site.lease_changed_at + _LEASES_UNTIL_OFFLINE * (
        site.lease.duration_s if site.lease else LEASE_DURATION_S
    )


def mark_offline(name: str, node: ApiNode, now: datetime) -> Write:
    """The node controller's work, for a dedicated API server that has none."""
    unknown = {
        "status": "Unknown",
        "reason": names.SITE_OFFLINE,
        "message": "podcourier no longer hears from the site",
        "lastTransitionTime": format_time(now),
    }
    conditions = [c | unknown if c.get("type") in _HEALTHY else c for c in node.parts()["conditions"]]
    return _patch(
        name, node, "/status", {"status": {"conditions": conditions}}, f"mark Node {name} not ready"
    )


def lease_due_at(site: Site) -> float:
    """On the monotonic clock. A kubelet's silence is timed by ours: its own clock may be wrong."""
    lease, role = site.lease, site.role
    if role is Role.NO_NODE or not site.online:
        return math.inf
    duration = lease.duration_s if lease and role is not Role.MIRRORING else LEASE_DURATION_S
    interval = duration / _RENEWALS_PER_LEASE
    if role is Role.STANDING_BY:
        return site.lease_changed_at + _MISSED_RENEWALS * interval
    if lease is None or not lease.renewed_by_us:
        return -math.inf
    return site.lease_renewed_at + min(interval, LEASE_DURATION_S / _RENEWALS_PER_LEASE)


def renewal(site: Site, node: ApiNode, now: datetime) -> Write:
    stamp = now.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    annotations = {names.RENEWED_ANNOTATION: stamp}
    spec: Json = {"holderIdentity": site.name, "renewTime": stamp}
    if site.role is not Role.MIRRORING:
        annotations[names.STAND_IN] = "true"
    if site.role is Role.MIRRORING or site.lease is None:
        spec["leaseDurationSeconds"] = LEASE_DURATION_S
    owner = {"apiVersion": "v1", "kind": "Node", "name": site.name, "uid": node.uid}
    metadata = {"name": site.name, "annotations": annotations, "ownerReferences": [owner]}
    description = f"keep the Lease of Node {site.name} renewed"
    if site.lease is None:
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        return Write("POST", names.LEASES, lease, description)
    # With the version, a kubelet's renewal that we have not seen yet wins.
    metadata |= {"uid": site.lease.uid, "resourceVersion": str(site.lease.version)}
    return Write("PATCH", f"{names.LEASES}/{site.name}", {"metadata": metadata, "spec": spec}, description)
