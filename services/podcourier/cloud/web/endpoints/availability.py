"""The figures of `podcourier availability`."""

import io
from dataclasses import replace
from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from podcourier.cloud.queries.availability.report import Report, availability, columns_of, grouping
from podcourier.cloud.queries.fetching.paging import Key, page_of_rows
from podcourier.cloud.queries.fetching.rows import RowDict
from podcourier.cloud.web.endpoints.base import Endpoint, PageOf, Paging
from podcourier.cloud.web.endpoints.parameters import NodeSelector, Since, Sort, Text, Texts, Until
from podcourier.errors import UsageError
from podcourier.text.row_text import write_csv
from podcourier_schemas.kubernetes import Json

_NO_PERCENT = 101  # It sorts after every percentage.


class Figures(BaseModel):
    up_s: int
    down_s: int
    unknown_s: int
    planned_s: int
    percent: float | None = Field(description="The time up, out of the time up or down.")


class GroupFigures(Figures):
    """It also has the key that `by` names, or else `node`, `namespace` and `workload`."""

    model_config = ConfigDict(extra="allow")


class Availability(PageOf[GroupFigures]):
    overall: Figures = Field(description="Of all pages together.")


class _AvailabilityEndpoint(Endpoint):
    since: Since
    until: Until = ()
    by: Text | None = Field(
        None, description="`workload`, `node`, `day` (of UTC), or the key of a site label."
    )
    node: Texts = ()
    node_selector: NodeSelector = ()
    namespace: Texts = ()
    workload: Texts = ()

    def report(self, connection: Connection) -> Report:
        wanted = self.to_filter()
        if not wanted.since or wanted.since >= (wanted.until or datetime.now(UTC)):
            raise UsageError(f"`since` must be earlier than {'`until`' if wanted.until else 'now'}.")
        chosen = replace(wanted, since=None, until=None)
        return availability(connection, chosen, wanted.since, wanted.until, grouping(self.by))


class GetAvailability(_AvailabilityEndpoint, Paging):
    """A page of the seconds for which workloads were up, down, unknown and planned."""

    answer = Availability
    sort: Sort = "name"

    def _key(self, row: RowDict) -> Key:
        names = [row[column] for column in row if column not in Figures.model_fields]
        percent = _NO_PERCENT if row["percent"] is None else row["percent"]
        rank = round(percent * 1000) if self.sort == "health" else 0
        return rank, int(None in names), *(name or "" for name in names)

    def respond(self, connection: Connection) -> Json:
        rows, overall = self.report(connection)
        names = len(columns_of(grouping(self.by))) - len(Figures.model_fields)
        page = page_of_rows(rows, self._key, [int, int, *[str] * names], self.window())
        return page._asdict() | {"limit": self.limit, "overall": overall}


class GetAvailabilityCsv(_AvailabilityEndpoint):
    """All rows of `availability`, as `podcourier availability -o csv` prints them."""

    content_type = "text/csv"
    file_name = "availability.csv"

    def respond(self, connection: Connection) -> Json:
        return {"rows": self.report(connection).rows}

    def body(self, connection: Connection) -> bytes:
        text = io.StringIO()
        rows = (list(row.values()) for row in self.respond(connection)["rows"])
        write_csv(text, columns_of(grouping(self.by)), rows)
        return text.getvalue().encode()
