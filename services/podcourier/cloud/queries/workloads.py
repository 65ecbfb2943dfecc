"""Workloads, and how far each image has been rolled out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby

from sqlalchemy import Connection, func, select

from podcourier.cloud.queries.pods import NOT_READY
from podcourier.cloud.queries.questions import AnyRow, NotFound, Paged, Question, Words
from podcourier.cloud.store import views
from podcourier.cloud.store.tables import pod_rows
from podcourier_schemas.kubernetes import Json

_pod, _container = views.pods.c, views.containers.c
_LASTING = _container.kind != "ephemeral"


class WorkloadsQuestion(Paged):
    q: Words = ""


def list_workloads(connection: Connection, question: WorkloadsQuestion, _: datetime) -> Json:
    # The names come from an index alone; only the pods of this page are read.
    name = pod_rows.c.workload
    names = select(name).group_by(name).subquery()
    matching = select(names).where(names.c.workload.icontains(question.q.strip(), autoescape=True))
    page = matching.order_by(names.c.workload).limit(question.limit).offset(question.offset)
    counts = (
        select(
            _pod.workload,
            func.count(_pod.node.distinct()).label("nodes"),
            func.count().label("pods"),
            func.count().filter(NOT_READY, ~_pod.stale).label("not_ready"),
            func.count().filter(_pod.stale).label("stale"),
        )
        .where(_pod.workload.in_(connection.scalars(page).all()))
        .group_by(_pod.workload)
        .order_by(_pod.workload)
    )
    total = connection.execute(select(func.count()).select_from(matching.subquery())).scalar_one()
    return question.page([row._asdict() for row in connection.execute(counts)], total)


def _version_order(image: str) -> list[tuple[int, str]]:
    """So that 1.10 comes after 1.9."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split("([0-9]+)", image)]


def list_rollouts(connection: Connection, question: Paged, _: datetime) -> Json:
    """Containers that run more than one image. This alone must read every pod."""
    whose = (_container.workload, _container.namespace, _container.name)
    by_image = (
        select(
            *whose,
            _container.image,
            func.count().label("pods"),
            func.count().over(partition_by=whose).label("images"),
        )
        .where(_LASTING, _container.image != "")
        .group_by(*whose, _container.image)
        .subquery()
    )
    images = defaultdict(list)
    for row in connection.execute(select(by_image).where(by_image.c.images > 1)):
        images[row.workload, row.namespace, row.name or ""].append({"image": row.image, "pods": row.pods})
    return question.cut(
        [
            {"workload": workload, "namespace": namespace, "container": container}
            | {"images": sorted(found, key=lambda each: _version_order(each["image"]), reverse=True)}
            for (workload, namespace, container), found in sorted(images.items())
        ]
    )


class WorkloadQuestion(Question):
    workload: Words
    namespace: Words | None = None


def _image(rows: Sequence[AnyRow]) -> Json:
    builds = defaultdict(set)
    for row in rows:
        builds[row.image_id or ""].add(row.node)
    return {
        "image": rows[0].image,
        "pods": sum(row.pods for row in rows),
        "ready": sum(row.pods for row in rows if row.ready and not row.stale),
        "stale": sum(row.pods for row in rows if row.stale),
        "nodes": sorted({row.node for row in rows}),
        "stale_nodes": sorted({row.node for row in rows if row.stale}),
        "builds": [
            {"image_id": id_ or None, "nodes": sorted(nodes)} for id_, nodes in sorted(builds.items())
        ],
    }


def show_workload(connection: Connection, question: WorkloadQuestion, _: datetime) -> Json:
    wanted = question.model_dump(exclude_none=True)
    kinds = [
        _container[name]
        for name in ("namespace", "name", "kind", "image", "image_id", "node", "stale", "ready")
    ]
    query = (
        select(*kinds, func.count().label("pods"))
        .where(_LASTING, *(_container[name] == value for name, value in wanted.items()))
        .group_by(*kinds)
    )
    containers: dict[tuple[str, str, str], list[AnyRow]] = defaultdict(list)
    for row in connection.execute(query):
        containers[row.namespace, row.kind, row.name or ""].append(row)
    any_pod = select(_pod.uid).where(*(_pod[name] == value for name, value in wanted.items())).limit(1)
    if not containers and not connection.execute(any_pod).first():
        raise NotFound(f"No live pod belongs to the workload {question.workload}.")
    answer = []
    for (namespace, kind, name), rows in sorted(containers.items()):
        rows.sort(key=lambda row: _version_order(row.image or ""), reverse=True)
        images = [_image(list(same)) for _, same in groupby(rows, lambda row: row.image or "")]
        answer.append({"namespace": namespace, "container": name, "kind": kind, "images": images})
    return {"workload": question.workload, "containers": answer}
