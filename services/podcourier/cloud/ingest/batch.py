"""What a batch of reports does to the store, worked out with no I/O. Times are Unix milliseconds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from podcourier.cloud.ingest.decoding import REMOVED, DecodedMessage, DecodedRecord, Reject, reject
from podcourier.cloud.ingest.node_state import CONFLICT_ERROR, NodeState, Verdict
from podcourier.cloud.ingest.pod_details import Places
from podcourier_schemas import Report
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.normalize import normalize

# An older cloud drops the keys that it does not know, so an edge waits to see a feature named here.
FEATURES: tuple[str, ...] = ()
FILED_BY = ("name", "workload", *Places._fields)


@dataclass(slots=True)
class HeldPod:
    """What deciding needs of a pod's row, and what the batch has done to it."""

    namespace: str
    name: str
    workload: str
    stream: str
    born: int
    digest: int
    ready: bool | None
    ready_since: int | None
    places: Places | None  # None until it has a row.
    entry: DecodedRecord | None = None
    restreamed: bool = False
    refiled: bool = False  # It is new, or one of its FILED_BY columns has changed.

    def take(self, entry: DecodedRecord, stream: str, observed_at: int) -> None:
        filing = (entry.name, entry.workload, entry.details.places)
        self.refiled |= filing != (self.name, self.workload, self.places)
        self.name, self.workload, self.places = filing
        # The Ready condition knows best; where it has no newer time, it is when we saw the flip.
        transition = entry.details.ready_transition
        if transition is not None and (self.ready_since is None or transition > self.ready_since):
            self.ready_since = transition
        elif self.ready != entry.columns.ready:
            self.ready_since = observed_at
        self.namespace, self.stream, self.digest = entry.namespace, stream, entry.details.digest
        self.ready, self.entry = entry.columns.ready, entry


class HistoryRow(NamedTuple):
    """In the order of `history_rows`."""

    node: str
    uid: str
    namespace: str
    name: str
    workload: str
    removed: bool
    phase: str | None
    status: str
    ready: bool
    restarts: int
    observed_at: int
    received_at: int
    pod_digest: int
    labels_json: str | None
    status_json: str | None


def removal_row(node: str, uid: str, namespace: str, name: str, workload: str, now: int) -> HistoryRow:
    """For a pod that went with no record of it."""
    return HistoryRow(
        node, uid, namespace, name, workload, True, None, REMOVED.status, False, 0, now, now, 0, None, None
    )


def _repeats(entry: DecodedRecord, last: HistoryRow) -> bool:
    if entry.removed or last.removed:
        return entry.removed and bool(last.removed)
    return entry.pod_digest == last.pod_digest and (
        entry.status_json == last.status_json
        or normalize(orjson.loads(entry.status_json or "{}"))
        == normalize(orjson.loads(last.status_json or "{}"))
    )


