"""The API's endpoints: the parameters of each, and how they map onto the read model."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from podcourier.cloud.queries import history, images, incidents, nodes, pods, workloads
from podcourier.cloud.queries.fetching.rows import Page
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.errors import PodcourierError
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import EPOCH, LAST_MILLISECOND, from_milliseconds

_Time = Annotated[AwareDatetime, Field(ge=EPOCH, le=from_milliseconds(LAST_MILLISECOND))]
_Text = Annotated[str, Field(max_length=1024, pattern=r"^[^\x00]*$")]
_MAX_MAP_CELLS = 1200


class NotFound(PodcourierError):
    pass


class Endpoint(BaseModel, ABC):
    """The fields are a request's parameters. It is frozen because it is also the key of the cached response."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @abstractmethod
    def respond(self, connection: Connection) -> Json: ...

    def to_filter(self) -> Filter:
        """A parameter sets the filter's field of the same name, except for those renamed here."""
        given = self.model_dump(exclude={"limit", "offset", "outage"}, exclude_none=True)
        for parameter, field in (("node", "nodes"), ("health", "health"), ("show", "health")):
            if parameter in given:
                given[field] = (given.pop(parameter),)
        return Filter(name_contains=given.pop("q", "").strip(), **given)


class _PagedEndpoint(Endpoint):
    limit: Annotated[int, Field(ge=1, le=500)] = 50
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0

    @abstractmethod
    def page(self, connection: Connection, window: slice) -> Page: ...

    def respond(self, connection: Connection) -> Json:
        items, total = self.page(connection, slice(self.offset, self.offset + self.limit))
        return {"items": items, "total": total, "offset": self.offset, "limit": self.limit}


class _GetFleet(Endpoint):
    node_selector: _Text | None = None

    def respond(self, connection: Connection) -> Json:
        found = nodes.worst_first(connection, self.to_filter())
        by_health = Counter(node.health for node in found)
        return {
            "nodes": {health: by_health[health] for health in nodes.WORST_FIRST},
            "pods": nodes.pod_totals(found),
            "workloads": workloads.count_by_health(connection, self.to_filter()),
            "backlog": sum(node.backlog for node in found),
            "map": sorted((node.node, node.health) for node in found[:_MAX_MAP_CELLS]),
        }


class _ListNodes(_PagedEndpoint):
    q: _Text = ""
    node_selector: _Text | None = None
    health: nodes.NodeHealth | nodes.HealthGroup | None = None

    def page(self, connection: Connection, window: slice) -> Page:
        found = nodes.worst_first(connection, self.to_filter())
        return Page([node._asdict() for node in found[window]], len(found))


class _GetNode(Endpoint):
    node: _Text

    def respond(self, connection: Connection) -> Json:
        if not (found := nodes.worst_first(connection, self.to_filter())):
            raise NotFound(f"There is no node {self.node}. It never reported, or it was forgotten.")
        return found[0]._asdict() | {
            "workloads": workloads.of_node(connection, self.node),
            "spells": nodes.recent_intervals(connection, self.node),
            "rejects": nodes.recent_rejects(connection, self.node),
        }


class _ListPods(_PagedEndpoint):
    q: _Text = ""
    node: _Text | None = None
    node_selector: _Text | None = None
    namespace: _Text | None = None
    workload: _Text | None = None
    image: _Text | None = None
    selector: _Text = ""
    show: Literal["not-ready", "stale"] | None = None

    def page(self, connection: Connection, window: slice) -> Page:
        return pods.page(connection, self.to_filter(), window)


class _GetPod(Endpoint):
    node: _Text
    uid: _Text

    def respond(self, connection: Connection) -> Json:
        if pod := pods.find(connection, self.to_filter()):
            return pod
        raise NotFound(f"{self.node} has no live pod with the UID {self.uid}. Try its history.")


class _ListHistory(_PagedEndpoint):
    node: _Text
    uid: _Text | None = None
    outage: Annotated[int, Field(ge=0, le=2**62)] | None = None

    def page(self, connection: Connection, window: slice) -> Page:
        if self.outage is None:
            return history.page(connection, self.to_filter(), window)
        for outage in history.ended_outages(connection, self.node):
            if outage.id == self.outage:
                return history.page(connection, self.to_filter(), window, outage)
        raise NotFound(f"{self.node} has no ended outage {self.outage}. Take the id from /api/v1/node.")


class _ListWorkloads(_PagedEndpoint):
    q: _Text = ""
    node_selector: _Text | None = None

    def page(self, connection: Connection, window: slice) -> Page:
        return workloads.page(connection, self.to_filter(), window)


class _GetWorkload(Endpoint):
    workload: _Text
    namespace: _Text | None = None
    node_selector: _Text | None = None

    def respond(self, connection: Connection) -> Json:
        if (containers := images.images_by_container(connection, self.to_filter())) is None:
            raise NotFound(f"No live pod belongs to the workload {self.workload}.")
        return {"workload": self.workload, "containers": containers}


class _ListRollouts(_PagedEndpoint):
    node_selector: _Text | None = None

    def page(self, connection: Connection, window: slice) -> Page:
        found = images.rollouts(connection, self.to_filter())
        return Page(found[window], len(found))


class _ListIncidents(_PagedEndpoint):
    node: _Text | None = None
    node_selector: _Text | None = None
    namespace: _Text | None = None
    workload: _Text | None = None
    since: _Time | None = None

    def page(self, connection: Connection, window: slice) -> Page:
        return incidents.page(connection, self.to_filter(), window)


ENDPOINTS: dict[str, type[Endpoint]] = {
    "fleet": _GetFleet,
    "nodes": _ListNodes,
    "node": _GetNode,
    "pods": _ListPods,
    "pod": _GetPod,
    "history": _ListHistory,
    "workloads": _ListWorkloads,
    "workload": _GetWorkload,
    "rollouts": _ListRollouts,
    "incidents": _ListIncidents,
}
