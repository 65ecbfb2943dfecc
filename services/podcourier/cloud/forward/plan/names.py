"""Our labels and annotations, the API's paths, and valid Kubernetes names made from a site's text."""

import hashlib
import re
import sys

from podcourier_schemas.kubernetes import Json

EDGE_LABEL = "podcourier/edge"
EDGE_SELECTOR = f"{EDGE_LABEL}=true"
NODE_LABEL = "podcourier/node"
NAMESPACE_LABEL = "podcourier/namespace"

UID_ANNOTATION = "podcourier/uid"
POD_ANNOTATION = "podcourier/pod"
SPEC_HASH_ANNOTATION = "podcourier/shape"
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
MIRROR_PREFIX = "podcourier:"
CREATED_ANNOTATION = "podcourier/created"
RENEWED_ANNOTATION = "podcourier/renewed"
# On a Node whose kubelet last said Ready=False. The node controller overwrites the condition itself.
NOT_READY_ANNOTATION = "podcourier/kubelet-not-ready"
STAND_IN = "podcourier/stand-in"  # A taint on a Node, and an annotation on its Lease.
SITE_ONLINE = "SiteOnline"  # The reason in a Node's conditions when the forwarder marked it ready.
SITE_OFFLINE = "SiteOffline"  # The reason in a Node's conditions when the forwarder marked it not ready.

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"
NAMESPACES = "/api/v1/namespaces"
LEASE_NAMESPACE = "kube-node-lease"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{LEASE_NAMESPACE}/leases"

_LABEL_LENGTH = 63
_SUBDOMAIN_LENGTH = 253
_DNS_LABEL = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_LABEL_VALUE = re.compile("[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?")
_NOT_IN_LABEL = re.compile("[^-a-z0-9]+")


def has_edge_label(node: Json) -> bool:
    return (node["metadata"].get("labels") or {}).get(EDGE_LABEL) == "true"


def short_hash(*parts: str) -> str:
    return hashlib.blake2b("/".join(parts).encode(), digest_size=5).hexdigest()


def _slug(text: str) -> str:
    return _NOT_IN_LABEL.sub("-", text.lower()).strip("-")


def _hashed(stem: str, suffix: str, length: int) -> str:
    return f"{stem[: length - len(suffix) - 1].rstrip('-.')}-{suffix}".lstrip("-")


def dns_label(text: str) -> str:
    """For a namespace or a container. Text that had to change gets a hash, so that names stay distinct."""
    return text if _DNS_LABEL.fullmatch(text) else _hashed(_slug(text), short_hash(text), _LABEL_LENGTH)


def label_value(text: str) -> str:
    return text if _LABEL_VALUE.fullmatch(text) else dns_label(text)


def mirror_name(node: str, namespace: str, name: str) -> str:
    stem = ".".join(filter(None, map(_slug, f"{name}-{node}".split("."))))
    return _hashed(stem, short_hash(node, namespace, name), _SUBDOMAIN_LENGTH)


def possible_nodes(mirror: str) -> list[str]:
    """Every text that may be the node in this mirror's name, unless the name was cut to fit."""
    stem = mirror.rpartition("-")[0]
    return [stem, *(stem[separator.end() :] for separator in re.finditer("[-.]", stem))]


def full_name(item: Json) -> str:
    return sys.intern(f"{item['metadata']['namespace']}/{item['metadata']['name']}")


def namespace_of(full_name: str) -> str:
    return full_name.partition("/")[0]


def pod_path(full_name: str) -> str:
    return f"{NAMESPACES}/{full_name.replace('/', '/pods/', 1)}"
