"""Which images a workload runs, and where. Finished pods and one-offs are left out.

A workload's containers are compared by their image's repository, whatever their namespaces and names. One that runs
more than one build is in a roll-out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import orjson
from sqlalchemy import ColumnElement, Connection, func, select

from podcourier.cloud.queries.fetching.rows import NamedRow, RowDict
from podcourier.cloud.queries.selection.filters import Condition, Filter
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.assessor_tables import done_pod_rows
from podcourier.cloud.store.schema.tables import pod_rows
from podcourier_schemas.health.images import ContainerImage, parse_image
from podcourier_schemas.health.traits import Traits

_container = views.containers.c
_pod, _done = pod_rows.c, done_pod_rows.c
_Key = TypeVar("_Key", bound=Hashable)


class _Use(NamedTuple):
    """The containers of `row.pods` pods that are alike."""

    row: NamedRow
    image: ContainerImage
    compared_with: tuple[str, bool, str]  # The repository, whether it is an init container, and a name or "".

    @property
    def reference(self) -> str:
        """The same for each spelling of an image."""
        return str(parse_image(self.image.image))

    @property
    def build(self) -> str:
        return parse_image(self.image.image_id).digest or self.image.image_id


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


def _use(row: NamedRow) -> _Use:
    """The view has the spec's image, which is ahead of what runs while a new one is pulled."""
    image = ContainerImage(row.name or "", row.image or "", row.image_id or "")
    is_init = row.kind == "init"
    running = (image._replace(image=each) for each in orjson.loads(row.images_json or "[]"))
    related = [each for each in running if each.repository == image.repository]
    if related and not is_init and not any(each.runs(image.image) for each in related):
        image = related[0]
    # One pod may hold several tags of a repository, as app:web and app:worker. Only their names tell them apart.
    needs_name = is_init or len(related) > 1 or not image.repository
    return _Use(row, image, (image.repository, is_init, image.container if needs_name else ""))


def _uses(connection: Connection, wanted: Filter, *columns: ColumnElement[Any]) -> list[_Use]:
    """The newest tag first."""
    key = (
        *_container["workload", "namespace", "name", "kind", "image", "image_id"],
        _pod.images_json,
        *columns,
    )
    query = select(*key, func.count().label("pods")).where(*_container_conditions(wanted)).group_by(*key)
    return sorted(map(_use, connection.execute(query)), key=_version_order, reverse=True)


def _version_order(use: _Use) -> tuple[list[tuple[int, str]], str, str]:
    """Puts 1.10 after 1.9."""
    parts = re.split("([0-9]+)", use.reference)
    return [(len(part) if part.isdigit() else 0, part) for part in parts], use.image.image, use.build


def _grouped(uses: Iterable[_Use], key: Callable[[_Use], _Key]) -> dict[_Key, list[_Use]]:
    groups = defaultdict(list)
    for use in uses:
        groups[key(use)].append(use)
    return groups


def _pods(uses: Iterable[_Use]) -> int:
    return sum(use.row.pods for use in uses)


def _has_several_builds(of_one_tag: list[_Use]) -> bool:
    """Docker gives an image's own id and containerd the registry's digest, so only like is compared with like."""
    builds = {("@" in use.image.image_id, use.build) for use in of_one_tag if use.build}
    return len(builds) > len({kind for kind, _ in builds})


def _versions(uses: list[_Use]) -> list[RowDict]:
    """The distinct builds. Two tags of one build count once, and a tag with several builds once for each."""
    versions: list[RowDict] = []
    by_digest: dict[str, RowDict] = {}
    for of_tag in _grouped(uses, lambda use: use.reference).values():
        is_split = _has_several_builds(of_tag)
        for alike in _grouped(of_tag, lambda use: use.build).values() if is_split else [of_tag]:
            first = alike[0].image
            digests = sorted({digest for use in alike for digest in use.image.digests})
            new: RowDict = {"image": first.image, "pods": 0}
            if is_split:
                new["image_id"] = first.image_id or None
            version = next((by_digest[digest] for digest in digests if digest in by_digest), new)
            if version is new:
                versions.append(new)
            version["pods"] += _pods(alike)
            by_digest |= dict.fromkeys(digests, version)
    return versions


def _commonest_names(uses: list[_Use]) -> RowDict:
    pods = Counter[tuple[str, str, str]]()
    for use in uses:
        pods[use.row.namespace, use.image.container, use.row.kind] += use.row.pods
    namespace, container, kind = max(sorted(pods), key=pods.__getitem__)
    return {"namespace": namespace, "container": container, "kind": kind}


def rollouts(connection: Connection, wanted: Filter) -> list[RowDict]:
    """This is slow: it reads every pod that the filter selects."""
    uses = (use for use in _uses(connection, wanted) if use.image.image)
    groups = _grouped(uses, lambda use: (use.row.workload, use.compared_with))
    return [
        {"workload": workload} | _commonest_names(alike) | {"images": versions}
        for (workload, _), alike in sorted(groups.items())
        if len(versions := _versions(alike)) > 1
    ]


def _nodes(uses: Iterable[_Use]) -> list[str]:
    return sorted({use.row.node for use in uses})


def _image_summary(uses: list[_Use]) -> RowDict:
    builds = _grouped(uses, lambda use: use.build)
    return {
        "image": uses[0].image.image or None,
        "pods": _pods(uses),
        "ready": _pods(use for use in uses if use.row.ready and not use.row.stale),
        "stale": _pods(use for use in uses if use.row.stale),
        "nodes": _nodes(uses),
        "stale_nodes": _nodes(use for use in uses if use.row.stale),
        "several_builds": _has_several_builds(uses),
        "builds": [
            {"image_id": min(use.image.image_id for use in alike) or None, "nodes": _nodes(alike)}
            for _, alike in sorted(builds.items())
        ],
    }


def images_by_container(connection: Connection, wanted: Filter) -> list[RowDict] | None:
    """The containers of one workload, each with its images and where they run. None if nothing matches."""
    uses = _uses(connection, wanted, *_container["node", "stale", "ready"])
    known = (
        select(view.c.node).where(*wanted.by_pod(view)).limit(1) for view in (views.pods, views.workloads)
    )
    if not uses and not any(map(connection.scalar, known)):
        return None
    containers = [
        _commonest_names(alike)
        | {
            "repository": repository or None,
            "rolling_out": len(_versions(alike)) > 1,
            "images": [_image_summary(same) for same in _grouped(alike, lambda use: use.reference).values()],
        }
        for (repository, *_), alike in sorted(_grouped(uses, lambda use: use.compared_with).items())
    ]
    return sorted(containers, key=lambda each: (each["kind"], each["container"]))
