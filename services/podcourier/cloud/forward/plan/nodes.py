"""What to do next for a site's Node and its Lease. `monotonic` is the monotonic clock's present value."""

import math
from datetime import UTC, datetime

from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.addresses import LogEndpoint, address_changes, address_status
from podcourier.cloud.forward.plan.sites import Role, Site
from podcourier.cloud.forward.plan.steps import Recheck, Write, deletion
from podcourier.cloud.forward.plan.summaries import LEASE_DURATION_S, ApiNode
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import format_time, parse_time

_NODE_HEARTBEAT_S = 300
_RENEWALS_PER_LEASE = 4
_MISSED_RENEWALS = 2.2  # We stand in for a kubelet that has missed two renewals. The 0.2 allows for delay.
_LEASES_UNTIL_OFFLINE = 1.5  # 60 s, so that a node controller, which waits 50 s, acts first.

_LABELS = {
    names.EDGE_LABEL: "true",
    "node-role.kubernetes.io/edge": "",
    # Offline sites must not make the node controller think that the whole cluster is down.
    "node.kubernetes.io/exclude-disruption": "true",
    "node.kubernetes.io/exclude-from-external-load-balancers": "true",
}
_ANNOTATIONS = {names.CREATED_ANNOTATION: "true"}
_EDGE_TAINT = {"key": names.EDGE_LABEL, "value": "true", "effect": "NoSchedule"}
_STAND_IN_TAINT = {"key": names.STAND_IN, "value": "true", "effect": "NoSchedule"}
_HEALTHY = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}


def _conditions(current: list[Json], role: Role, now: datetime) -> list[Json] | None:
    """The Node's conditions while its site's rows are current, or None if `current` needs no change."""
    stamp = format_time(now)
    by_type = {condition.get("type"): condition for condition in current}
    beat = parse_time(by_type.get("Ready", {}).get("lastHeartbeatTime") or "")
    is_due = beat is None or abs((now - beat).total_seconds()) >= _NODE_HEARTBEAT_S
    for kind, healthy in _HEALTHY.items():
        old = by_type.get(kind, {})
        # Keep a pressure condition that the kubelet reported: we cannot measure memory or disk.
        is_from_kubelet = role is Role.STANDING_IN and kind != "Ready" and old.get("status") == "True"
        if old.get("status") != healthy and not is_from_kubelet:
            is_due = True
            why = {"reason": names.SITE_ONLINE, "message": "podcourier hears from the site"}
            old = {"type": kind, "status": healthy, "lastTransitionTime": stamp} | why
        by_type[kind] = old | {"lastHeartbeatTime": stamp}
    return list(by_type.values()) if is_due else None


def _unknown(site: Site, conditions: list[Json], now: datetime) -> list[Json]:
    why = site.row.stale_reason if site.row else None
    unknown = {
        "status": "Unknown",
        "reason": names.SITE_OFFLINE,
        "message": f"podcourier has no current status of the site ({why or 'offline'})",
        "lastTransitionTime": format_time(now),
    }
    return [c | unknown if c.get("type") in _HEALTHY else c for c in conditions]


def _creation(site: Site, now: datetime, endpoint: LogEndpoint | None) -> Write:
    conditions = _conditions([], Role.MIRRORING, now) or []
    # A site that has reported and left, as `edge --once` does, is Ready until its Lease would have run out.
    if site.row and site.row.present and not site.is_current:
        conditions = _unknown(site, conditions, now)
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": site.name, "labels": _LABELS, "annotations": _ANNOTATIONS},
        "spec": {"unschedulable": True, "taints": [_EDGE_TAINT]},
        "status": {"conditions": conditions} | address_status(site, endpoint),
    }
    return Write("POST", names.NODES, node, f"create Node {site.name}")


def _patch(name: str, node: ApiNode, subresource: str, changes: Json, description: str) -> Write:
    """A merge patch replaces whole lists, so the version precondition protects others' entries in them."""
    metadata = changes.get("metadata", {}) | {"uid": node.uid, "resourceVersion": str(node.version)}
    return Write("PATCH", f"{names.NODES}/{name}{subresource}", changes | {"metadata": metadata}, description)


def plan_taints(name: str, node: ApiNode, role: Role) -> Write | None:
    """Also restores the labels, annotation and `unschedulable` of a Node that we created."""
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
    description = f"patch the taints and labels of Node {name}"
    return None if is_in_sync else _patch(name, node, "", changes, description)


def plan_not_ready_annotation(name: str, node: ApiNode, is_wanted: bool) -> Write | None:
    if is_wanted == node.has_not_ready_annotation:
        return None
    changes = {"metadata": {"annotations": {names.NOT_READY_ANNOTATION: "true" if is_wanted else None}}}
    return _patch(name, node, "", changes, f"note whether the kubelet of Node {name} was ready")


