"""Reports into the store: one transaction for a batch, and the acks only after its commit."""

from collections.abc import Sequence
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import Connection

from podcourier.cloud.ingest import nodes, pods
from podcourier.cloud.ingest.batch import FILED_BY, Batch, HeldPod, HistoryRow
from podcourier.cloud.ingest.decoding import DecodedMessage, DecodedRecord
from podcourier.cloud.ingest.node_state import NodeState
from podcourier.cloud.ingest.pod_details import Places
from podcourier.cloud.store import bulk, listen_notify, rejects
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreUnavailable
from podcourier.cloud.store.tables import history_rows, pod_rows
from podcourier_schemas import Report, encode

_HELD = "node uid namespace name workload stream born digest ready ready_since " + " ".join(Places._fields)
_HISTORY = " ".join(HistoryRow._fields)


class Outcome(NamedTuple):
    acks: list[tuple[str, bytes]]
    changed: list[NodeState]
    records: int = 0
    rejects: int = 0


class Ingest:
    def __init__(self, database: Database, *, shared: bool = False) -> None:
        """`shared`: other processes write to this store too, and want to hear of each commit."""
        self._database = database
        self._shared = shared

    def store(self, arrivals: Sequence[DecodedMessage], now: float) -> Outcome:
        try:
            return self._store_together(arrivals, now)
        except StoreUnavailable:
            raise
        except Exception as error:  # noqa: BLE001 - see `DecodedMessage.given_up`.
            if len(arrivals) <= 1:
                return self._store_together([arrival.given_up(error) for arrival in arrivals], now)
        half = len(arrivals) // 2
        return Outcome(*map(add, self.store(arrivals[:half], now), self.store(arrivals[half:], now)))

    def _store_together(self, arrivals: Sequence[DecodedMessage], now: float) -> Outcome:
        now_ms = round(now * 1000)
        known = {arrival.node for arrival in arrivals if arrival.report or arrival.bye}
        starting = {arrival.node for arrival in arrivals if _may_start_a_node(arrival.report)}
        with self._database.writing() as connection:
            nodes.add_missing(connection, starting, now_ms)
            batch = Batch(nodes.lock(connection, known), now_ms)
            versions = {name: node.version for name, node in batch.nodes.items()}
            _load(connection, batch, arrivals)
            acks = [(arrival, batch.apply(arrival)) for arrival in arrivals]
            _write(connection, batch)
            changed = self._save_nodes(connection, batch.nodes, versions)
        return Outcome(
            [(arrival.node, encode(ack, arrival.ack_encoding)) for arrival, ack in acks if ack],
            changed,
            len(batch.history),
            sum(map(len, batch.rejects.values())),
        )

    def expire(self, listening_since: float, heard_through: float, now: float) -> Outcome:
        """Mark as offline the nodes that were silent while we listened, and end old conflicts."""
        since_ms, through_ms, now_ms = (round(time * 1000) for time in (listening_since, heard_through, now))
        with self._database.reading() as connection:
            due = nodes.overdue(connection, since_ms, through_ms, now_ms)
        if not due:
            return Outcome([], [])
        with self._database.writing() as connection:
            locked = nodes.lock(connection, due)
            versions = {name: node.version for name, node in locked.items()}
            for node in locked.values():
                node.expire(since_ms, through_ms, now_ms)
            return Outcome([], self._save_nodes(connection, locked, versions))

    def _save_nodes(
        self, connection: Connection, locked: dict[str, NodeState], versions: dict[str, int]
    ) -> list[NodeState]:
        nodes.save(connection, locked.values())
        changed = [node for name, node in locked.items() if node.version != versions[name]]
        if self._shared:
            listen_notify.send(connection, {node.node: node.version for node in changed})
        return changed


def _may_start_a_node(report: Report | None) -> bool:
    return report is not None and report.after == 0 and not report.probe


def _load(connection: Connection, batch: Batch, arrivals: Sequence[DecodedMessage]) -> None:
    """Read what the batch's decisions may depend on."""
    may_sweep, touched, compared = set(), set(), set()
    restreaming = {name for name, node in batch.nodes.items() if not node.swept}
    for arrival in arrivals:
        node = batch.nodes.get(arrival.node)
        if node is None or arrival.report is None:
            continue
        if arrival.report.stream != node.stream:
            restreaming.add(node.node)
        if arrival.report.live and node.node in restreaming:
            may_sweep.add(node.node)
        for entry in (*arrival.records, *arrival.latest):
            if entry.uid and node.pods:
                touched.add((node.node, entry.uid))
            if isinstance(entry, DecodedRecord) and (entry.removed or entry.restated):
                compared.add((node.node, entry.uid))
    held = bulk.rows_of_nodes(connection, pod_rows, _HELD, may_sweep)
    held += bulk.rows_by_key(connection, pod_rows, _HELD, [key for key in touched if key[0] not in may_sweep])
    for name, uid, *columns, pod_ip, host_ip, kube_node in held:
        fields: list[Any] = [*columns, Places(pod_ip, host_ip, kube_node)]
        batch.pods[name][uid] = HeldPod(*fields)
    for row in bulk.rows_by_key(connection, history_rows, _HISTORY, compared):
        batch.last_history[row[0], row[1]] = HistoryRow(*row)


def _write(connection: Connection, batch: Batch) -> None:
    for node, uids in batch.gone.items():
        pods.delete(connection, node, uids)
    for node, held in batch.pods.items():
        claimed = {uid: pod.stream for uid, pod in held.items() if pod.restreamed and pod.entry is None}
        pods.set_streams(connection, node, claimed)
    bulk.insert(connection, pod_rows, list(batch.pod_rows(refiled=True)), overwrite=True)
    bulk.insert(connection, pod_rows, list(batch.pod_rows(refiled=False)), overwrite=True, same=FILED_BY)
    bulk.insert(connection, history_rows, batch.history)
    for node, refusals in sorted(batch.rejects.items()):
        rejects.add(connection, node, [(each.reason, each.excerpt) for each in refusals], batch.now)
