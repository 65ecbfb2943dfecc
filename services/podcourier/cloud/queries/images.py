"""Which images a workload runs, and where. Finished pods and one-offs are left out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

import orjson
from sqlalchemy import Connection, func, select

from podcourier.cloud.queries.fetching.rows import NamedRow, RowDict
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.assessor_tables import done_pod_rows
from podcourier.cloud.store.schema.tables import pod_rows
from podcourier_schemas.health.images import ContainerImage
from podcourier_schemas.health.traits import Traits

_container = views.containers.c
_pod, _done = pod_rows.c, done_pod_rows.c


def _container_conditions(wanted: Filter) -> list[Condition]:
    """They join each container to its row of `pod_rows`."""
    return [
        *wanted.by_name(_container.workload),
        *wanted.by_pod(views.containers),
        _container.kind != "ephemeral",
        _pod.node == _container.node,
        _pod.uid == _container.uid,
        func.coalesce(_pod.phase, "").not_in(["Succeeded", "Failed"]),
        _pod.health != "done",
        _pod.traits.bitwise_and(int(Traits.ONE_OFF)) == 0,
        ~select(_done.uid).where(_done.node == _container.node, _done.uid == _container.uid).exists(),
    ]


def _what_runs(row: NamedRow) -> ContainerImage:
    """The view has the spec's image, which is ahead of what runs while a new one is pulled."""
    declared = ContainerImage("", row.image, row.image_id or "")
    running = [declared._replace(image=image) for image in orjson.loads(row.images_json or "[]")]
    if row.kind == "init" or any(each.runs(row.image) for each in running):
        return declared
    return next((each for each in running if each.repository == declared.repository), declared)


def _version_order(image: str) -> list[tuple[int, str]]:
    """A sort key that puts 1.10 after 1.9."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split("([0-9]+)", image)]


def _builds(rows: Sequence[tuple[ContainerImage, NamedRow]]) -> list[RowDict]:
    """The distinct images of one repository, the newest first. Each keeps its first spelling."""
    builds: list[tuple[ContainerImage, RowDict]] = []
    for image, row in sorted(rows, key=lambda each: (_version_order(each[0].image), each[0].image_id)):
        if same := next((summary for known, summary in builds if known.same_build(image)), None):
            same["pods"] += row.pods
        else:
            builds.append((image, {"image": image.image, "pods": row.pods}))
    return [summary for _, summary in reversed(builds)]


def rollouts(connection: Connection, wanted: Filter) -> list[RowDict]:
    """Workloads that run more than one image of a repository, whatever their namespaces and containers' names.

    This is slow: it reads every pod that the filter selects.
    """
    key = *_container["workload", "namespace", "name", "kind", "image", "image_id"], _pod.images_json
    query = select(*key, func.count().label("pods")).where(
        *_container_conditions(wanted), _container.image != ""
    )
    groups: dict[tuple[str, str], list[tuple[ContainerImage, NamedRow]]] = defaultdict(list)
    for row in connection.execute(query.group_by(*key)):
        image = _what_runs(row)
        groups[row.workload, image.repository].append((image, row))
    found = []
    for (workload, _), rows in sorted(groups.items()):
        if len(images := _builds(rows)) > 1:
            commonest = max((row for _, row in rows), key=attrgetter("pods", "namespace"))
            names = {
                "workload": workload,
                "namespace": commonest.namespace,
                "container": commonest.name or "",
            }
            found.append(names | {"images": images})
    return found


def _image_summary(rows: Sequence[NamedRow]) -> RowDict:
    by_id = defaultdict(set)
    for row in rows:
        by_id[row.image_id or ""].add(row.node)
    return {
        "image": rows[0].image,
        "pods": sum(row.pods for row in rows),
        "ready": sum(row.pods for row in rows if row.ready and not row.stale),
        "stale": sum(row.pods for row in rows if row.stale),
        "nodes": sorted({row.node for row in rows}),
        "stale_nodes": sorted({row.node for row in rows if row.stale}),
        "builds": [{"image_id": id_ or None, "nodes": sorted(nodes)} for id_, nodes in sorted(by_id.items())],
    }


def images_by_container(connection: Connection, wanted: Filter) -> list[RowDict] | None:
    """The containers of one workload, each with its images and where they run. None if nothing matches."""
    key = _container["namespace", "name", "kind", "image", "image_id", "node", "stale", "ready"]
    query = select(*key, func.count().label("pods")).where(*_container_conditions(wanted)).group_by(*key)
    groups: dict[tuple[str, str, str], list[NamedRow]] = defaultdict(list)
    for row in connection.execute(query):
        groups[row.namespace, row.kind, row.name or ""].append(row)
    known = (
        select(view.c.node).where(*wanted.by_pod(view)).limit(1) for view in (views.pods, views.workloads)
    )
    if not groups and not any(map(connection.scalar, known)):
        return None
    containers = []
    for (namespace, kind, name), rows in sorted(groups.items()):
        rows.sort(key=lambda row: _version_order(row.image or ""), reverse=True)
        images = [_image_summary(list(same)) for _, same in groupby(rows, lambda row: row.image or "")]
        containers.append({"namespace": namespace, "container": name, "kind": kind, "images": images})
    return containers
