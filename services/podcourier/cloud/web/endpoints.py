"""The API's endpoints: the parameters of each, and how they map onto the read model."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from podcourier.cloud.queries import history, nodes, pods, workloads
from podcourier.cloud.queries.filters import Filter
from podcourier.cloud.queries.rows import Page
from podcourier.errors import PodcourierError
from podcourier_schemas.kubernetes import Json

_Text = Annotated[str, Field(max_length=1024, pattern=r"^[^\x00]*$")]
_MAX_MAP_CELLS = 1200


class NotFound(PodcourierError):
    pass


class Params(BaseModel):
    """A query string. It is frozen because it is also the key of the cached response."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def to_filter(self) -> Filter:
        """A parameter sets the filter's field of the same name, except for those renamed here."""
        given = self.model_dump(exclude={"limit", "offset", "outage"}, exclude_none=True)
        for parameter, field in (("node", "nodes"), ("health", "health"), ("show", "health")):
            if parameter in given:
                given[field] = (given.pop(parameter),)
        return Filter(name_contains=given.pop("q", "").strip(), **given)


class PageParams(Params):
    limit: Annotated[int, Field(ge=1, le=500)] = 50
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0

    @property
    def window(self) -> slice:
        return slice(self.offset, self.offset + self.limit)

    def envelope(self, page: Page) -> Json:
        return page._asdict() | {"offset": self.offset, "limit": self.limit}


class SearchParams(PageParams):
    q: _Text = ""


class NodesParams(SearchParams):
    health: nodes.NodeHealth | nodes.HealthGroup | None = None


class NodeParams(Params):
    node: _Text


class PodsParams(SearchParams):
    node: _Text | None = None
    namespace: _Text | None = None
    workload: _Text | None = None
    image: _Text | None = None
    selector: _Text = ""
    show: Literal["not-ready", "stale"] | None = None


class PodParams(NodeParams):
    uid: _Text


class HistoryParams(PageParams):
    node: _Text
    uid: _Text | None = None
    outage: Annotated[int, Field(ge=0, le=2**62)] | None = None


class WorkloadParams(Params):
    workload: _Text
    namespace: _Text | None = None


def _fleet(connection: Connection, params: Params, _: datetime) -> Json:
    found = nodes.worst_first(connection, params.to_filter())
    by_health = Counter(node.health for node in found)
    return {
        "nodes": {health: by_health[health] for health in nodes.WORST_FIRST},
        "pods": nodes.pod_totals(found),
        "backlog": sum(node.backlog for node in found),
        "map": sorted((node.node, node.health) for node in found[:_MAX_MAP_CELLS]),
    }


def _nodes(connection: Connection, params: NodesParams, _: datetime) -> Json:
    found = nodes.worst_first(connection, params.to_filter())
    return params.envelope(Page(nodes.with_since(connection, found[params.window]), len(found)))


def _node(connection: Connection, params: NodeParams, now: datetime) -> Json:
    if not (found := nodes.worst_first(connection, params.to_filter())):
        raise NotFound(f"There is no node {params.node}. It never reported, or it was forgotten.")
    return nodes.with_since(connection, found)[0] | {
        "spells": nodes.recent_intervals(connection, params.node, now),
        "rejects": nodes.recent_rejects(connection, params.node),
    }


def _pods(connection: Connection, params: PodsParams, _: datetime) -> Json:
    wanted = pods.resolve_search(connection, params.to_filter())
    return params.envelope(pods.page(connection, wanted, params.window))


def _pod(connection: Connection, params: PodParams, _: datetime) -> Json:
    if pod := pods.find(connection, params.to_filter()):
        return pod
    raise NotFound(f"{params.node} has no live pod with the UID {params.uid}. Try its history.")


def _history(connection: Connection, params: HistoryParams, _: datetime) -> Json:
    if params.outage is None:
        return params.envelope(history.page(connection, params.to_filter(), params.window))
    for outage in history.ended_outages(connection, params.node):
        if outage.id == params.outage:
            return params.envelope(
                history.page_of_outage(connection, params.to_filter(), outage, params.window)
            )
    raise NotFound(f"{params.node} has no ended outage {params.outage}. Take the id from /api/v1/node.")


def _workloads(connection: Connection, params: SearchParams, _: datetime) -> Json:
    return params.envelope(workloads.page(connection, params.to_filter(), params.window))


def _workload(connection: Connection, params: WorkloadParams, _: datetime) -> Json:
    if (containers := workloads.images_by_container(connection, params.to_filter())) is None:
        raise NotFound(f"No live pod belongs to the workload {params.workload}.")
    return {"workload": params.workload, "containers": containers}


def _rollouts(connection: Connection, params: PageParams, _: datetime) -> Json:
    found = workloads.rollouts(connection, params.to_filter())
    return params.envelope(Page(found[params.window], len(found)))


Respond = Callable[[Connection, Any, datetime], Json]
ENDPOINTS: dict[str, tuple[type[Params], Respond]] = {
    "fleet": (Params, _fleet),
    "nodes": (NodesParams, _nodes),
    "node": (NodeParams, _node),
    "pods": (PodsParams, _pods),
    "pod": (PodParams, _pod),
    "history": (HistoryParams, _history),
    "workloads": (SearchParams, _workloads),
    "workload": (WorkloadParams, _workload),
    "rollouts": (PageParams, _rollouts),
}
