"""Puts a status in a normal form, so that key order, time zones and empty fields do not count as changes."""

import hashlib
from typing import Any

import orjson

from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.times import parse_time

# The spec's `initContainers` is not here: their order is the order in which they run.
_UNORDERED = frozenset({"conditions", "containers", "ephemeralContainers", "readinessGates", *STATUS_LISTS})
# `{"running": {}}` says that a container runs, though it is empty.
_STATES = frozenset({"running", "waiting", "terminated"})


def _sorted_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def normalize(value: Any, key: str = "") -> Any:
    """Equivalent values give equal results. Null, absent and empty all give None."""
    if isinstance(value, dict):
        if key == "labels":  # A label with an empty value still matches selectors.
            return value or None
        fields = {
            name: normal
            for name, field in value.items()
            if name != "lastProbeTime" and (normal := normalize(field, name)) is not None
        }
        return fields if fields or key in _STATES else None
    if isinstance(value, list):
        items = [normalize(item) for item in value]
        return (sorted(items, key=_sorted_json) if key in _UNORDERED else items) or None
    if isinstance(value, str):
        if key.endswith(("At", "Time", "Timestamp")) and (instant := parse_time(value)):
            return instant.isoformat()
        return value or None
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def fingerprint(record: Json) -> bytes:
    """A hash of the normalized record. A pod has changed exactly when this has."""
    parts = [
        record["Name"],
        record.get("Namespace"),
        normalize(record.get("Status")),
        normalize(record.get("Pod")),
    ]
    return hashlib.blake2b(_sorted_json(parts), digest_size=16).digest()
