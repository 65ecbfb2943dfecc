"""Incidents."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries.fetching.paging import Page, Window
from podcourier.cloud.queries.incidents import details
from podcourier.cloud.web.endpoints.base import Answer, Endpoint, ListInTime, NotFound, PageOf
from podcourier.cloud.web.endpoints.crashes import Crash
from podcourier.cloud.web.endpoints.parameters import Id, Search
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.rules import IncidentKind


class Incident(BaseModel):
    id: int
    kind: IncidentKind
    node: str | None
    namespace: str | None
    workload: str | None
    started_at: datetime
    ended_at: datetime | None
    cause: str | None
    offline: bool
    muted_by: str | None
    notified_at: datetime | None
    labels: dict[str, str] = Field(description="Its site's.")
    stale: bool = Field(description="Whether its site's rows are stale.")
    log: str | None = Field(description="The last lines of its workload's newest crash that has any.")
    no_log: str | None = Field(description="Why there are none, if its workload crashed.")


class ListIncidents(ListInTime):
    """A page of incidents: the open ones first, and then the newest. No `node_selector` hides the cloud's own."""

    answer = PageOf[Incident]
    q: Search = ()
    kind: tuple[IncidentKind, ...] = ()
    id: tuple[Id, ...] = ()
    state: tuple[Literal["open", "ended", "all"], ...] = Field(
        (), description="By default `open`, and with `since`, `until` or `id` it is `all`."
    )
    muted: tuple[bool, ...] = ()

    def page(self, connection: Connection, window: Window) -> Page:
        states = self.state or ("all" if self.since or self.until or self.id else "open",)
        is_open = "open" in states if states in (("open",), ("ended",)) else None
        is_muted = self.muted[0] if len(set(self.muted)) == 1 else None
        choice = details.Choice(is_open, is_muted, self.kind, self.id)
        return details.page(connection, self.to_filter(), window, choice)


class Mute(BaseModel):
    kind: Literal["incident", "rule", "silence"]
    id: int | None
    reason: str | None
    until: datetime | None


class IncidentInFull(Incident, Answer):
    crashes: list[Crash] = Field(
        description="The newest ten in its time: of its workload, or else of its site."
    )
    outage_kind: str | None = Field(description="Of `node-offline`, once the site is back.")
    mute: Mute | None = Field(description="What `muted_by` names. Only a silence has a reason and an end.")


class GetIncident(Endpoint):
    """One incident, with its crashes."""

    answer = IncidentInFull
    id: Id

    def respond(self, connection: Connection) -> Json:
        if incident := details.find(connection, self.id):
            return incident
        raise NotFound(f"There is no incident {self.id}. It may be older than --keep-incidents.")
