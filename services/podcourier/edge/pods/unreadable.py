"""Marks the status of a pod that its runtime lists, and says nothing more about.

The pod keeps its last status, with the condition Ready as Unknown. So even a cloud that does not know the
mark does not take the pod for a healthy one.
"""

from podcourier_schemas.columns import condition
from podcourier_schemas.health.own import UNREADABLE, why_unreadable
from podcourier_schemas.kubernetes import Json


def _with_ready(status: Json, ready: Json | None) -> Json:
    """It keeps the time of the condition that it replaces."""
    conditions = [each for each in status.get("conditions") or () if each.get("type") != "Ready"]
    if ready:
        since = (condition(status, "Ready") or {}).get("lastTransitionTime")
        conditions.append(ready | {"type": "Ready"} | ({"lastTransitionTime": since} if since else {}))
    return status | {"conditions": conditions}


def marked_unreadable(status: Json, problem: str) -> Json:
    return _with_ready(
        status or {"phase": "Unknown"}, {"status": "Unknown", "reason": UNREADABLE, "message": problem}
    )


def unmarked(status: Json) -> Json:
    return _with_ready(status, condition(status, "ContainersReady")) if why_unreadable(status) else status
