"""Pods' changes."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries.fetching.paging import Page, Window
from podcourier.cloud.queries.pods import history
from podcourier.cloud.web.endpoints.base import ListInTime, NotFound, PageOf
from podcourier.cloud.web.endpoints.parameters import Id, PodSelector, Texts
from podcourier.cloud.web.endpoints.pods import OfPod, PodHealth
from podcourier.errors import UsageError


class Outage(BaseModel):
    id: int
    since: datetime
    until: datetime


class Change(OfPod):
    id: int
    name: str
    removed: bool
    health: PodHealth | None = Field(description="The pod's own, whatever its node and its siblings did.")
    cause: str | None
    phase: str | None
    status: str
    ready: bool
    restarts: int
    images: list[str] = Field(description="In a removal, those that the pod last ran.")
    previous_images: list[str] | None = Field(description="Of the pod's status before, on any page.")
    happened_at: datetime
    at: datetime = Field(description="The same as `happened_at`.")
    at_is_known: bool
    observed_at: datetime
    received_at: datetime
    offline: bool
    delivery: history.Delivery
    outage: Outage | None = Field(description="In which it was recorded.")


class ListHistory(ListInTime):
    """A page of changes, the last to be stored first."""

    answer = PageOf[Change]
    uid: Texts = ()
    selector: PodSelector = ()
    outage: tuple[Id, ...] = Field(
        (), description="Only what `node` recorded in an ended outage, which is an `id` from its `spells`."
    )

    def _outages(self, connection: Connection) -> list[tuple[str, history.Outage]]:
        if not self.node:
            raise UsageError("`outage` needs the `node` that had it. Take both from /api/v1/node.")
        ended = history.ended_outages(connection, self.node)
        by_id = {outage.id: (node, outage) for node in ended for outage in ended[node]}
        if unknown := [each for each in self.outage if each not in by_id]:
            raise NotFound(
                f"{' or '.join(self.node)} has no ended outage {unknown[0]}. Take the id from /api/v1/node."
            )
        return [by_id[each] for each in self.outage]

    def page(self, connection: Connection, window: Window) -> Page:
        during = self._outages(connection) if self.outage else []
        return history.page(connection, self.to_filter(), window, during)
