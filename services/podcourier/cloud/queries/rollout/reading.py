"""Reads what the verdict on a roll-out needs. It uses only the public views, so a reader's login will do."""

from collections import defaultdict
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, Text, cast, func, select, union

from podcourier.cloud.queries.rollout.verdict import Crash, Pod, Site, Workload
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.views import PerDialect
from podcourier_schemas.health.images import ContainerImage, container_images, parse_image
from podcourier_schemas.health.workloads import is_one_off, swarm_service, systemd_unit
from podcourier_schemas.kubernetes import Json

_CANNOT_START = frozenset(
    {
        *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
        *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
        *("StartError", "ContainerCannotRun"),
    }
)
_BACKS_OFF = "CrashLoopBackOff"

_pod, _container, _crash, _change = views.pods.c, views.containers.c, views.crashes.c, views.history.c
_PodKey = tuple[str, str]  # Its node and UID.


class _Container(NamedTuple):
    name: str | None
    kind: str
    image: str | None  # The spec's.
    image_id: str | None
    reason: str | None


def _in_history(column: Any, row: Any, *conditions: Any, newest: bool) -> ColumnElement[Any]:
    """The column of the pod's oldest or newest row that meets the conditions."""
    # `id + 0` keeps Postgres from searching all history in the order of its primary key.
    order = PerDialect(row.id, row.id + 0)
    query = select(column).where(row.node == _pod.node, row.uid == _pod.uid, *conditions)
    return query.correlate(views.pods).order_by(order.desc() if newest else order).limit(1).scalar_subquery()


def _first_images() -> ColumnElement[Any]:
    """The first that the pod showed since its last restart."""
    row = views.history.alias().c
    return _in_history(row.images, row, row.restarts == _pod.restarts, newest=False)


def _steady_since() -> ColumnElement[datetime]:
    """When the pod's last unbroken run of history began: ready, with the same images and no restart."""
    last, other, first = (views.history.alias().c for _ in range(3))
    images = _in_history(cast(last.images, Text), last, newest=True)
    differs = ~other.ready | (other.restarts != _pod.restarts) | (cast(other.images, Text) != images)
    last_break = func.coalesce(_in_history(other.id, other, differs, newest=True), 0)
    return func.coalesce(
        _in_history(first.happened_at, first, first.id > last_break, newest=False), _pod.received_at
    )


def _blocked(containers: list[_Container], running: list[ContainerImage]) -> list[ContainerImage]:
    """A container that cannot start is trying the image of its spec. An init container holds up all."""
    stuck = [each for each in containers if each.reason in _CANNOT_START]
    backing_off = [each for each in containers if each.reason == _BACKS_OFF]
    if any(each.kind == "init" for each in stuck + backing_off):
        return [ContainerImage(each.name or "", each.image or "") for each in containers]
    names = {each.name for each in backing_off}
    declared = [ContainerImage(each.name or "", each.image or "", each.image_id or "") for each in stuck]
    return declared + [each for each in running if each.container in names]


def _running(status: Json, containers: list[_Container]) -> list[ContainerImage]:
    spec: dict[str, list[Json]] = {"containers": [], "initContainers": []}
    for each in containers:
        if each.kind == "sidecar":
            spec["initContainers"].append({"name": each.name, "image": each.image, "restartPolicy": "Always"})
        elif each.kind != "init":
            spec["containers"].append({"name": each.name, "image": each.image})
    return container_images(status, {"spec": spec})


def _containers(connection: Connection, wanted: Filter) -> dict[_PodKey, list[_Container]]:
    query = select(*_container["node", "uid", *_Container._fields]).where(*wanted.by_pod(views.containers))
    containers = defaultdict(list)
    for node, uid, *container in connection.execute(query.where(_container.kind != "ephemeral")).all():
        containers[node, uid].append(_Container(*container))
    return containers