class Batch:
    """Fill `nodes`, `pods` and `last_history` from the store, apply arrivals, and write what results."""

    def __init__(self, nodes: dict[str, NodeState], now: int) -> None:
        self.now = now
        self.nodes = nodes
        self.pods: dict[str, dict[str, HeldPod]] = defaultdict(dict)
        self.last_history: dict[tuple[str, str], HistoryRow] = {}
        self.history: list[HistoryRow] = []
        self.gone: dict[str, set[str]] = defaultdict(set)
        self.rejects: dict[str, list[Reject]] = defaultdict(list)

    def apply(self, arrival: DecodedMessage) -> Json | None:
        """Return the ack, which may be sent only after the commit."""
        if arrival.fault:
            self.rejects[arrival.node].append(arrival.fault)
        node = self.nodes.get(arrival.node)
        if arrival.bye and node:
            node.hear_bye(arrival.bye_conn, self.now)
        if (report := arrival.report) is None:
            return None
        ack: Json = {"stream": None, "seq": 0, "conn": report.conn, "n": report.n}
        if report.node:
            ack["features"] = FEATURES
        if node is None:
            return ack
        verdict = node.admit(report, self.now)
        if verdict is Verdict.ACCEPTED:
            self._accept(node, report, arrival)
        elif verdict is Verdict.REFUSED:
            ack["error"] = CONFLICT_ERROR
        return ack | {"stream": node.stream, "seq": node.seq}

    def pod_rows(self, refiled: bool) -> Iterator[tuple[Any, ...]]:
        """Those that changed, in the order of the table's columns."""
        for node, pods in self.pods.items():
            for pod in pods.values():
                if (entry := pod.entry) and pod.refiled == refiled:
                    columns, details = entry.columns, entry.details
                    yield (
                        *(node, entry.uid, pod.namespace, pod.name, pod.stream, pod.born, pod.digest),
                        *(pod.workload, entry.phase, columns.status, columns.ready, pod.ready_since),
                        *(columns.ready_containers, columns.total_containers, columns.restarts),
                        *details.places,
                        *(details.created_at, details.deleting_at, self._observed_at(entry), self.now),
                        *(entry.pod_json, details.containers_json, entry.status_json),
                    )

    def _accept(self, node: NodeState, report: Report, arrival: DecodedMessage) -> None:
        # Only then is `latest` known to be newer than all that the store holds.
        present = arrival.latest if report.after == node.seq else ()
        fresh = arrival.records[node.seq - report.after :]
        node.seq += len(fresh)
        for entry in fresh:
            if isinstance(entry, Reject):
                self._refuse(node, report.stream, entry)
            elif entry.past:
                self._claim(node, report.stream, entry.uid)
                self._remember(node, entry)
            elif entry.removed:
                self._remember(node, entry)
                self._remove(node, entry.uid)
            elif self._put(node, report.stream, entry):
                self._remember(node, entry)
        for entry in present:
            if isinstance(entry, Reject):
                self._claim(node, report.stream, entry.uid)  # It is refused when its number comes.
            elif entry.removed:
                self._remove(node, entry.uid)
            else:
                self._put(node, report.stream, entry)
        if report.live:
            node.backlog = 0
            if not node.swept:
                self._sweep(node)
            if not node.was_live:
                node.was_live = True
                node.mark_changed(self.now)

    def _refuse(self, node: NodeState, stream: str, refusal: Reject) -> None:
        self.rejects[node.node].append(refusal)
        self._claim(node, stream, refusal.uid)

    def _claim(self, node: NodeState, stream: str, uid: str | None) -> None:
        """The site still has this pod, so the sweep must spare it."""
        pod = self.pods[node.node].get(uid or "")
        if pod and pod.stream != stream:
            pod.stream, pod.restreamed = stream, True

    def _put(self, node: NodeState, stream: str, entry: DecodedRecord) -> bool:
        pods = self.pods[node.node]
        pod = pods.get(entry.uid)
        if pod is None:
            # Until the sweep, a new stream's pods stand beside the old one's.
            if node.pods >= PODS_PER_NODE * (1 if node.swept else 2):
                names = {"UID": entry.uid, "Name": entry.name, "Namespace": entry.namespace}
                refusal = reject(f"the node is at the limit of {PODS_PER_NODE:,} pods", names)
                self._refuse(node, stream, refusal)
                return False
            node.pods += 1
            node.births += 1
            pod = pods[entry.uid] = HeldPod("", "", "", stream, node.births, 0, None, None, None)
        elif pod.digest == entry.details.digest:
            self._claim(node, stream, entry.uid)
            return True
        pod.take(entry, stream, self._observed_at(entry))
        node.mark_changed(self.now)
        return True

    def _remove(self, node: NodeState, uid: str) -> None:
        if self.pods[node.node].pop(uid, None):
            self.gone[node.node].add(uid)
            node.pods -= 1
            node.mark_changed(self.now)

    def _observed_at(self, entry: DecodedRecord) -> int:
        return self.now if entry.at is None else entry.at

    def _remember(self, node: NodeState, entry: DecodedRecord) -> None:
        last = self.last_history.get((node.node, entry.uid))
        if last and entry.restated and _repeats(entry, last):
            return
        workload = entry.workload
        if (
            entry.removed
            and entry.pod_json is None
            and (known := last or self.pods[node.node].get(entry.uid))
        ):
            workload = known.workload
        columns = entry.columns
        self._add_history(
            HistoryRow(
                node.node,
                entry.uid,
                entry.namespace,
                entry.name,
                workload,
                entry.removed,
                entry.phase,
                columns.status,
                columns.ready,
                columns.restarts,
                self._observed_at(entry),
                self.now,
                entry.pod_digest,
                entry.labels_json,
                entry.status_json,
            )
        )

    def _add_history(self, row: HistoryRow) -> None:
        self.history.append(row)
        self.last_history[row.node, row.uid] = row

    def _sweep(self, node: NodeState) -> None:
        for uid, pod in list(self.pods[node.node].items()):
            if pod.stream != node.stream:
                self._add_history(
                    removal_row(node.node, uid, pod.namespace, pod.name, pod.workload, self.now)
                )
                self._remove(node, uid)
        node.swept = True
