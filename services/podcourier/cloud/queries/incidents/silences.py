"""Silences, and the rule for what one covers. Times are Unix milliseconds."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, select

from podcourier.cloud.queries.fetching.rows import Query
from podcourier.cloud.queries.selection.patterns import fits
from podcourier.cloud.queries.selection.selectors import site_selector
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema.incident_tables import silence_rows
from podcourier.cloud.store.schema.views import NOW
from podcourier_schemas.times import from_milliseconds

_row = silence_rows.c


class Silence(NamedTuple):
    """With neither `node` nor `node_selector`, it is for every site. `since` is part of it, and `until` is not."""

    id: int
    since: int
    until: int
    node: str | None = None
    node_selector: str | None = None
    workload: str | None = None  # It may hold *, and is of any namespace.
    planned: bool = False

    @property
    def name(self) -> str:
        """As `incidents.muted_by` has it."""
        return f"silence {self.id}"

    def holds_at(self, at: int) -> bool:
        return self.since <= at < self.until

    def is_for_site(self, node: str, labels: Mapping[str, str]) -> bool:
        return self.node in (None, node) and site_selector(self.node_selector or "").matches(labels)

    @property
    def is_for_fleet(self) -> bool:
        """Only such a silence mutes the cloud's own incidents."""
        return self.node is None and self.node_selector is None and self.workload is None

    def covers(self, node: str, labels: Mapping[str, str], workload: str | None) -> bool:
        """`workload` is None for a trouble of the site itself."""
        is_for_workload = self.workload is None or (workload is not None and fits(workload, self.workload))
        return is_for_workload and self.is_for_site(node, labels)


def read_silences(connection: Connection, ending_after: int) -> list[Silence]:
    """In the order of their ids. Ending a silence early moves its `until`."""
    query = select(*_row[Silence._fields]).where(_row.until > from_milliseconds(max(ending_after, 0)))
    return sorted(
        Silence(id, round(since.timestamp() * 1000), round(until.timestamp() * 1000), *rest)
        for id, since, until, *rest in connection.execute(query)
    )


def select_silences(ids: Collection[int] | None = None) -> Query:
    """Those with these ids, or else those that are in force."""
    return select(silence_rows).where(among(_row.id, ids) if ids else _row.until > NOW).order_by(_row.id)
