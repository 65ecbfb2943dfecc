"""Workloads: across the fleet, at each node, and in the past."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries import workloads
from podcourier.cloud.queries.fetching.paging import Page, Window
from podcourier.cloud.queries.workloads import WorkloadHealth
from podcourier.cloud.web.endpoints.base import ListInTime, ListOfWorkloads, PageOf
from podcourier.cloud.web.endpoints.parameters import Search, Sort


class WorkloadCounts(BaseModel):
    workload: str
    nodes: int = Field(description="Those at which it has a pod.")
    absent: int = Field(description="The nodes at which it has no pod, though it should run.")
    health: dict[WorkloadHealth, int] = Field(description="Its rows of `node_workloads`, counted.")
    pods: int
    not_ready: int
    stale: int


class ListWorkloads(ListOfWorkloads):
    """A page of workloads by name, each with its nodes and pods counted."""

    answer = PageOf[WorkloadCounts]
    q: Search = ()

    def page(self, connection: Connection, window: Window) -> Page:
        return workloads.page(connection, self.to_filter(), window)


class _HealthAtNode(BaseModel):
    node: str
    namespace: str
    workload: str
    health: WorkloadHealth
    cause: str | None
    since: datetime


class NodeWorkload(_HealthAtNode):
    pods: int
    up_pods: int
    expected: int
    images: list[str]


class ListNodeWorkloads(ListOfWorkloads):
    """A page with a row for each workload at each node."""

    answer = PageOf[NodeWorkload]
    q: Search = ()
    health: tuple[WorkloadHealth, ...] = ()
    sort: Sort = "health"

    def page(self, connection: Connection, window: Window) -> Page:
        return workloads.page_at_nodes(connection, self.to_filter(), window, self.sort == "name")


class WorkloadStretch(_HealthAtNode):
    until: datetime | None
    planned: bool


class ListWorkloadHistory(ListInTime):
    """A page of the stretches in which a workload had one health at one node, the newest first."""

    answer = PageOf[WorkloadStretch]
    health: tuple[WorkloadHealth, ...] = ()

    def page(self, connection: Connection, window: Window) -> Page:
        return workloads.page_of_history(connection, self.to_filter(), window)
