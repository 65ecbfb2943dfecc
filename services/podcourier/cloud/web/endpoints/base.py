"""What every endpoint has: a model of its parameters, a model of its answer, and a read of the store.

An endpoint's fields are its parameters, and its docstring is its summary. A field that is a tuple may be repeated.
Answers are plain dicts, for speed. Their models make the OpenAPI document, and a test checks real answers against it.
"""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from sqlalchemy import Connection

from podcourier.cloud.queries.fetching.paging import Page, Window
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.staleness import is_listening
from podcourier.cloud.web.endpoints.parameters import (
    MAX_REPEATS,
    NodeSelector,
    Since,
    Texts,
    Until,
    in_words,
    what_is_allowed,
)
from podcourier.errors import PodcourierError, UsageError
from podcourier.text.typed_times import parse_typed_time
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import format_precise_time

_Item = TypeVar("_Item")
_Cursor = Annotated[str, Field(max_length=4096)]
_FILTER_FIELDS = {field.name for field in fields(Filter)}
_SHOWN = 60  # Characters of a bad value.


class NotFound(PodcourierError):
    pass


def to_json(body: Json) -> bytes:
    """Unlike orjson, this escapes all non-ASCII text, so a site's control characters cannot reach a terminal."""
    return json.dumps(body, default=format_precise_time, separators=(",", ":")).encode()


class Answer(BaseModel):
    as_of: datetime = Field(description="When the store was read.")
    current: bool = Field(
        description="False while the cloud hears no sites, or cannot store what they report."
    )


class PageOf(Answer, Generic[_Item]):
    items: list[_Item]
    total: int
    offset: int = Field(description="How many rows come before this page.")
    limit: int
    previous: str | None = Field(description="Give it as `before` for the previous page.")
    next: str | None = Field(description="Give it as `after` for the next page.")


class Parameters(BaseModel):
    """It is frozen because it is also the key of the cached response."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    answer: ClassVar[type[BaseModel]]
    content_type: ClassVar[str] = "application/json"
    file_name: ClassVar[str | None] = None  # With one, a browser saves the answer.

    @classmethod
    def of(cls, query: Iterable[tuple[str, str]]) -> Self:
        """A bad query raises UsageError."""
        given: dict[str, dict[str, None]] = defaultdict(dict)
        for name, value in query:
            given[name][value] = None
        try:
            return cls.model_validate({name: cls._value(name, list(given[name])) for name in given})
        except ValidationError as failure:
            error = failure.errors()[0]
        name = str(error["loc"][0])
        if error["type"] == "missing":
            raise UsageError(f"`{name}` is needed. {cls._takes()}")
        allowed = what_is_allowed(cls.model_json_schema()["properties"][name])
        raise UsageError(f"`{name}` cannot be {str(error['input'])[:_SHOWN]!r}. It must be {allowed}.")

    @classmethod
    def _takes(cls) -> str:
        return f"This endpoint takes {in_words(list(cls.model_fields), 'and')}."

    @classmethod
    def _value(cls, name: str, values: list[str]) -> str | list[str]:
        if name not in cls.model_fields:
            raise UsageError(f"There is no parameter {name[:_SHOWN]!r}. {cls._takes()}")
        if len(values) > MAX_REPEATS:
            raise UsageError(f"`{name}` takes up to {MAX_REPEATS} values. Ask for them in parts.")
        if get_origin(cls.model_fields[name].annotation) is tuple:
            return values
        if len(values) > 1:
            raise UsageError(f"`{name}` takes one value here, and was given {len(values)}. Give it once.")
        return values[0]


class Endpoint(Parameters, ABC):
    @abstractmethod
    def respond(self, connection: Connection) -> Json: ...

    def body(self, connection: Connection) -> bytes:
        freshness = {"as_of": datetime.now(UTC), "current": is_listening(connection)}
        return to_json(freshness | self.respond(connection))

    def to_filter(self) -> Filter:
        """A parameter sets the filter's field of the same name, except for those that have a case here."""
        wanted: dict[str, Any] = {}
        for name, value in self:
            if value in (None, ()):
                continue
            values = value if isinstance(value, tuple) else (value,)
            match name:
                case "node":
                    wanted["nodes"] = values
                case "health" | "show":
                    wanted["health"] = values
                case "q":
                    wanted["name_contains"] = " ".join(values).strip()
                case "selector" | "node_selector":
                    wanted[name] = ",".join(filter(str.strip, values)) or None
                case "since" | "until":
                    times = [parse_typed_time(each, datetime.now(UTC)) for each in values]
                    wanted[name] = max(times) if name == "since" else min(times)
                case _ if name in _FILTER_FIELDS:
                    wanted[name] = value
        return Filter(**wanted)


class Paging(Endpoint):
    limit: Annotated[int, Field(ge=1, le=500)] = 50
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    after: _Cursor | None = Field(None, description="The `next` of a page.")
    before: _Cursor | None = Field(None, description="The `previous` of a page.")

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if sum(map(bool, (self.offset, self.after, self.before))) > 1:
            raise UsageError("`offset`, `after` and `before` each say where a page starts. Give one of them.")
        return self

    def window(self) -> Window:
        return Window(self.limit, self.offset, self.after, self.before)


class PagedEndpoint(Paging):
    """Its answer is a page, and nothing else."""

    @abstractmethod
    def page(self, connection: Connection, window: Window) -> Page: ...

    def respond(self, connection: Connection) -> Json:
        found = self.page(connection, self.window())
        return found._asdict() | {"limit": self.limit}


class ListOfWorkloads(PagedEndpoint):
    """A list whose rows each belong to a workload at a node."""

    node: Texts = ()
    node_selector: NodeSelector = ()
    namespace: Texts = ()
    workload: Texts = ()


class ListInTime(ListOfWorkloads):
    since: Since = ()
    until: Until = ()
