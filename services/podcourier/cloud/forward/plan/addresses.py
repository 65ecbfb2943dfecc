"""A Node's addresses and kubelet port, to which the API server sends `kubectl logs`.

It takes the first address of the type that it prefers: a Hostname by default, and under kubeadm an InternalIP.
So with `--serve-logs`, the first address of every type that a Node has must be the cloud's.
"""

from typing import NamedTuple

from podcourier.cloud.forward.plan.sites import Role, Site
from podcourier.cloud.forward.plan.summaries import ApiNode
from podcourier_schemas.kubernetes import Json


class LogEndpoint(NamedTuple):
    """Where the API server reaches `--serve-logs`."""

    host: str
    port: int
    is_ip: bool


def _addresses(site: Site, endpoint: LogEndpoint | None) -> list[Json]:
    internal, first = site.row.addresses if site.row else (), []
    if endpoint is not None:
        first = [{"type": "Hostname", "address": endpoint.host}]
        # A name cannot go ahead of the site's own addresses as an InternalIP, so those are left out.
        internal = (endpoint.host, *internal) if endpoint.is_ip else ()
    return first + [{"type": "InternalIP", "address": ip} for ip in dict.fromkeys(internal)]


def address_status(site: Site, endpoint: LogEndpoint | None) -> Json:
    """These fields of the status of a Node that we create."""
    port = {"kubeletEndpoint": {"Port": endpoint.port if endpoint else 0}}
    return {"addresses": _addresses(site, endpoint) or None, "daemonEndpoints": port}


def address_changes(site: Site, node: ApiNode, endpoint: LogEndpoint | None) -> Json:
    """What to patch in the Node's status. The endpoint is set and removed while the site is offline too."""
    if site.role is not Role.MIRRORING:
        return {}
    parts = node.parts()
    if node.is_ours and (endpoint or parts["kubelet_port"]):
        wanted = _addresses(site, endpoint), endpoint.port if endpoint else 0
        return {} if wanted == (parts["addresses"], parts["kubelet_port"]) else address_status(site, endpoint)
    own = _addresses(site, None)
    is_due = site.is_current and (own or node.is_ours) and own != parts["addresses"]
    return {"addresses": own or None} if is_due else {}
