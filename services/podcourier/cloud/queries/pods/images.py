"""Which images a workload runs, and where. Finished pods and one-offs are left out.

A workload's containers are compared by their image's repository, whatever their namespaces and names. One that runs
more than one build is in a roll-out.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import orjson
from sqlalchemy import ColumnElement, Connection, func, select

from podcourier.cloud.queries.fetching.natural_order import natural
from podcourier.cloud.queries.fetching.paging import Page, Window, page_of_rows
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
_Item = TypeVar("_Item")


class _Use(NamedTuple):
    """A container of pods that are alike."""

    workload: str
    namespace: str
    kind: str
    image: ContainerImage
    pod_images: tuple[str, ...]  # All that its pod runs.
    pod_repeats_a_repository: bool
    rows: list[NamedRow]  # Each counts its `pods`.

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


def _use(rows: list[NamedRow]) -> _Use:
    """The view has the spec's image, which is ahead of what runs while a new one is pulled."""
    row = rows[0]
    image = ContainerImage(row.name or "", row.image or "", row.image_id or "")
    pod_images = tuple(orjson.loads(row.images_json or "[]"))
    running = (image._replace(image=each) for each in pod_images)
    related = [each for each in running if each.repository == image.repository]
    # Of several tags of its repository, nothing says which is this container's. The spec's then stands.
    if len(related) == 1 and row.kind != "init" and not related[0].runs(image.image):
        image = related[0]
    repeats = row.total_containers > len({parse_image(each).repository for each in pod_images})
    return _Use(row.workload, row.namespace, row.kind, image, pod_images, repeats, rows)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _uses(connection: Connection, wanted: Filter, *columns: ColumnElement[Any]) -> list[_Use]:
    """The newest tag first. Each use has a row for each value of `columns`."""
    key = (
        *_container["workload", "namespace", "name", "kind", "image", "image_id"],
        *_pod["images_json", "total_containers"],
    )
    query = select(*key, *columns, func.count().label("pods")).where(*_container_conditions(wanted))
    alike = _grouped(connection.execute(query.group_by(*key, *columns)).all(), lambda row: row[: len(key)])
    uses = map(_use, alike.values())
    return sorted(uses, key=lambda use: (natural(use.reference), use.image.image, use.build), reverse=True)


def _comparable(uses: list[_Use]) -> list[tuple[tuple[str, str, int, str], list[_Use]]]:
    """Group by workload, repository, whether they are init containers, and name or "".

    A pod may run one repository twice, as app:web and app:worker. Only their names then tell the two apart, at every
    site. Elsewhere names do not count, since Compose puts its project's name in them.
    """
    in_one_pod = _grouped(
        (use for use in uses if use.pod_repeats_a_repository and use.kind != "init"),
        lambda use: (use.workload, use.image.repository, use.namespace, use.pod_images),
    )
    repeated = {key[:2] for key, each in in_one_pod.items() if len({use.image.container for use in each}) > 1}

    def key(use: _Use) -> tuple[str, str, int, str]:
        repository, is_init = use.image.repository, use.kind == "init"
        needs_name = is_init or not repository or (use.workload, repository) in repeated
        return use.workload, repository, int(is_init), use.image.container if needs_name else ""

    return sorted(_grouped(uses, key).items())


def _rows(uses: Iterable[_Use]) -> list[NamedRow]:
    return [row for use in uses for row in use.rows]


def _pods(rows: Iterable[NamedRow]) -> int:
    return sum(row.pods for row in rows)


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
            version["pods"] += _pods(_rows(alike))
            by_digest |= dict.fromkeys(digests, version)
    return versions


def _commonest_names(uses: list[_Use]) -> RowDict:
    pods = Counter[tuple[str, str, str]]()
    for use in uses:
        pods[use.namespace, use.image.container, use.kind] += _pods(use.rows)
    namespace, container, kind = max(sorted(pods), key=pods.__getitem__)
    return {"namespace": namespace, "container": container, "kind": kind}


def page_of_rollouts(connection: Connection, wanted: Filter, window: Window) -> Page:
    """By workload and repository, which stay the same as a roll-out goes on. It reads every chosen pod."""
    groups = _comparable([use for use in _uses(connection, wanted) if use.image.image])
    rolling = [(key, uses) for key, uses in groups if len(_versions(uses)) > 1]
    found = page_of_rows(rolling, lambda group: group[0], [str, str, int, str], window)
    return found.of(
        {"workload": uses[0].workload} | _commonest_names(uses) | {"images": _versions(uses)}
        for _, uses in found.items
    )


def _image_summary(uses: list[_Use]) -> RowDict:
    node_order = cache(natural)

    def nodes(rows: list[NamedRow]) -> list[str]:
        return sorted({row.node for row in rows}, key=node_order)

    rows = _rows(uses)
    stale = [row for row in rows if row.stale]
    return {
        "image": uses[0].image.image or None,
        "pods": _pods(rows),
        "ready": _pods(row for row in rows if row.ready and not row.stale),
        "stale": _pods(stale),
        "nodes": nodes(rows),
        "stale_nodes": nodes(stale),
        "several_builds": _has_several_builds(uses),
        "builds": [
            {"image_id": min(use.image.image_id for use in alike) or None, "nodes": nodes(_rows(alike))}
            for _, alike in sorted(_grouped(uses, lambda use: use.build).items())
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
        for (_, repository, *_), alike in _comparable(uses)
    ]
    return sorted(containers, key=lambda each: (each["kind"], natural(each["container"])))