def _add_first_tags(
    connection: Connection,
    wanted: Filter,
    pods: dict[_PodKey, Pod],
    containers: dict[_PodKey, list[_Container]],
) -> None:
    """Of a build's several tags, containerd reports the first. While it was created, the pod showed the right one."""
    as_declared = defaultdict(list)
    for key, pod in pods.items():
        for running, declared in product(pod.images, containers[key]):
            is_same_container = running.image_id and running.container == declared.name
            image = declared.image if is_same_container else None
            if image and parse_image(image) != parse_image(running.image):
                as_declared[key].append(running._replace(image=image))
    query = select(_pod.node, _pod.uid, _first_images()).where(*wanted.by_pod(views.pods))
    query = query.where(among(_pod.node, {node for node, _ in as_declared}))
    for node, uid, first in connection.execute(query):
        if first and (node, uid) in as_declared:
            pods[node, uid].images.extend(each for each in as_declared[node, uid] if each.image in first)


def _pods(connection: Connection, wanted: Filter) -> dict[_PodKey, Pod]:
    containers, pods = _containers(connection, wanted), {}
    columns = (
        *_pod["node", "uid", "name", "health", "cause", "phase", "labels", "status_json"],
        _steady_since(),
    )
    query = select(*columns).where(*wanted.by_pod(views.pods), _pod.health != "done")
    for node, uid, name, health, cause, phase, labels, status, steady_since in connection.execute(query):
        if not is_one_off(name, labels):
            pods[node, uid] = Pod(
                uid=uid,
                name=name,
                health=health,
                cause=cause,
                is_finished=phase in ("Succeeded", "Failed"),
                is_supervised=bool(systemd_unit(labels) or swarm_service(name, labels)),
                images=_running(status, containers[node, uid]),
                blocked=[],
                steady_since=steady_since,
            )
    _add_first_tags(connection, wanted, pods, containers)
    for key, pod in pods.items():
        if pod.health == "down":
            pod.blocked.extend(_blocked(containers[key], pod.images))
    return pods


def _add_crashes(connection: Connection, wanted: Filter, sites: dict[str, Site], since: datetime) -> None:
    """Add the recent crashes, and those of pods that are still down. An OR of the two would read every crash."""
    down = {(site.node, pod.uid) for site in sites.values() for pod in site.pods if pod.health == "down"}
    key = _crash["node", "uid", "pod", "container", "image", "exit_code", "reason"]
    query = select(*key, func.max(_crash.happened_at)).where(*wanted.by_pod(views.crashes)).group_by(*key)
    recent = query.where(_crash.happened_at >= since)
    of_down = query.where(
        among(_crash.node, {node for node, _ in down}), among(_crash.uid, {uid for _, uid in down})
    )
    for node, *crash in connection.execute(union(recent, of_down)):
        if node in sites:  # Crashes outlive a forgotten node.
            sites[node].crashes.append(Crash(*crash))

    crashed = among(_change.node, [site.node for site in sites.values() if site.crashes])
    images = cast(_change.images, Text)
    last = select(_change.node, images, func.max(_change.happened_at)).group_by(_change.node, images)
    was_up = last.where(*wanted.by_pod(views.history), crashed, _change.ready, ~_change.removed)
    for node, listed, at in connection.execute(was_up):
        if names := tuple(orjson.loads(listed)):
            sites[node].last_up[names] = at


def read_sites(connection: Connection, wanted: Filter, crashes_since: datetime) -> list[Site]:
    """The sites that `wanted` chooses, with or without the workload. Read them in one snapshot."""
    nodes = select(*views.nodes.c["node", "health", "stale", "cause", "backlog", "last_seen"])
    nodes = nodes.where(*wanted.sites_only().by_pod(views.nodes))
    sites = {row[0]: Site(*row) for row in connection.execute(nodes).all()}
    for (node, _), pod in sorted(_pods(connection, wanted).items(), key=lambda each: each[1].name):
        sites[node].pods.append(pod)
    workloads = select(*views.workloads.c["node", "health", "since", "cause"])
    workloads = workloads.where(*wanted.by_pod(views.workloads))
    for node, health, since, cause in connection.execute(workloads).all():
        if health != "done":
            sites[node].workloads.append(Workload(health, since, cause))
    _add_crashes(connection, wanted, sites, crashes_since)
    return list(sites.values())


def unknown_nodes(connection: Connection, names: tuple[str, ...]) -> set[str]:
    node = views.nodes.c.node
    return (
        set(names).difference(connection.scalars(select(node).where(among(node, names)))) if names else set()
    )
