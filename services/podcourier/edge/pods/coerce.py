"""Mends what editors, scripts and people do to a status, so that it reads as the API server wrote it."""

import re
from typing import Any

from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.times import parse_time

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d)")
_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
_VERDICTS = ("True", "False", "Unknown")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,10})(?:\.0+)?")


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def mend_times(fields: Json, *keys: str) -> None:
    """The API server takes nothing but RFC 3339."""
    for key in keys:
        text = fields.get(key)
        if (
            isinstance(text, str)
            and not _RFC_3339.fullmatch(text)
            and (instant := parse_time(text[:60].strip()))
        ):
            fields[key] = instant.isoformat().replace("+00:00", "Z")


def _mend_numbers(fields: Json, *keys: str) -> None:
    for key in keys:
        value = fields.get(key)
        if isinstance(value, str | float) and (number := _WHOLE_NUMBER.fullmatch(str(value))):
            fields[key] = int(number[1])


def _mend_word(fields: Json, key: str, words: tuple[str, ...]) -> None:
    if isinstance(value := fields.get(key), str | bool) and (word := str(value).strip().title()) in words:
        fields[key] = word


def _mend_container(container: Json) -> None:
    container.pop("volumeMounts", None)
    _mend_numbers(container, "restartCount")
    for key in ("ready", "started"):
        if isinstance(flag := container.get(key), str) and flag.lower() in ("true", "false"):
            container[key] = flag.lower() == "true"
    for states in objects_in([container.get("state"), container.get("lastState")]):
        for state in objects_in(list(states.values())):
            _mend_numbers(state, "exitCode", "signal")
            mend_times(state, "startedAt", "finishedAt")


def mend_status(status: Any) -> None:
    """In place; it also drops `volumeMounts`. What cannot be mended is left for the record's check to name."""
    if not isinstance(status, dict):
        return
    mend_times(status, "startTime")
    _mend_word(status, "phase", _PHASES)
    _mend_numbers(status, "observedGeneration")
    for key in STATUS_LISTS:
        for container in objects_in(status.get(key)):
            _mend_container(container)
    for condition in objects_in(status.get("conditions")):
        mend_times(condition, "lastTransitionTime", "lastProbeTime")
        _mend_word(condition, "status", _VERDICTS)
        _mend_numbers(condition, "observedGeneration")
