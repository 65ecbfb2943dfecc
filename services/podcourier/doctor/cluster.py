"""Checks a cluster: whether the forwarder has its permissions, and how it would affect other workloads."""

import asyncio
import ipaddress
from typing import NamedTuple

from podcourier.cloud.forward.kube.client import Api
from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.failures import ApiError
from podcourier.cloud.forward.plan.steps import Write
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.doctor.findings import Finding
from podcourier.kubeconfig import load_access
from podcourier_schemas.kubernetes import Json

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_DAEMON_SETS = "/apis/apps/v1/daemonsets"
_DEDICATED = "A dedicated API server, as in the Compose stack, avoids these side effects."


class _Permission(NamedTuple):
    verb: str
    resource: str
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in {self.namespace}" if self.namespace else "")


def _needed(settings: ForwardSettings) -> list[_Permission]:
    watched = [("nodes", ""), ("pods", ""), ("leases", names.LEASE_NAMESPACE)]
    needed = [_Permission(verb, *resource) for resource in watched for verb in ("list", "watch")]
    if settings.dry_run:
        return needed
    return [
        *needed,
        *(_Permission(verb, "nodes") for verb in ("create", "delete") if settings.create_nodes),
        *(_Permission("patch", resource) for resource in ("nodes", "nodes/status", "pods/status")),
        *(_Permission(verb, "leases", names.LEASE_NAMESPACE) for verb in ("create", "patch")),
        _Permission("create", "pods", "" if settings.keep_namespaces else settings.mirror_namespace),
        _Permission("delete", "pods"),
        _Permission("create", "namespaces"),
    ]


async def _is_allowed(api: Api, permission: _Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = {
        "verb": permission.verb,
        "group": "coordination.k8s.io" if resource == "leases" else "",
        "resource": resource,
        "subresource": subresource,
        "namespace": permission.namespace,
    }
    review = await api.write(Write("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}}, "review"))
    return bool(review["status"]["allowed"])


async def _permissions(api: Api, settings: ForwardSettings) -> Finding:
    if missing := [str(needed) for needed in _needed(settings) if not await _is_allowed(api, needed)]:
        cure = "Grant the roles of deploy/kubernetes/rbac.yaml."
        return Finding("permissions", "failed", f"This user may not {', '.join(missing)}. {cure}")
    return Finding("permissions", "ok", "This user has every permission that the forwarder needs.")


async def _list_if_allowed(api: Api, path: str) -> list[Json]:
    """Empty if forbidden: the forwarder's role may not list everything that an administrator may."""
    try:
        return await api.items(path, {})
    except ApiError as error:
        if error.code == 403:
            return []
        raise


def _schedules_on_sites(daemon_set: Json) -> bool:
    spec = daemon_set["spec"]["template"]["spec"]
    is_confined = spec.get("nodeSelector") or (spec.get("affinity") or {}).get("nodeAffinity")
    return not is_confined and any(
        toleration.get("operator") == "Exists"
        and toleration.get("key") in (None, names.EDGE_LABEL)
        and toleration.get("effect") in (None, "NoSchedule")
        for toleration in spec.get("tolerations") or ()
    )


def _node_risks(others: list[Json], daemon_sets: list[Json]) -> list[Finding]:
    """The side effects of --create-nodes on a cluster that has other Nodes."""
    sharing = f"This cluster has other Nodes ({len(others)}), and --create-nodes adds one for each site."
    risks = {"shared cluster": f"{sharing} {_DEDICATED}"}
    specs = [node.get("spec") or {} for node in others]
    if cidr := next((spec["podCIDR"] for spec in specs if spec.get("podCIDR")), None):
        risks["pod CIDRs"] = (
            f"Each Node is given a /{ipaddress.ip_network(cidr, strict=False).prefixlen} of pod addresses, "
            "sites' Nodes too. When they run out, a new worker gets none. Leave room in --cluster-cidr."
        )
    if any(spec.get("providerID") for spec in specs):
        risks["cloud controller"] = (
            "A cloud controller deletes an unready Node that has no instance, so an offline site vanishes from "
            "kubectl until it is back. Use a dedicated API server, or read offline sites from SQL."
        )
    if tolerating := [names.full_name(d) for d in daemon_sets if _schedules_on_sites(d)]:
        risks["DaemonSets"] = (
            f"These tolerate the sites' taint, so each site's Node gets a pod that never starts: "
            f"{', '.join(tolerating)}. Give them a node affinity with `{names.EDGE_LABEL} DoesNotExist`."
        )
    return [Finding(check, "warning", detail) for check, detail in risks.items()]


async def _risks(api: Api, settings: ForwardSettings) -> list[Finding]:
    nodes = await _list_if_allowed(api, names.NODES)
    others = [node for node in nodes if not names.has_edge_label(node)]
    findings = []
    if settings.create_nodes and others:
        findings += _node_risks(others, await _list_if_allowed(api, _DAEMON_SETS))
    if not settings.create_nodes and len(others) == len(nodes):
        detail = f"No Node is labelled {names.EDGE_SELECTOR}. Label the sites' Nodes, or give --create-nodes."
        findings.append(Finding("edge Nodes", "warning", detail))
    scope = "/api/v1" if settings.keep_namespaces else f"{names.NAMESPACES}/{settings.mirror_namespace}"
    quotas = await _list_if_allowed(api, f"{scope}/resourcequotas")
    if limited := sorted({quota["metadata"]["namespace"] for quota in quotas}):
        cause = f"Mirrors count towards the quotas of {', '.join(limited)}."
        findings.append(Finding("quotas", "warning", f"{cause} Raise them, or use another namespace."))
    return findings


async def _check(settings: ForwardSettings) -> list[Finding]:
    async with Api(load_access(settings.kubeconfig, settings.context)) as api:
        try:
            version = (await api.get("/version")).get("gitVersion")
            reached = Finding("api server", "ok", f"{api.server} runs Kubernetes {version}.")
            return [reached, await _permissions(api, settings), *await _risks(api, settings)]
        except ApiError as error:
            return [Finding("api server", "failed", str(error))]


def check_cluster(settings: ForwardSettings) -> list[Finding]:
    """Changes nothing in the cluster. Raises PodcourierError for a kubeconfig that cannot be read."""
    return asyncio.run(_check(settings))
