"""Times in the store: `timestamptz` in Postgres, and in SQLite UTC text that its date functions read."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from sqlalchemy import DateTime, Dialect, Text, TypeDecorator
from sqlalchemy.types import TypeEngine

_NAIVE_EPOCH, _MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)


def sql_time(instant: datetime) -> str:
    """Text that both databases accept, and that sorts in time order."""
    return instant.astimezone(UTC).isoformat(" ", "milliseconds")[:-6]


@lru_cache(maxsize=1024)  # A batch's rows share their `received_at`.
def sql_milliseconds(milliseconds: int) -> str:
    """As `sql_time`, in a third of the time."""
    return (_NAIVE_EPOCH + _MILLISECOND * milliseconds).isoformat(" ", "milliseconds")


class Timestamp(TypeDecorator[datetime]):
    """An aware datetime in Python, on both databases."""

    impl = DateTime
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(Text() if dialect.name == "sqlite" else DateTime(timezone=True))

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> Any:
        return sql_time(value) if value is not None and dialect.name == "sqlite" else value

    def process_result_value(self, value: Any, dialect: Dialect) -> datetime | None:
        if isinstance(value, str):
            return datetime.fromisoformat(f"{value}Z")
        return None if value is None else value.astimezone(UTC)
