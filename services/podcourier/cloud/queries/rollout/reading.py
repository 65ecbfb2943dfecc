"""Reads what the verdict on a roll-out needs. It uses only the public views, so a reader's login will do."""

from collections import defaultdict
from datetime import datetime
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, Text, cast, func, select, tuple_

from podcourier.cloud.queries.fetching.rows import NamedRow
from podcourier.cloud.queries.rollout.verdict import Crash, Pod, Site, Workload
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.views import PerDialect
from podcourier_schemas.health.images import ContainerImage, container_images
from podcourier_schemas.health.workloads import is_one_off, swarm_service, systemd_unit

_CANNOT_START = frozenset(
    {
        *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
        *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
        *("StartError", "ContainerCannotRun"),
    }
)
_BACKS_OFF = "CrashLoopBackOff"

_pod, _container, _crash, _change = views.pods.c, views.containers.c, views.crashes.c, views.history.c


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


def _blocked(containers: list[NamedRow], running: list[ContainerImage]) -> list[ContainerImage]:
    """A container that cannot start is trying the image of its spec. An init container holds up all."""
    stuck = [each for each in containers if each.reason in _CANNOT_START]
    backing_off = [each for each in containers if each.reason == _BACKS_OFF]
    if any(each.kind == "init" for each in stuck + backing_off):
        return [ContainerImage(each.name or "", each.image or "") for each in containers]
    names = {each.name for each in backing_off}
    declared = [ContainerImage(each.name or "", each.image or "", each.image_id or "") for each in stuck]
    return declared + [each for each in running if each.container in names]


def _as_pod(row: NamedRow, containers: list[NamedRow]) -> Pod:
    spec: dict[str, list[dict[str, str]]] = {"containers": [], "initContainers": []}
    for each in containers:
        if each.kind == "sidecar":
            spec["initContainers"].append({"name": each.name, "image": each.image, "restartPolicy": "Always"})
        elif each.kind != "init":
            spec["containers"].append({"name": each.name, "image": each.image})
    images = container_images(row.status_json, {"spec": spec})
    # Of a build's several tags, containerd reports the first. While it was created, the pod showed the right one.
    started_as = {each.name: each.image for each in containers if each.image in (row.first_images or ())}
    images += [
        each._replace(image=started_as[each.container])
        for each in images
        if each.image_id and started_as.get(each.container, each.image) != each.image
    ]
    return Pod(
        uid=row.uid,
        name=row.name,
        health=row.health,
        cause=row.cause,
        is_finished=row.phase in ("Succeeded", "Failed"),
        is_supervised=bool(systemd_unit(row.labels) or swarm_service(row.name, row.labels)),
        images=images,
        blocked=_blocked(containers, images),
        steady_since=row.steady_since,
    )


def _pods(connection: Connection, wanted: Filter) -> dict[str, list[Pod]]:
    containers = defaultdict(list)
    query = select(*_container["node", "uid", "name", "kind", "image", "image_id", "reason"])
    for row in connection.execute(
        query.where(*wanted.by_pod(views.containers), _container.kind != "ephemeral")
    ):
        containers[row.node, row.uid].append(row)
    pods = defaultdict(list)
    query = select(*_pod["node", "uid", "name", "health", "cause", "phase", "labels", "status_json"])
    query = query.add_columns(
        _steady_since().label("steady_since"), _first_images().label("first_images")
    ).order_by(_pod.node, _pod.name)
    for row in connection.execute(query.where(*wanted.by_pod(views.pods), _pod.health != "done")):
        if not is_one_off(row.name, row.labels):
            pods[row.node].append(_as_pod(row, containers[row.node, row.uid]))
    return pods


def _add_crashes(connection: Connection, wanted: Filter, sites: dict[str, Site], since: datetime) -> None:
    down = select(_pod.node, _pod.uid).where(*wanted.by_pod(views.pods), _pod.health == "down")
    counts = (_crash.happened_at >= since) | tuple_(_crash.node, _crash.uid).in_(down)
    key = _crash["node", "uid", "pod", "container", "image", "exit_code", "reason"]
    query = select(*key, func.max(_crash.happened_at)).where(*wanted.by_pod(views.crashes), counts)
    for node, *crash in connection.execute(query.group_by(*key)):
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
    pods = _pods(connection, wanted)
    nodes = select(*views.nodes.c["node", "health", "stale", "cause", "backlog", "last_seen"])
    nodes = nodes.where(*wanted.sites_only().by_pod(views.nodes))
    sites = {row.node: Site(**row._asdict(), pods=pods[row.node]) for row in connection.execute(nodes)}
    workloads = select(*views.workloads.c["node", "health", "since", "cause"])
    for node, *row in connection.execute(workloads.where(*wanted.by_pod(views.workloads))):
        if (workload := Workload(*row)).health != "done":
            sites[node].workloads.append(workload)
    _add_crashes(connection, wanted, sites, crashes_since)
    return list(sites.values())


def unknown_nodes(connection: Connection, names: tuple[str, ...]) -> set[str]:
    node = views.nodes.c.node
    return (
        set(names).difference(connection.scalars(select(node).where(among(node, names)))) if names else set()
    )
