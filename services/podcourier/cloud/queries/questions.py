"""What all questions to the API have in common."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Row

from podcourier.errors import PodcourierError
from podcourier_schemas.kubernetes import Json

AnyRow: TypeAlias = "Row[*tuple[Any, ...]]"
Words = Annotated[str, Field(max_length=1024, pattern=r"^[^\x00]*$")]


class NotFound(PodcourierError):
    pass


class Question(BaseModel):
    """A query string. Frozen, since it is also the key under which its answer is shared."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Paged(Question):
    limit: Annotated[int, Field(ge=1, le=500)] = 50
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0

    def page(self, items: Sequence[Any], total: int) -> Json:
        return {"items": items, "total": total, "offset": self.offset, "limit": self.limit}

    def cut(self, everything: Sequence[Any]) -> Json:
        return self.page(everything[self.offset : self.offset + self.limit], len(everything))
