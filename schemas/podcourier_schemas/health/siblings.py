"""A pod can be done because another pod of its workload has taken over."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from podcourier_schemas.columns import kubectl_columns
from podcourier_schemas.health.own import PodHealth, pod_health
from podcourier_schemas.health.traits import Traits
from podcourier_schemas.health.workloads import Workload, workload_of
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import EPOCH, parse_time

# As plain numbers, which are much quicker to test than flags.
_DELETING, _HAS_CONTROLLER = int(Traits.DELETING), int(Traits.HAS_CONTROLLER)
ENDING = int(Traits.FINISHED | Traits.DELETING)


def is_retired(traits: int, has_newer: bool, another_is_up: bool) -> bool:
    is_replaced = traits & _HAS_CONTROLLER and traits & ENDING and has_newer
    return bool(is_replaced or (traits & _DELETING and another_is_up))


def _created_at(record: Json) -> datetime:
    metadata = (record.get("Pod") or {}).get("metadata") or {}
    return parse_time(metadata.get("creationTimestamp") or record["Status"].get("startTime") or "") or EPOCH


def site_health(node: str, records: Iterable[Json]) -> dict[str, PodHealth]:
    """The health of a site's pods by UID, from their present records alone."""
    judged: dict[str, PodHealth] = {}
    workloads: dict[Workload, dict[str, datetime]] = defaultdict(dict)
    for record in records:
        uid, status, pod = record["UID"], record["Status"], record.get("Pod")
        judged[uid] = pod_health(status, pod, kubectl_columns(status, pod).ready)
        if not judged[uid].traits & Traits.ONE_OFF:
            workload = workload_of(node, uid, record["Namespace"], record["Name"], pod)
            workloads[workload][uid] = _created_at(record)
    for created in workloads.values():
        newest, up = max(created.values()), sum(judged[uid].health == "up" for uid in created)
        for uid, created_at in created.items():
            own = judged[uid]
            others_up = up - (own.health == "up")
            if own.health != "unknown" and is_retired(own.traits, created_at < newest, others_up > 0):
                judged[uid], up = own._replace(health="done", cause=None), others_up
    return judged
