"""Nodes."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries import nodes, workloads
from podcourier.cloud.queries.fetching.paging import Page, Window
from podcourier.cloud.web.endpoints.base import Answer, Endpoint, NotFound, PagedEndpoint, PageOf
from podcourier.cloud.web.endpoints.parameters import NodeSelector, Search, Sort, Text, Texts
from podcourier.cloud.web.endpoints.workloads import NodeWorkload
from podcourier_schemas.kubernetes import Json

_MAX_WORKLOADS = 200


class Node(BaseModel):
    node: str
    state: str
    state_since: datetime
    last_seen: datetime | None
    health: nodes.NodeHealth
    cause: str | None
    since: datetime | None = Field(description="When it turned stale or degraded.")
    reason: str | None = Field(description="Why it entered its `state`.")
    stale: bool
    labels: dict[str, str]
    pods: int
    not_ready: int = Field(description="Its pods that were down when it last reported.")
    unknown_pods: int = Field(description="Its pods that it cannot read.")
    backlog: int = Field(description="The changes that waited at the site when it last reported.")
    backlog_known: bool = Field(description="False while the site is not heard.")
    history_dropped: int
    source_error: str | None
    disk_error: str | None
    disk_used_pct: int | None
    clock_skew_s: float | None
    heartbeat_s: float
    agent_version: str | None
    booted_at: datetime | None
    certificate_until: datetime | None


class ListNodes(PagedEndpoint):
    """A page of nodes."""

    answer = PageOf[Node]
    q: Search = ()
    node: Texts = ()
    node_selector: NodeSelector = ()
    health: tuple[Literal[nodes.NodeHealth, nodes.HealthGroup], ...] = ()
    sort: Sort = "health"

    def page(self, connection: Connection, window: Window) -> Page:
        return nodes.page(connection, self.to_filter(), window, self.sort == "name")


class NodeInterval(BaseModel):
    """A row of `node_history`."""

    id: int
    state: str
    since: datetime
    until: datetime | None
    reason: str | None
    outage_kind: str | None


class Reject(BaseModel):
    received_at: datetime
    reason: str
    excerpt: str


class NodeInFull(Node, Answer):
    workloads: list[NodeWorkload] = Field(description=f"The worst {_MAX_WORKLOADS}.")
    spells: list[NodeInterval] = Field(description="The newest 500 of the last week.")
    rejects: list[Reject] = Field(description="The last ten.")


class GetNode(Endpoint):
    """One node, with its workloads, its recent states and what was refused of its reports."""

    answer = NodeInFull
    node: Text

    def respond(self, connection: Connection) -> Json:
        wanted = self.to_filter()
        if not (found := nodes.worst_first(connection, wanted)):
            raise NotFound(f"There is no node {self.node}. It never reported, or it was forgotten.")
        return found[0]._asdict() | {
            "workloads": workloads.page_at_nodes(
                connection, wanted, Window(_MAX_WORKLOADS), by_name=False
            ).items,
            "spells": nodes.recent_intervals(connection, self.node),
            "rejects": nodes.recent_rejects(connection, self.node),
        }
