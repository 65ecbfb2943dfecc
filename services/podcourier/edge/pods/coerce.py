"""Coerces a hand-written or scripted status to the types and spellings that the API server uses."""

import re
from typing import Any

from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.times import parse_time

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d)")
_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
_CONDITION_STATUSES = ("True", "False", "Unknown")
_INTEGER = re.compile(r"(-?[0-9]{1,10})(?:\.0+)?")


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def coerce_times(fields: Json, *keys: str) -> None:
    """The API server accepts only RFC 3339."""
    for key in keys:
        text = fields.get(key)
        if (
            isinstance(text, str)
            and not _RFC_3339.fullmatch(text)
            and (instant := parse_time(text[:60].strip()))
        ):
            fields[key] = instant.isoformat().replace("+00:00", "Z")


def as_integer(value: Any) -> Any:
    """Any value that is not a whole number in quotes or with a point is returned as it is."""
    number = _INTEGER.fullmatch(str(value)) if isinstance(value, str | float) else None
    return int(number[1]) if number else value


def as_flag(value: Any) -> Any:
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def _coerce_numbers(fields: Json, *keys: str) -> None:
    for key in keys:
        if key in fields:
            fields[key] = as_integer(fields[key])


def _coerce_enum(fields: Json, key: str, allowed: tuple[str, ...]) -> None:
    if isinstance(value := fields.get(key), str | bool) and (word := str(value).strip().title()) in allowed:
        fields[key] = word


def _coerce_container(container: Json) -> None:
    container.pop("volumeMounts", None)
    _coerce_numbers(container, "restartCount")
    for key in ("ready", "started"):
        if key in container:
            container[key] = as_flag(container[key])
    for states in objects_in([container.get("state"), container.get("lastState")]):
        for state in objects_in(list(states.values())):
            _coerce_numbers(state, "exitCode", "signal")
            coerce_times(state, "startedAt", "finishedAt")


def coerce_status(status: Any) -> None:
    """Works in place, and drops `volumeMounts`. A value that cannot be coerced is left for validation to report."""
    if not isinstance(status, dict):
        return
    coerce_times(status, "startTime")
    _coerce_enum(status, "phase", _PHASES)
    _coerce_numbers(status, "observedGeneration")
    for key in STATUS_LISTS:
        for container in objects_in(status.get(key)):
            _coerce_container(container)
    for condition in objects_in(status.get("conditions")):
        coerce_times(condition, "lastTransitionTime", "lastProbeTime")
        _coerce_enum(condition, "status", _CONDITION_STATUSES)
        _coerce_numbers(condition, "observedGeneration")
