"""Times in the store: `timestamptz` in Postgres, and in SQLite UTC text that its date functions read."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from sqlalchemy import DateTime, Dialect, Text, TypeDecorator
from sqlalchemy.types import TypeEngine

from podcourier_schemas.times import from_milliseconds


def sql_time(instant: datetime) -> str:
    """Text that both databases accept, and that sorts in time order."""
    return instant.astimezone(UTC).isoformat(" ", "milliseconds")[:-6]


@lru_cache(maxsize=256)
def _sql_second(second: int) -> str:
    return sql_time(from_milliseconds(second * 1000))[:-3]


@lru_cache(maxsize=256)  # A batch's rows share their `received_at`.
def sql_milliseconds(milliseconds: int) -> str:
    second, rest = divmod(milliseconds, 1000)
    return f"{_sql_second(second)}{rest:03d}"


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
            return datetime.fromisoformat(value).replace(tzinfo=UTC)
        return None if value is None else value.astimezone(UTC)
