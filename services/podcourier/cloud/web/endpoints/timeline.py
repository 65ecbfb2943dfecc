"""A site's or a pod's past, on one time axis."""

from datetime import datetime, timedelta

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries.staleness import store_time
from podcourier.cloud.queries.timeline import reading
from podcourier.cloud.queries.timeline.lanes import SLOTS, Span
from podcourier.cloud.web.endpoints.base import PageOf, Paging
from podcourier.cloud.web.endpoints.parameters import Since, Text, Until
from podcourier.errors import UsageError
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import EPOCH

_SITES_DEFAULT = timedelta(days=1)
_SHORTEST_DEFAULT = timedelta(minutes=1)
_SHORTEST = timedelta(seconds=1)


class Stretch(BaseModel):
    state: str = Field(description="A workload's or a pod's health, or a node's state.")
    since: datetime
    until: datetime | None
    cause: str | None
    planned: bool
    outage: int | None = Field(description="An outage's id, for `history`.")
    outage_kind: str | None
    merged: int = Field(
        description=f"A lane of over {SLOTS} merges short stretches, and keeps the worst's state."
    )


class CrashMark(BaseModel):
    since: datetime
    until: datetime
    times: int


class _Lane(BaseModel):
    down_s: int = Field(description="Planned times are left out.")
    crash_count: int
    stretches: list[Stretch]
    crashes: list[CrashMark]


class LinkLane(_Lane):
    outage_count: int


class WorkloadLane(_Lane):
    namespace: str
    workload: str


class Timeline(PageOf[WorkloadLane]):
    since: datetime
    until: datetime
    began_at: datetime | None = Field(description="Nothing earlier is on record.")
    reaches_now: bool
    link: LinkLane


class GetTimeline(Paging):
    """A node's outages, and a page of its workloads' stretches and crashes, those in trouble first.

    With `uid`, that pod's instead. By default it covers a node's last day, or all of a pod's life.
    """

    answer = Timeline
    node: Text
    uid: Text | None = None
    since: Since = ()
    until: Until = ()

    def _span(self, began_at: datetime | None, removed_at: datetime | None, now: datetime) -> Span:
        wanted = self.to_filter()
        if wanted.since and wanted.until and wanted.since >= wanted.until:
            raise UsageError("`since` must be earlier than `until`.")
        until = min(wanted.until or now, now)
        if wanted.since:
            if until - wanted.since < _SHORTEST:
                raise UsageError("`since` must be a second or more before now, and before `until`.")
            return Span(wanted.since, until)
        if until < EPOCH + _SITES_DEFAULT:
            raise UsageError("`until` is too early. Give a time after 1970.")
        until = min(until, removed_at or until)
        since = began_at or until
        if self.uid is None:
            since = max(since, until - _SITES_DEFAULT)
        return Span(min(since, until - _SHORTEST_DEFAULT), until)

    def respond(self, connection: Connection) -> Json:
        now, node, uid = store_time(connection), self.node, self.uid
        if uid is None:
            began_at, removed_at = reading.site_began_at(connection, node), None
        else:
            began_at, removed_at = reading.pod_life(connection, node, uid)
        span = self._span(began_at, removed_at, now)
        if uid is None:
            lanes = reading.workload_lanes(connection, node, span, self.window())
        else:
            lanes = reading.pod_lanes(connection, node, uid, span)
        about = {"limit": self.limit, "began_at": began_at, "reaches_now": span.until == now}
        return lanes._asdict() | span._asdict() | about | {"link": reading.link_lane(connection, node, span)}
