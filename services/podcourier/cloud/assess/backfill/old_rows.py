"""Judges the rows that 0.1.0 stored, as ingest would today. No I/O; times are Unix milliseconds."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from podcourier.cloud.assess.backfill.old_times import old_ready_since, old_times
from podcourier.cloud.store.schema.tables import PodRow
from podcourier_schemas.columns import condition
from podcourier_schemas.health import PodHealth, pod_health
from podcourier_schemas.health.workloads import COMPOSE_SERVICE, Workload, workload_of
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import to_milliseconds

log = logging.getLogger(__name__)


class OldChange(NamedTuple):
    """A row of history."""

    id: int
    node: str
    uid: str
    namespace: str
    name: str
    workload: str
    removed: bool
    status: str
    ready: bool
    restarts: int
    observed_at: int
    received_at: int
    pod_digest: int
    labels_json: str | None
    status_json: str | None
    # These are to be filled in.
    happened_at: int | None
    offline: bool
    time_is_guess: bool
    clock_offset: int
    health: str | None
    cause: str | None
    images_json: str | None
    traits: int
    created_at: int | None


class EarlierChange(NamedTuple):
    node: str
    uid: str
    namespace: str
    workload: str
    happened_at: int | None


class LivePod(NamedTuple):
    node: str
    uid: str
    name: str
    pod_json: str | None
    created_at: int | None


def _judge(row: PodRow | OldChange, status: Json, pod: Json | None) -> tuple[Workload, PodHealth]:
    try:
        return workload_of(row.node, row.uid, row.namespace, row.name, pod), pod_health(
            status, pod, bool(row.ready)
        )
    except Exception:  # A bug that one row triggers must not stop the upgrade of all others.
        log.exception(
            "Judging the pod %r of %s met a bug, so it reads unknown. Please report it.", row.name, row.node
        )
        return Workload(row.namespace, row.workload), PodHealth(
            "unknown", "judging it met a bug in podcourier"
        )


def filled_pod(row: PodRow, skew_s: float | None) -> PodRow:
    status = orjson.loads(row.status_json)
    workload, health = _judge(row, status, orjson.loads(row.pod_json or "null"))
    return row._replace(
        namespace=workload.namespace,
        workload=workload.name,
        # The feed and the forwarder read a pod again only if this differs.
        digest=row.digest ^ (workload != (row.namespace, row.workload)),
        ready_since=old_ready_since(row.ready_since, row.observed_at, row.received_at, skew_s),
        ready_transition=to_milliseconds((condition(status, "Ready") or {}).get("lastTransitionTime")),
        health=health.health or "unknown",
        cause=health.cause,
        images_json=orjson.dumps(health.images).decode(),
        traits=health.traits,
    )


def _likely_pod(row: OldChange, live: LivePod | None) -> Json:
    """History has only a pod's labels. The rest comes from the pod if it still exists, or one of its name."""
    known = orjson.loads((live and live.pod_json) or "{}")
    labels, spec = orjson.loads(row.labels_json or "{}"), known.get("spec") or {}
    owners = (known.get("metadata") or {}).get("ownerReferences")
    if live and live.uid != row.uid:
        spec = {key: spec.get(key) for key in ("nodeName", "restartPolicy")}
    if live is None and row.workload not in (row.name, labels.get(COMPOSE_SERVICE)):
        # 0.1.0 named the workload after an owner. Only a Job's name needs correcting, and no other is changed.
        owners = [{"kind": "Job", "name": row.workload}]
    deleting = {"deletionTimestamp": "1970-01-01T00:00:00Z"} if row.status == "Terminating" else {}
    return {"metadata": {"labels": labels, "ownerReferences": owners, **deleting}, "spec": spec}


def filled_change(
    row: OldChange,
    earlier: EarlierChange | OldChange | None,
    live: LivePod | None,
    skew_s: float | None,
    outages: Sequence[tuple[int, int]],
) -> OldChange:
    """`earlier` is the pod's row before this one."""
    status = orjson.loads(row.status_json or "{}")
    workload, health = _judge(row, status, _likely_pod(row, live))
    if row.removed:
        workload, health = Workload(earlier.namespace, earlier.workload) if earlier else workload, PodHealth()
    created_at = live.created_at if live and live.uid == row.uid else to_milliseconds(status.get("startTime"))
    happened_at, offline, time_is_guess, clock_offset = old_times(
        row.observed_at, row.received_at, earlier.happened_at if earlier else None, skew_s, outages
    )
    return row._replace(
        namespace=workload.namespace,
        workload=workload.name,
        labels_json=None,  # These two are not written again, so need not be sent.
        status_json=None,
        happened_at=happened_at,
        offline=offline,
        time_is_guess=time_is_guess,
        clock_offset=clock_offset,
        health=health.health,
        cause=health.cause,
        images_json=None if row.removed else orjson.dumps(health.images).decode(),
        traits=health.traits,
        created_at=created_at,
    )
