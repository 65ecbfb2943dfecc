"""The changes between two sets of pod records."""

from collections.abc import Mapping

from podcourier_schemas.kubernetes import Json
from podcourier_schemas.normalize import fingerprint


def changes_between(before: Mapping[str, Json], now: Mapping[str, Json], at: int) -> list[Json]:
    """Both hold records by UID. Removals come first, so that a pod is removed before its replacement is added."""
    removals = [
        {"UID": uid, "Name": record["Name"], "Namespace": record.get("Namespace"), "At": at, "Removed": True}
        for uid, record in before.items()
        if uid not in now
    ]
    updates = [
        record | {"At": at}
        for uid, record in now.items()
        if (old := before.get(uid)) is not record and (old is None or fingerprint(old) != fingerprint(record))
    ]
    return removals + updates
