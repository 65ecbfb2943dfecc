"""Pods, live and removed."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries.fetching.paging import Page, Window
from podcourier.cloud.queries.nodes import NodeHealth
from podcourier.cloud.queries.pods import live, removed
from podcourier.cloud.web.endpoints.base import Answer, Endpoint, ListOfWorkloads, NotFound, PageOf
from podcourier.cloud.web.endpoints.parameters import PodSelector, Search, Sort, Text, Texts
from podcourier_schemas.kubernetes import Json

PodHealth = Literal["unknown", "done", "down", "up"]


class OfPod(BaseModel):
    node: str
    uid: str
    namespace: str
    workload: str


class _LivePod(OfPod):
    name: str
    health: PodHealth
    cause: str | None
    stale: bool
    phase: str | None
    status: str
    ready: bool
    ready_since: datetime
    since: datetime = Field(description="The same as `ready_since`.")
    ready_containers: int
    total_containers: int
    restarts: int
    pod_ip: str | None
    host_ip: str | None
    kube_node: str | None
    created_at: datetime | None
    deleting_at: datetime | None
    observed_at: datetime
    received_at: datetime
    forward_state: str
    forward_error: str | None
    node_state: str
    node_health: NodeHealth
    last_seen: datetime | None = Field(description="Its node's.")
    source_error: str | None = Field(description="Its node's.")


class Pod(_LivePod):
    images: list[str | None] = Field(description="One for each of its app containers.")


class ListPods(ListOfWorkloads):
    """A page of live pods. `q` finds a part of a name, a UID, any IP address, or a container's short id."""

    answer = PageOf[Pod]
    q: Search = ()
    uid: Texts = ()
    image: Texts = ()
    selector: PodSelector = ()
    show: tuple[Literal["not-ready", "stale"], ...] = Field(
        (),
        description="`not-ready` lists the pods that are down, and the stale ones that were not known to be up.",
    )
    sort: Sort = "health"

    def page(self, connection: Connection, window: Window) -> Page:
        return live.page(connection, self.to_filter(), window, self.sort == "name")


class Container(OfPod):
    pod: str
    name: str | None
    kind: str
    health: PodHealth
    image: str | None
    image_id: str | None
    state: str | None
    reason: str | None
    exit_code: int | None
    ready: bool
    restarts: int
    started_at: datetime | None
    stale: bool


class PodInFull(_LivePod, Answer):
    labels: dict[str, Any]
    status_json: dict[str, Any]
    containers: list[Container]


class GetPod(Endpoint):
    """One live pod in full."""

    answer = PodInFull
    node: Text
    uid: Text

    def respond(self, connection: Connection) -> Json:
        if pod := live.find(connection, self.to_filter()):
            return pod
        raise NotFound(
            f"{self.node} has no live pod with the UID {self.uid}. Try removed_pods, or its history."
        )


class RemovedPod(OfPod):
    id: int = Field(description="Of its removal in `history`.")
    name: str
    removed_at: datetime
    images: list[str] = Field(description="What it last ran.")


class ListRemovedPods(ListOfWorkloads):
    """A page of the removed pods that history still has, the last to go first. `q` is as for `pods`."""

    answer = PageOf[RemovedPod]
    q: Search = ()
    uid: Texts = ()

    def page(self, connection: Connection, window: Window) -> Page:
        return removed.page(connection, self.to_filter(), window)
