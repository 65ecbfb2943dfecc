"""Matches a manifest, which has no UID, to the running pod that it describes."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from podcourier.edge.pods.merge import PodView
from podcourier_schemas.times import EPOCH


def name_prefixes(name: str) -> Iterator[str]:
    """For "a-b-c", yield "a-b-c", "a-b" and "a"."""
    while name:
        yield name
        name = name.rpartition("-")[0]


def manifests_and_namesakes(views: list[PodView]) -> list[str]:
    """The UIDs of the manifests, and of the pods that one of them could describe by its name."""
    names = {(view.pod.namespace, view.pod.name) for view in views if not view.pod.has_own_uid}
    return [
        pod.uid
        for pod, _, _ in (views if names else ())
        if any((pod.namespace, prefix) in names for prefix in name_prefixes(pod.name))
    ]


def _describes(manifest: PodView, views: list[PodView]) -> bool:
    """Whether the manifest is this pod's. A kubelet names a static pod after its manifest, plus -NODE."""
    pods = [view.pod for view in views]
    if any(view.source == manifest.source for view in views):
        return False
    if manifest.pod.name == pods[0].name:
        return True
    if not any(pod.is_static for pod in pods):
        return False
    for pod in pods:
        node = (pod.pod.get("spec") or {}).get("nodeName")
        if node and pod.name.endswith(f"-{node}"):
            return pod.name == f"{manifest.pod.name}-{node}"
    # Without the node's name, guess from the containers' names. A manifest with a status is a separate pod.
    names = {name for pod in pods for name in pod.images}
    return not manifest.pod.status and (not names or not names.isdisjoint(manifest.pod.images))


def match_manifests(views_by_uid: Mapping[str, list[PodView]], manifests: list[PodView]) -> dict[str, str]:
    """Map each manifest's generated UID to the UID of the pod that it describes.

    A pod takes the longest manifest name that fits. Of two pods, the shorter name wins, and then the newer.
    """
    by_name = {(view.pod.namespace, view.pod.name): view for view in manifests}
    matches = {}
    for views in sorted(views_by_uid.values(), key=_precedence):
        pod = views[0].pod
        for prefix in name_prefixes(pod.name):
            if (manifest := by_name.get((pod.namespace, prefix))) and _describes(manifest, views):
                matches[manifest.pod.uid] = pod.uid
                break
    return matches


def _precedence(views: list[PodView]) -> tuple[int, datetime, str]:
    """The highest gets the manifest. The UID breaks a tie, since each event changes the order of the pods."""
    created_at = max((view.pod.runtime and view.pod.runtime.created_at) or EPOCH for view in views)
    return -len(views[0].pod.name), created_at, views[0].pod.uid
