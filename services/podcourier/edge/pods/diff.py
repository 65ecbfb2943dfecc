"""The changes that new records make to a site's pods."""

from collections.abc import Mapping

from podcourier_schemas.kubernetes import Json
from podcourier_schemas.normalize import fingerprint

Changed = Mapping[str, Json | None]  # New records by UID. None stands for a pod that is gone.


def changes_to(before: Mapping[str, Json], changed: Changed, at: int) -> list[Json]:
    """Removals come first, so that a pod is removed before its replacement is added."""
    removals = [
        {"UID": uid, "Name": old["Name"], "Namespace": old.get("Namespace"), "At": at, "Removed": True}
        for uid, record in changed.items()
        if record is None and (old := before.get(uid))
    ]
    updates = [
        record | {"At": at}
        for uid, record in changed.items()
        if record and ((old := before.get(uid)) is None or fingerprint(old) != fingerprint(record))
    ]
    return removals + updates