def plan_node(
    site: Site, create_nodes: bool, now: datetime, monotonic: float, endpoint: LogEndpoint | None = None
) -> Write | Recheck | None:
    name, node, role = site.name, site.node, site.role
    if node is None:
        return _creation(site, now, endpoint) if create_nodes and site.wants_node(now.timestamp()) else None
    is_ours = node.is_ours and role is Role.MIRRORING
    # A kubelet's Ready=False is noted once the kubelet is cut off, so that it outlasts a restart of the cloud.
    is_unready = site.kubelet_is_unready
    until_cut_off = _stand_in_at(site) - monotonic if role is Role.STANDING_BY else 0
    wants_note = is_unready and (until_cut_off <= 0 or node.has_not_ready_annotation)
    note = plan_not_ready_annotation(name, node, wants_note)
    if site.forgotten and is_ours:
        if not node.terminating:
            return deletion(f"{names.NODES}/{name}", node.uid, f"delete Node {name}")
    elif write := note or plan_taints(name, node, role) or _plan_status(site, node, now, endpoint):
        return write
    if is_unready and not node.has_not_ready_annotation:
        return Recheck(until_cut_off)
    if site.is_current:
        return Recheck(_NODE_HEARTBEAT_S / 2)
    if not (node.ready and (is_ours or node.marked_ready)) or role is Role.STANDING_BY:
        return None
    duration = site.lease.duration_s if site.lease else LEASE_DURATION_S
    left = site.lease_changed_at + _LEASES_UNTIL_OFFLINE * duration - monotonic
    return Recheck(min(left, _NODE_HEARTBEAT_S / 2)) if left > 0 else _mark_offline(site, node, now)


def _plan_status(site: Site, node: ApiNode, now: datetime, endpoint: LogEndpoint | None) -> Write | None:
    status = address_changes(site, node, endpoint)
    is_ready = site.is_current and site.role is not Role.STANDING_BY and not site.kubelet_is_unready
    if is_ready and (conditions := _conditions(node.parts()["conditions"], site.role, now)):
        status["conditions"] = conditions
    description = f"patch the status of Node {site.name} ({'Ready' if is_ready else 'its addresses'})"
    return _patch(site.name, node, "/status", {"status": status}, description) if status else None


def _mark_offline(site: Site, node: ApiNode, now: datetime) -> Write:
    """Do the node controller's work, for a dedicated API server that has none."""
    status = {"conditions": _unknown(site, node.parts()["conditions"], now)}
    return _patch(site.name, node, "/status", {"status": status}, f"mark Node {site.name} not ready")


def _stand_in_at(site: Site) -> float:
    """On the monotonic clock. A kubelet's renewTime is not used, since its clock may be wrong."""
    duration = site.lease.duration_s if site.lease else LEASE_DURATION_S
    return site.lease_changed_at + _MISSED_RENEWALS * duration / _RENEWALS_PER_LEASE


def _lease_due_at(site: Site) -> float:
    lease, role = site.lease, site.role
    if role is Role.NO_NODE or not site.is_current:
        return math.inf
    if role is Role.STANDING_BY:
        return _stand_in_at(site)
    if lease is None or not lease.renewed_by_us:
        return -math.inf
    duration = LEASE_DURATION_S if role is Role.MIRRORING else min(lease.duration_s, LEASE_DURATION_S)
    return site.lease_renewed_at + duration / _RENEWALS_PER_LEASE


def next_lease_check(site: Site, monotonic: float) -> Recheck | None:
    return None if (due_at := _lease_due_at(site)) == math.inf else Recheck(max(due_at - monotonic, 0.1))


def plan_lease(site: Site, now: datetime, monotonic: float) -> Write | None:
    if site.node is None or _lease_due_at(site) > monotonic:
        return None
    stamp = now.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    annotations = {names.RENEWED_ANNOTATION: stamp}
    spec: Json = {"holderIdentity": site.name, "renewTime": stamp}
    if site.role is not Role.MIRRORING:
        annotations[names.STAND_IN] = "true"
    if site.role is Role.MIRRORING or site.lease is None:
        spec["leaseDurationSeconds"] = LEASE_DURATION_S
    owner = {"apiVersion": "v1", "kind": "Node", "name": site.name, "uid": site.node.uid}
    metadata = {"name": site.name, "annotations": annotations, "ownerReferences": [owner]}
    description = f"keep the Lease of Node {site.name} renewed"
    if site.lease is None:
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        return Write("POST", names.LEASES, lease, description)
    # The version precondition fails if a kubelet has renewed the Lease since we last saw it.
    metadata |= {"uid": site.lease.uid, "resourceVersion": str(site.lease.version)}
    return Write("PATCH", f"{names.LEASES}/{site.name}", {"metadata": metadata, "spec": spec}, description)
