"""Which images a workload runs, and where."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from sqlalchemy import Connection, func, select

from podcourier.cloud.queries.fetching.rows import NamedRow, RowDict
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.store import views

_container = views.containers.c


def _container_conditions(wanted: Filter) -> list[Condition]:
    of_workloads = [*wanted.by_name(_container.workload), *wanted.by_pod(views.containers)]
    return [*of_workloads, _container.kind != "ephemeral"]


def _version_order(image: str) -> list[tuple[int, str]]:
    """A sort key that puts 1.10 after 1.9."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split("([0-9]+)", image)]


def rollouts(connection: Connection, wanted: Filter) -> list[RowDict]:
    """Containers that run more than one image. This is slow: it reads every pod that the filter selects."""
    key = (_container.workload, _container.namespace, _container.name)
    counts = func.count().label("pods"), func.count().over(partition_by=key).label("images")
    query = select(*key, _container.image, *counts).group_by(*key, _container.image)
    by_image = query.where(*_container_conditions(wanted), _container.image != "").subquery()
    images = defaultdict(list)
    for row in connection.execute(select(by_image).where(by_image.c.images > 1)):
        images[row.workload, row.namespace, row.name or ""].append({"image": row.image, "pods": row.pods})
    return [
        {"workload": workload, "namespace": namespace, "container": container}
        | {"images": sorted(found, key=lambda each: _version_order(each["image"]), reverse=True)}
        for (workload, namespace, container), found in sorted(images.items())
    ]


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
