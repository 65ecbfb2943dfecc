"""Times as people type them, in a flag or in a parameter of the API."""

import re
from datetime import UTC, datetime, timedelta

from podcourier.errors import UsageError
from podcourier.text.quantities import SECONDS, parse_quantity
from podcourier_schemas.times import parse_time

_UNIX_TIME = re.compile(r"[0-9]{10}(\.[0-9]+)?")
_LONGEST_AGO_S = 36_500 * SECONDS["d"]


def parse_typed_time(typed: str, now: datetime) -> datetime:
    """`now`, how long ago, a Unix time, a date, or RFC 3339. One with no zone is UTC."""
    text = typed.strip().lower()
    if text == "now":
        return now
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC)
    if not text.isdecimal() and (instant := parse_time(text.removesuffix(" utc"))):
        return instant
    if SECONDS["ms"] <= (ago := parse_quantity(text.removesuffix("ago"), SECONDS)) <= _LONGEST_AGO_S:
        return now - timedelta(seconds=ago)
    cure = "Write how long ago, like 90m or 2d, or a time like 2026-03-01T14:30Z."
    raise UsageError(f"{typed!r} is not a time. {cure}")
