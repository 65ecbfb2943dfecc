"""Kubernetes times, which are RFC 3339 text."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LAST_MILLISECOND = 253_402_300_799_000  # The end of the year 9999.
_MILLISECOND = timedelta(milliseconds=1)


@lru_cache(maxsize=1024)
def parse_time(text: str) -> datetime | None:
    """The instant in UTC, or None if `text` is not a time. One with no zone is taken as UTC."""
    try:
        instant = datetime.fromisoformat(text.upper())
        return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def format_time(instant: datetime) -> str:
    """To the second, as the API server writes it."""
    return instant.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="seconds") + "Z"


def format_precise_time(instant: datetime) -> str:
    """To the millisecond. A time with no zone is taken as UTC."""
    in_utc = instant.astimezone(UTC).replace(tzinfo=None) if instant.tzinfo else instant
    return f"{in_utc.isoformat(timespec='milliseconds')}Z"


def from_milliseconds(milliseconds: int) -> datetime:
    return EPOCH + timedelta(milliseconds=milliseconds)


@lru_cache(maxsize=1024)
def to_milliseconds(text: str | None) -> int | None:
    instant = parse_time(text) if text else None
    if instant is None or instant.year == 1:  # That is how Go writes a time that is not set.
        return None
    return min((instant - EPOCH) // _MILLISECOND, LAST_MILLISECOND)
