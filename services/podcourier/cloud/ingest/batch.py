"""Works out what a batch of reports changes in the store. No I/O; times are Unix milliseconds.

A new stream reports all of a site's pods again. Once it has, the *sweep* removes those that it left out.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

import orjson

from podcourier.cloud.ingest.decoding import DecodedMessage, DecodedRecord, Reject, reject
from podcourier.cloud.ingest.logs.batch import BatchLogs
from podcourier.cloud.ingest.nodes import stuck
from podcourier.cloud.ingest.nodes.completeness import Completeness
from podcourier.cloud.ingest.nodes.history_budget import HistoryBudget
from podcourier.cloud.ingest.nodes.state import CONFLICT_ERROR, NodeState, Verdict
from podcourier.cloud.ingest.rows import StoredPod, history_row, pod_row, removal_row
from podcourier.cloud.ingest.timing.changes import Timing, in_order_of_time, timing
from podcourier.cloud.ingest.timing.timeline import TOLERANCE_MS
from podcourier.cloud.store.changes import PodName
from podcourier.cloud.store.schema.tables import POD_INDEXED_COLUMNS, HistoryRow, PodRow
from podcourier_schemas import Report
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.messages import BY_POD_FEATURE, LOGS_FEATURE
from podcourier_schemas.normalize import normalize

# An older cloud drops the keys that it does not know, so an edge waits to see a feature named here.
FEATURES = (LOGS_FEATURE, BY_POD_FEATURE)
_indexed_values = attrgetter(*POD_INDEXED_COLUMNS)


def _is_repeat(record: DecodedRecord, last: HistoryRow) -> bool:
    if record.removed or last.removed:
        return record.removed and bool(last.removed)
    new, old = record.status_json or "{}", last.status_json or "{}"
    return record.pod_digest == last.pod_digest and (
        new == old or normalize(orjson.loads(new)) == normalize(orjson.loads(old))
    )


class Batch:
    """The caller fills `pods` and `last_history` from the store, applies messages, and writes the result."""

    def __init__(self, nodes: dict[str, NodeState], now: int, budget: HistoryBudget) -> None:
        self.now = now
        self._budget = budget
        self.nodes = nodes
        self.pods: dict[str, dict[str, StoredPod]] = defaultdict(dict)
        self.last_history: dict[tuple[str, str], HistoryRow] = {}
        self.history_read: set[tuple[str, str]] = set()  # The pods whose last row was looked for.
        self.history: list[HistoryRow] = []
        self.logs = BatchLogs(budget, now)
        self._newest_stored = {name: node.timeline.newest for name, node in nodes.items()}
        self.removed: dict[str, set[str]] = defaultdict(set)
        self.rejects: dict[str, list[Reject]] = defaultdict(list)
        # The pods whose rows are written or removed.
        self.touched: dict[str, set[PodName]] = defaultdict(set)

    def apply(self, message: DecodedMessage) -> Json | None:
        """Return the ack, which may be sent only after the commit."""
        if message.rejected:
            self.rejects[message.node].append(message.rejected)
        node = self.nodes.get(message.node)
        arrived_at = (
            self.now if message.arrived_at is None else min(round(message.arrived_at * 1000), self.now)
        )
        if message.broker_stopped and node:
            node.handle_broker_stop(message.bye_conn, self.now)
        elif message.bye and node:
            node.handle_bye(message.bye_conn, message.clean, arrived_at, self.now)
        if (report := message.report) is None:
            return None
        ack: Json = {"stream": None, "seq": 0, "conn": report.conn, "n": report.n}
        if report.node:
            ack["features"] = FEATURES
            if report.node.certificate_until and abs((report.node.clock or 0) - arrived_at) > TOLERANCE_MS:
                ack["clock"] = self.now
        if node is None:
            return ack
        completeness = Completeness.of(node)
        verdict = node.handle_report(report, bool(message.records), arrived_at, self.now)
        if verdict is Verdict.ACCEPTED:
            self._accept(node, report, message)
            completeness.note_report(node, report, message.records, self.now)
            if message.logs is not None:
                is_current = report.after + len(message.records) == node.seq
                ack["lacks"] = self.logs.add(node, message.logs, is_current)
        elif verdict is Verdict.REFUSED:
            ack["error"] = CONFLICT_ERROR
        return ack | {"stream": node.stream, "seq": node.seq}

    def changed_pods(self) -> tuple[list[PodRow], list[PodRow]]:
        """The rows to write: those that are new or change one of POD_INDEXED_COLUMNS, and the rest."""
        index_changed: list[PodRow] = []
        rest: list[PodRow] = []
        for pods in self.pods.values():
            for pod in pods.values():
                if pod.record:
                    row = pod_row(pod, pod.record, self.now)
                    (rest if _indexed_values(row) == _indexed_values(pod) else index_changed).append(row)
        return index_changed, rest

    def _accept(self, node: NodeState, report: Report, message: DecodedMessage) -> None:
        # In a report that overlaps what is stored, `latest` may be older than the stored pods.
        latest = message.latest if report.after == node.seq else ()
        new_records = message.records[node.seq - report.after :]
        node.seq += len(new_records)
        self._budget.renew(node, self.now)
        for record in self._in_order(node, new_records):
            if isinstance(record, Reject):
                self.rejects[node.node].append(record)
                self._mark_reported(node, report.stream, record.uid)
                continue
            when = self._timing(node, record)
            if record.past:
                self._mark_reported(node, report.stream, record.uid)
                self._add_history(node, record, when)
            elif record.removed:
                self._add_history(node, record, when)
                self._remove(node, record.uid)
            elif self._upsert(node, report.stream, record, when):
                self._add_history(node, record, when)
        node.times_ahead += bool(latest)
        for record in latest:
            if isinstance(record, Reject):  # It goes to `rejects` later, when it arrives in `records`.
                self._mark_reported(node, report.stream, record.uid)
            elif record.removed:
                self._remove(node, record.uid)
            else:
                self._upsert(node, report.stream, record, self._timing(node, record))
        if report.live:
            node.backlog = 0
            if node.source_error is None:
                node.timeline.catch_up(self.now)
            if not node.swept:
                self._sweep(node)
            if not node.was_live:
                node.was_live = True
                node.mark_changed(self.now)
        stuck.note_report(node, report, bool(new_records), self.now)

    def _in_order(
        self, node: NodeState, records: Sequence[DecodedRecord | Reject]
    ) -> Iterable[DecodedRecord | Reject]:
        if len(records) < 2:
            return records
        return in_order_of_time(
            records,
            lambda each: self._timing(node, each).happened_at,
            lambda each: self.last_history.get((node.node, each.uid)),
        )

    def _timing(self, node: NodeState, record: DecodedRecord) -> Timing:
        if last := self.last_history.get(key := (node.node, record.uid)):
            floor = last.received_at if last.happened_at is None else last.happened_at
        else:  # If its last row was not read, the site's newest row stands in for it.
            floor = 0 if key in self.history_read else self._newest_stored[node.node]
        return timing(node.timeline, record, last, floor, node.agent_version is not None, self.now)

    def _mark_reported(self, node: NodeState, stream: str, uid: str | None) -> None:
        """The site still has this pod, so the sweep must keep it."""
        pod = self.pods[node.node].get(uid or "")
        if pod and pod.stream != stream:
            pod.stream, pod.stream_changed = stream, True

    def _upsert(self, node: NodeState, stream: str, record: DecodedRecord, when: Timing) -> bool:
        """Return False if the pod is rejected."""
        pods = self.pods[node.node]
        pod = pods.get(record.uid)
        if pod is None:
            # Until the sweep, the store holds both the old stream's pods and the new one's.
            if node.pods >= PODS_PER_NODE * (1 if node.swept else 2):
                names = {"UID": record.uid, "Name": record.name, "Namespace": record.namespace}
                reason = f"the node is at the limit of {PODS_PER_NODE:,} pods"
                self.rejects[node.node].append(reject(reason, names))
                return False
            node.pods += 1
            node.births += 1
            pod = pods[record.uid] = StoredPod(node.node, record.uid, stream, born=node.births)
        elif pod.digest == record.details.digest:
            self._mark_reported(node, stream, record.uid)
            return True
        if when.is_guess and node.clock_skew_s is None and record.at is not None:
            # With no clock to check it against, the sender's own time stands in `ready_since`.
            when = Timing(min(record.at, self.now))
        pod.update(record, stream, when)
        self.touched[node.node].add((pod.uid, record.namespace, record.name))
        if pod.name:  # It may be renamed.
            self.touched[node.node].add((pod.uid, pod.namespace, pod.name))
        if pod.checks_json:  # Its cause must be worked out again, with the outputs that are stored.
            self.logs.checks.setdefault((node.node, record.uid), {})
        node.mark_changed(self.now)
        return True

    def _remove(self, node: NodeState, uid: str) -> None:
        if pod := self.pods[node.node].pop(uid, None):
            self.touched[node.node].add((uid, pod.namespace, pod.name))
            self.removed[node.node].add(uid)
            node.pods -= 1
            node.mark_changed(self.now)

    def _add_history(self, node: NodeState, record: DecodedRecord, when: Timing) -> None:
        last = self.last_history.get((node.node, record.uid))
        if last and record.restated and _is_repeat(record, last):
            return
        # A removal with no Pod has no labels or owner, so its workload comes from the stored rows.
        if record.removed and record.pod_json is None:
            pod = self.pods[node.node].get(record.uid)
            if known := last or (pod and (pod.record or pod)):
                record = record._replace(workload=known.workload)
        self._append_history(history_row(node.node, record, when, self.now))

    def _append_history(self, row: HistoryRow) -> None:
        key = row.node, row.uid
        if not (kept := self._budget.admit(self.nodes[row.node], row, self.last_history.get(key), self.now)):
            return
        self.history.append(kept)
        self.last_history[key] = kept
        timeline = self.nodes[row.node].timeline
        timeline.newest = min(max(timeline.newest, row.happened_at or 0), self.now)

    def _sweep(self, node: NodeState) -> None:
        for pod in list(self.pods[node.node].values()):
            if pod.stream != node.stream:
                self._append_history(removal_row(pod, self.now))
                self._remove(node, pod.uid)
        node.swept = True
