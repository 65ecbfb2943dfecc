"""Names a pod's workload, so that the name is the same after the pod is recreated and at every site."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.messages import DEFAULT_NAMESPACE

COMPOSE_PROJECT = "com.docker.compose.project"
COMPOSE_SERVICE = "com.docker.compose.service"
COMPOSE_ONE_OFF = "com.docker.compose.oneoff"
SWARM_STACK = "com.docker.stack.namespace"
SWARM_SERVICE = "com.docker.swarm.service.name"
SYSTEMD_UNIT = "PODMAN_SYSTEMD_UNIT"
_TEMPLATE_HASH = "pod-template-hash"
_JOB_NAMES = ("batch.kubernetes.io/job-name", "job-name")
_STATEFUL_POD = "statefulset.kubernetes.io/pod-name"
_DAEMON_GENERATION = "pod-template-generation"
CONTROLLER_LABELS = (_TEMPLATE_HASH, *_JOB_NAMES, _STATEFUL_POD, _DAEMON_GENERATION)

_EMPTY: Json = {}
_HASH_LETTERS = frozenset("bcdfghjklmnpqrstvwxz0123456789")
# A CronJob's Job ends in its scheduled time: Unix minutes, or seconds before Kubernetes 1.21. A date is neither.
_SCHEDULED_TIME = re.compile(r"(?<=.)-(?:(?:2[5-9]|[3-9][0-9])[0-9]{6}|1[4-9][0-9]{7}0)$")
_STATIC_UID = re.compile("[0-9a-f]{32}")
# The service, the slot or the node's id, and the task's id.
_SWARM_TASK = re.compile(r"(.+)\.(?:[0-9]+|[0-9a-z]{25})\.[0-9a-z]{25}")
_STACK = re.compile(rf"[-.\w]{{1,{NAME_LENGTH}}}", re.ASCII)
_RUN_SUFFIX = re.compile(r"(?:-run-|_run_(?:[0-9]+_)?)[0-9a-f]{12}$")

_Labels = Mapping[str, str]


class Workload(NamedTuple):
    namespace: str
    name: str


def is_one_off(name: str, labels: _Labels) -> bool:
    """The label tells, and else the name that Compose gives to the container."""
    if COMPOSE_ONE_OFF in labels:
        return labels[COMPOSE_ONE_OFF].lower() == "true"
    service = labels.get(COMPOSE_SERVICE)
    return bool(service and (run := _RUN_SUFFIX.search(name)) and name[: run.start()].endswith(service))


def systemd_unit(labels: _Labels) -> str:
    return labels.get(SYSTEMD_UNIT, "").removesuffix(".service")


def swarm_service(name: str, labels: _Labels) -> tuple[str, str] | None:
    """The stack, which may be empty, and the service. Without labels, a stack is taken to end at the first `_`."""
    if service := labels.get(SWARM_SERVICE):
        stack = labels.get(SWARM_STACK, "")
        return stack, (stack and service.removeprefix(f"{stack}_")) or service
    if name[-26:-25] == "." and (task := _SWARM_TASK.fullmatch(name)):
        stack, _, service = task[1].partition("_")
        return (stack, service) if stack and service else ("", task[1])
    return None


def controller_name(name: str, labels: _Labels) -> str | None:
    """From the labels that Kubernetes' controllers set, for a source that shows no owners."""
    if template_hash := labels.get(_TEMPLATE_HASH):
        stem, found, _ = name.rpartition(f"-{template_hash}")
        return stem if found else name
    for label in _JOB_NAMES:
        if job := labels.get(label):
            return _SCHEDULED_TIME.sub("", job)
    if _STATEFUL_POD in labels or _DAEMON_GENERATION in labels:
        return name.rpartition("-")[0] or name
    return None


def _owner_name(kind: str | None, name: str, labels: _Labels) -> str:
    if kind == "ReplicaSet":
        stem, _, suffix = name.rpartition("-")
        is_hash = 5 <= len(suffix) <= 10 and _HASH_LETTERS.issuperset(suffix)
        if stem and (is_hash or suffix == labels.get(_TEMPLATE_HASH)):
            return stem
    return _SCHEDULED_TIME.sub("", name) if kind == "Job" else name


def _without_node(name: str, *nodes: str | None) -> str:
    """A kubelet names a static pod after its manifest and its node."""
    suffixes = (f"-{node.lower()}" for node in nodes if node)
    return next((name.removesuffix(suffix) for suffix in suffixes if name.endswith(suffix)), "") or name


def _name(node: str, uid: str, name: str, pod: Json) -> str:
    metadata = pod.get("metadata") or _EMPTY
    labels, static_at = metadata.get("labels") or _EMPTY, None
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("kind") == "Node":
            static_at = owner.get("name") or node
        elif owner.get("name"):
            return _owner_name(owner.get("kind"), owner["name"], labels)
    if named := labels.get(COMPOSE_SERVICE) or systemd_unit(labels) or controller_name(name, labels):
        return str(named)
    if static_at or _STATIC_UID.fullmatch(uid):
        return _without_node(name, static_at, (pod.get("spec") or _EMPTY).get("nodeName"), node)
    return name


def workload_of(node: str, uid: str, namespace: str, name: str, pod: Json | None) -> Workload:
    """`node` is the site's name, and the rest is a record's. The namespace is the pod's own too."""
    pod = pod or _EMPTY
    if swarm := swarm_service(name, (pod.get("metadata") or _EMPTY).get("labels") or _EMPTY):
        stack, service = swarm
        in_stack = stack if namespace == DEFAULT_NAMESPACE and _STACK.fullmatch(stack) else namespace
        return Workload(in_stack, service[:NAME_LENGTH])
    return Workload(namespace, _name(node, uid, name, pod)[:NAME_LENGTH])
