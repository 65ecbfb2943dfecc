"""Truncates a record to the protocol's size limit."""

from typing import Any

import orjson

from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.limits import KIB, RECORD_BYTES
from podcourier_schemas.records import RecordTooLarge, checked

_MAX_BYTES = RECORD_BYTES - 200  # Leaves room for the timestamp and flags that are added later.
_MESSAGE_LENGTHS = (16 * KIB, 4 * KIB, KIB, 256, 64)
_SHORTENED = "… [shortened by podcourier]"
_LIMIT = f"the limit of {RECORD_BYTES // KIB} KiB"
_TRIMMED = f"podcourier trimmed this status to its essentials, to fit {_LIMIT}."
_ESSENTIALS = frozenset(
    {
        *("phase", "reason", "podIP", "hostIP", "startTime", "conditions", *STATUS_LISTS),
        *("type", "status", "lastTransitionTime", "name", "image", "ready", "started", "restartCount"),
        *("state", "lastState", "running", "waiting", "terminated", "exitCode", "startedAt", "finishedAt"),
    }
)


def _shortened(value: Any, length: int, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _shortened(field, length, name) for name, field in value.items()}
    if isinstance(value, list):
        return [_shortened(item, length) for item in value]
    if key == "message" and isinstance(value, str) and len(value) > length + len(_SHORTENED):
        return value[:length] + _SHORTENED
    return value


def _essentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _essentials(field) for name, field in value.items() if name in _ESSENTIALS}
    return [_essentials(item) for item in value] if isinstance(value, list) else value


def _if_it_fits(record: Json) -> Json | None:
    try:
        record = checked(record)
    except RecordTooLarge:
        return None
    return record if len(orjson.dumps(record)) <= _MAX_BYTES else None


def truncate_record(record: Json) -> Json:
    """Validate the record, and cut as little as makes it fit. Raises BadRecord if it is invalid or cannot fit."""
    if complete := _if_it_fits(record):
        return complete
    for length in _MESSAGE_LENGTHS:
        if shorter := _if_it_fits(record | {"Status": _shortened(record["Status"], length)}):
            return shorter
    if isinstance(status := _essentials(record["Status"]), dict):
        status["message"] = _TRIMMED
    if minimal := _if_it_fits(record | {"Status": status}):
        return minimal
    raise RecordTooLarge(f"even trimmed, its record is over {_LIMIT}")
