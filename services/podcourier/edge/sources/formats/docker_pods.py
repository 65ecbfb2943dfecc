"""Groups an engine's containers into pods: a Podman pod's, a kubelet's, and else each by itself."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from podcourier.edge.pods.runtime.containers import non_empty
from podcourier.edge.pods.runtime.model import RuntimeContainer, RuntimePod, State
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.formats.docker_inspect import Inspection, KubernetesPod
from podcourier_schemas.health.workloads import COMPOSE_PROJECT, SWARM_STACK
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.times import EPOCH

_POLICIES = ["Always", "OnFailure", "Never"]  # A pod has the first that one of its containers has.


def _is_init(one: Inspection, members: Sequence[Inspection]) -> bool:
    """Podman's API does not mark an init container. But it succeeds before the others start."""
    run = one.container
    if run.state is not State.EXITED or run.exit_code or run.message or one.policy != "Never":
        return False
    others = [each.container for each in members if each is not one]
    if others and all(each.state is State.CREATED for each in others):
        return True
    starts = [each.started_at or EPOCH for each in others if each.state is State.RUNNING or each.exit_code]
    return bool(starts) and run.finished_at is not None and run.finished_at <= min(starts)


def _engine_pod(uid: str, name: str, group: Sequence[Inspection]) -> SeenPod:
    """From one container, or from a Podman pod's. Its infra container is not listed."""
    infras = [one for one in group if one.pod and one.pod.is_infra]
    members = sorted(
        (one for one in group if not (one.pod and one.pod.is_infra)), key=lambda one: one.container.name
    )
    labels = {
        label: value
        for member in members
        for label, value in member.labels.items()
        if all(other.labels.get(label, value) == value for other in members)
    }
    created_at = min(filter(None, (each.container.created_at for each in group)), default=None)
    inits = [member.container for member in members if _is_init(member, members)]
    apps = [member.container for member in members if member.container not in inits]

    def declared(containers: list[RuntimeContainer]) -> list[dict[str, str]]:
        return [{"name": container.name, "image": container.image} for container in containers]

    spec = non_empty(
        restartPolicy=min((member.policy for member in members), key=_POLICIES.index, default=""),
        initContainers=declared(sorted(inits, key=lambda init: init.finished_at or EPOCH)),
        containers=declared(apps),
    )
    pod = {"metadata": non_empty(labels=labels or None, creationTimestamp=created_at), "spec": spec}
    ips = next((each.ips for each in (*infras, *members) if each.ips), ())
    namespace = labels.get(SWARM_STACK) or labels.get(COMPOSE_PROJECT) or DEFAULT_NAMESPACE
    return SeenPod(uid, namespace, name, pod, runtime=RuntimePod((*inits, *apps), created_at, ips))


def _kubernetes_pod(names: KubernetesPod, group: Sequence[Inspection]) -> SeenPod:
    """The pod as the CRI would show it, so that it merges with its kubelet's or its cluster's view."""
    sandboxes = [one for one in group if one.kubernetes and one.kubernetes.is_sandbox]
    current = max(
        sandboxes or group, key=lambda one: (one.container.attempt, one.container.created_at or EPOCH)
    )
    containers = [one.container for one in group if one.kubernetes and not one.kubernetes.is_sandbox]
    created_at = min(filter(None, (each.container.created_at for each in group)), default=None)
    is_ready = any(one.container.state is State.RUNNING for one in sandboxes or group)
    return SeenPod(
        names.uid,
        names.namespace,
        names.name,
        pod=non_empty(metadata={"labels": current.labels} if current.labels else None),
        runtime=RuntimePod(tuple(containers), created_at, current.ips, is_ready),
        is_static=any(one.kubernetes and one.kubernetes.is_static for one in group),
    )


def _pod_uid(one: Inspection) -> str:
    return one.kubernetes.uid if one.kubernetes else one.pod.id if one.pod else one.id


def pod_of(group: Sequence[Inspection]) -> SeenPod:
    """`group` is the containers of one pod."""
    first = group[0]
    if first.kubernetes:
        return _kubernetes_pod(first.kubernetes, group)
    return _engine_pod(_pod_uid(first), first.pod.name if first.pod else first.container.name, group)


class Member(NamedTuple):
    inspection: Inspection
    problem: str | None = None  # Why it cannot be inspected now. Its pod is then unreadable.


class EnginePods:
    """An engine's pods. One is built again only when one of its containers changes."""

    def __init__(self) -> None:
        self.pods: dict[str, SeenPod] = {}
        self._members: dict[str, dict[str, Member]] = defaultdict(dict)  # By their pod's UID, and their id.
        self.pod_uids: dict[str, str] = {}  # By container id.
        self._outdated: dict[str, None] = {}  # UIDs, in order. They stay if a bug interrupts `update`.

    def update(self, containers: Mapping[str, Member | None]) -> dict[str, SeenPod | None]:
        """Return the pods that this changes. None stands for a container or a pod that is gone."""
        for container_id, member in sorted(containers.items()):
            if (uid := self.pod_uids.get(container_id)) is not None:
                if self._members[uid][container_id] == member:
                    continue
                del self._members[uid][container_id], self.pod_uids[container_id]
                self._outdated[uid] = None
            if member:
                self.pod_uids[container_id] = uid = _pod_uid(member.inspection)
                self._members[uid][container_id] = member
                self._outdated[uid] = None
        changed = {uid: self._rebuild(uid) for uid in self._outdated}
        self._outdated = {}
        return changed

    def _rebuild(self, uid: str) -> SeenPod | None:
        members = [member for _, member in sorted(self._members[uid].items())]
        if not members:
            del self._members[uid]
            self.pods.pop(uid, None)
            return None
        pod = pod_of([member.inspection for member in members])
        if problems := [member.problem for member in members if member.problem]:
            pod = dataclasses.replace(pod, runtime=None, unreadable=problems[-1])
        self.pods[uid] = pod
        return pod
