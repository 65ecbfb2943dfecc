"""The rows of `pods` and `history` that a record becomes. Times are Unix milliseconds."""

from dataclasses import dataclass, field

from podcourier.cloud.ingest.decoding import DecodedRecord
from podcourier.cloud.ingest.timing.changes import Timing, ready_since
from podcourier.cloud.store.schema.tables import HistoryRow, PodRow


@dataclass(slots=True)
class StoredPod:
    """The columns of a pod's row that a batch reads. The defaults are for a pod that has no row yet."""

    node: str
    uid: str
    stream: str
    born: int
    digest: int = 0
    ready: bool | None = None
    ready_since: int = 0
    ready_transition: int | None = None
    health: str = "unknown"
    checks_json: str | None = None
    # These keep their stored values. A newer value is in `record`.
    namespace: str = ""
    name: str = ""
    workload: str = ""
    pod_ip: str | None = None
    host_ip: str | None = None
    kube_node: str | None = None

    record: DecodedRecord | None = field(default=None, init=False)  # The batch's last change to the pod.
    stream_changed: bool = field(default=False, init=False)

    def update(self, record: DecodedRecord, stream: str, when: Timing) -> None:
        transition, health = record.details.ready_transition, record.health.health or "unknown"
        is_judged_anew = health != self.health and "unknown" not in (health, self.health)
        has_changed = self.ready != record.columns.ready or is_judged_anew
        guess = record.details.ready_guess if has_changed else None
        self.ready_since = ready_since(
            None if self.ready is None else self.ready_since,
            guess or (None if transition == self.ready_transition else transition),
            has_changed,
            when,
        )
        self.ready_transition, self.health = transition, health
        if health == "up":
            self.checks_json = None
        self.record, self.stream = record, stream
        self.digest, self.ready = record.details.digest, record.columns.ready


def pod_row(pod: StoredPod, record: DecodedRecord, now: int) -> PodRow:
    columns, details = record.columns, record.details
    return PodRow(
        node=pod.node,
        uid=pod.uid,
        namespace=record.namespace,
        name=record.name,
        stream=pod.stream,
        born=pod.born,
        digest=pod.digest,
        workload=record.workload,
        phase=record.phase,
        status=columns.status,
        ready=columns.ready,
        ready_since=pod.ready_since,
        ready_transition=pod.ready_transition,
        ready_containers=columns.ready_containers,
        total_containers=columns.total_containers,
        restarts=columns.restarts,
        pod_ip=details.pod_ip,
        host_ip=details.host_ip,
        kube_node=details.kube_node,
        created_at=details.created_at,
        deleting_at=details.deleting_at,
        observed_at=now if record.at is None else record.at,
        received_at=now,
        pod_json=record.pod_json,
        containers_json=details.containers_json,
        status_json=record.status_json or "{}",
        health=pod.health,
        cause=record.health.cause,
        images_json=record.images_json,
        traits=record.health.traits,
        checks_json=pod.checks_json,
    )


def history_row(node: str, record: DecodedRecord, when: Timing, now: int) -> HistoryRow:
    return HistoryRow(
        node=node,
        uid=record.uid,
        namespace=record.namespace,
        name=record.name,
        workload=record.workload,
        removed=record.removed,
        phase=record.phase,
        status=record.columns.status,
        ready=record.columns.ready,
        restarts=record.columns.restarts,
        observed_at=now if record.at is None else record.at,
        received_at=now,
        pod_digest=record.pod_digest,
        labels_json=record.labels_json,
        status_json=record.status_json,
        happened_at=when.happened_at,
        offline=when.offline,
        time_is_guess=when.is_guess,
        clock_offset=when.clock_offset,
        health=record.health.health,
        cause=record.health.cause,
        images_json=record.images_json,
        traits=record.health.traits,
        created_at=record.details.began_at,
    )


def removal_row(pod: StoredPod, now: int) -> HistoryRow:
    """For a pod whose removal no record reports."""
    last = pod.record or pod
    return history_row(
        pod.node, DecodedRecord(pod.uid, last.namespace, last.name, last.workload), Timing(now), now
    )
