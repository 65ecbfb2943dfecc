"""Which rows a reader wants, and the SQL conditions that select them."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Table, or_, select, tuple_, union_all

from podcourier.cloud.queries.selection.search import has_words
from podcourier.cloud.queries.selection.selectors import label_filter, of_sites
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema.assessor_tables import workload_rows
from podcourier.cloud.store.schema.tables import forward_rows, history_rows, pod_rows
from podcourier.cloud.store.schema.views import containers, crashes, history, incidents, pods, workloads
from podcourier_schemas.health.images import parse_image

Condition = ColumnElement[bool]
OneOrMore = str | tuple[str, ...]
_NOT_POD_FIELDS = ("names", "name_contains", "health")


def _is_any(column: ColumnElement[str], wanted: OneOrMore) -> Condition:
    return among(column, wanted) if isinstance(wanted, tuple) else column == wanted


def _spellings(image: str) -> set[str]:
    """With and without what a runtime adds: Docker Hub, its `library`, and the tag `latest`."""
    full = str(parse_image(image))
    names = {full, full.removeprefix("docker.io/"), full.removeprefix("docker.io/library/")}
    return {image, *names, *(name.removesuffix(":latest") for name in names)}


@dataclass(frozen=True)
class Filter:
    """A row must match every field that is set, and any one item of a tuple.

    A field is compared with the view's column of the same name, unless `_pod_condition` has a case for it.
    """

    # These three describe the listed thing itself: a pod, a node or a workload.
    names: tuple[str, ...] = ()
    name_contains: str | None = None  # Words, in any case and order.
    health: tuple[str, ...] = ()  # Such as "stale". Each subject defines the values.

    nodes: tuple[str, ...] = ()
    node_selector: str | None = None
    namespace: OneOrMore | None = None
    workload: OneOrMore | None = None
    selector: str | None = None
    image: OneOrMore | None = None
    uid: OneOrMore | None = None
    uid_or_mirror_uid: str | None = None
    pod_ip: str | None = None
    host_ip: str | None = None
    kube_node: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def sites_only(self) -> "Filter":
        """Only the fields that choose sites."""
        return Filter(nodes=self.nodes, node_selector=self.node_selector)

    def by_name(self, name: ColumnElement[str]) -> list[Condition]:
        conditions: list[Condition] = [among(name, self.names)] if self.names else []
        if self.name_contains:
            conditions.append(has_words(self.name_contains, name))
        return conditions

    def by_health(self, definitions: Mapping[str, Condition]) -> list[Condition]:
        return [or_(*(definitions[word] for word in self.health))] if self.health else []

    def by_pod(self, view: Table) -> list[Condition]:
        """The conditions of the fields from `nodes` on. `view` is any view of pods, workloads or incidents."""
        return [
            self._pod_condition(view, field, value)
            for field, value in vars(self).items()
            if value not in (None, ()) and field not in _NOT_POD_FIELDS
        ]

    def _pod_condition(self, view: Table, field: str, value: Any) -> Condition:
        row = view.c
        match field:
            case "nodes":
                return among(row.node, value)
            case "node_selector":
                return of_sites(value, row.node)
            case "selector" | "uid" | "image" if view in (workloads, workload_rows, incidents):
                key = ("node", "namespace", "workload")
                with_such_a_pod = select(*pods.c[key]).where(self._pod_condition(pods, field, value))
                return tuple_(*row[key]).in_(with_such_a_pod)
            case "selector" if view is pods:
                return label_filter(value, row.labels)
            case "selector":
                # In history, a pod that ever had the labels matches with all its rows, its removal included.
                labels = history_rows.c.labels_json if view in (history, crashes) else pods.c.labels
                source = labels.table
                keys = select(source.c.node, source.c.uid).where(*Filter(nodes=self.nodes).by_pod(source))
                keys = keys.where(labels.is_not(None), label_filter(value, labels))
                return tuple_(row.node, row.uid).in_(keys)
            case "image" if view not in (containers, crashes):
                own = containers.c.node == row.node, containers.c.uid == row.uid
                return (
                    select(containers.c.name)
                    .where(*own, self._pod_condition(containers, field, value))
                    .exists()
                )
            case "image":
                given = value if isinstance(value, tuple) else (value,)
                return among(row.image, {each for image in given for each in _spellings(image)})
            case "uid_or_mirror_uid":  # An OR across the two tables would use neither index.
                by_uid = select(pod_rows.c.node, pod_rows.c.uid).where(pod_rows.c.uid == value)
                by_mirror = select(forward_rows.c.node, forward_rows.c.uid).filter_by(mirror_uid=value)
                return tuple_(row.node, row.uid).in_(select(union_all(by_uid, by_mirror).subquery()))
            case "pod_ip" | "host_ip":
                forms = {value}  # An IPv6 address can be written in several ways.
                with suppress(ValueError):
                    forms.add(str(ipaddress.ip_address(value)))
                return row[field].in_(forms)
            case "since":
                return row.happened_at >= value  # type: ignore[no-any-return]
            case "until":
                return row.happened_at < value  # type: ignore[no-any-return]
        return _is_any(row[field], value)
