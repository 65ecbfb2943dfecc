"""Stores a batch of messages in one transaction, and returns the acks only after its commit."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from operator import add
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection, bindparam

from podcourier.cloud.ingest.batch import Batch
from podcourier.cloud.ingest.decoding import DecodedMessage, DecodedRecord, Reject, reject_for_error
from podcourier.cloud.ingest.logs import queries as log_queries
from podcourier.cloud.ingest.nodes import queries as node_queries
from podcourier.cloud.ingest.nodes import stuck
from podcourier.cloud.ingest.nodes.history_budget import HistoryBudget
from podcourier.cloud.ingest.nodes.state import NodeState
from podcourier.cloud.ingest.rows import StoredPod
from podcourier.cloud.ingest.timing.changes import needs_last_row
from podcourier.cloud.store import bulk, rejects
from podcourier.cloud.store.changes import Commit, Parts, PodName
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import DataRefused, StoreError, StoreUnavailable
from podcourier.cloud.store.lists import in_chunks
from podcourier.cloud.store.schema.tables import (
    POD_INDEXED_COLUMNS,
    HistoryRow,
    RejectRow,
    history_rows,
    pod_rows,
)
from podcourier.cloud.store.watch import notify_group
from podcourier_schemas import Report, encode

_T = TypeVar("_T", DecodedMessage, str)  # A message to store, or the name of a node to expire.
_Meanwhile = Callable[[], AbstractContextManager[None]]
_SOME_PODS = (pod_rows.c.node == bindparam("of")) & pod_rows.c.uid.in_(bindparam("uids", expanding=True))
_DELETE_PODS = pod_rows.delete().where(_SOME_PODS)
_SET_STREAM = pod_rows.update().where(_SOME_PODS).values(stream=bindparam("to"))
_SAMPLE_NODE = "podcourier-store-check"
_SAMPLE_RECORD = {"UID": "uid", "Name": "pod", "Namespace": "default", "Status": {"phase": "Running"}}


class Outcome(NamedTuple):
    acks: list[tuple[str, bytes]]
    changed: list[NodeState]
    records: int = 0
    rejects: int = 0
    commits: tuple[Commit, ...] = ()  # One for each of `changed`.


class Ingest:
    def __init__(
        self, database: Database, *, in_group: bool = False, history_budget: HistoryBudget | None = None
    ) -> None:
        """`in_group`: other consumers write to this store too, and are notified of each commit."""
        self._database = database
        self._in_group = in_group
        self._budget = history_budget or HistoryBudget()

    def store(
        self, messages: Sequence[DecodedMessage], now: float, meanwhile: _Meanwhile = nullcontext
    ) -> Outcome:
        """`meanwhile` is entered for as long as the database works without needing the GIL."""
        now_ms = round(now * 1000)
        return self._isolating(lambda some: self._store(some, now_ms, meanwhile), messages, now_ms)

    def expire(
        self,
        listening_since: float,
        handled_through: float,
        now: float,
        waiting: Mapping[str, float] | None = None,
    ) -> Outcome:
        """Mark as offline the nodes that were silent while we listened, and end old conflicts.

        `waiting` has the arrival of each node's oldest unhandled message. It holds back that node alone.
        """
        waiting_ms = {node: round(at * 1000) for node, at in (waiting or {}).items()}
        since, through, now_ms = (round(time * 1000) for time in (listening_since, handled_through, now))
        with self._database.reading() as connection:
            due = node_queries.overdue(connection, since, through, now_ms)
        return self._isolating(
            lambda some: self._expire(some, since, through, now_ms, waiting_ms), due, now_ms
        )

    def rehearse(self) -> None:
        """Store a plain report, and roll it back. If that fails, the fault is the store's and no site's."""
        report = encode({"stream": "s", "after": 0, "records": [_SAMPLE_RECORD]})
        sample = DecodedMessage.of(_SAMPLE_NODE, report)
        try:
            Ingest(self._database.dry_run())._store([sample], time.time_ns() // 10**6)
        except StoreUnavailable:
            raise
        except StoreError as error:
            cure = "It refuses any report, so check that nobody has altered its tables"
            raise StoreUnavailable.of(str(self._database), error.cause, cure) from error

    def _isolating(self, write: Callable[[Sequence[_T]], Outcome], items: Sequence[_T], now: int) -> Outcome:
        """Write the items in one transaction. If that fails, bisect, so that one node cannot stop the others.

        An item that fails alone is named in `rejects`. It gets no ack, so its edge keeps the records.
        """
        try:
            return write(items) if items else Outcome([], [])
        except StoreUnavailable:
            raise
        except Exception as error:  # noqa: BLE001 - a bug, or data that the database refuses.
            if len(items) == 1:
                if isinstance(error, StoreError):
                    self.rehearse()
                node = items[0] if isinstance(items[0], str) else items[0].node
                # The database may refuse the reject too. It is then only counted.
                with suppress(DataRefused), self._database.writing() as connection:
                    _write_rejects(connection, node, [reject_for_error(error)], now)
                return Outcome([], [], rejects=1)
        half = len(items) // 2
        first, second = (self._isolating(write, some, now) for some in (items[:half], items[half:]))
        return Outcome(*map(add, first, second))

    def _store(
        self, messages: Sequence[DecodedMessage], now: int, meanwhile: _Meanwhile = nullcontext
    ) -> Outcome:
        senders = {message.node for message in messages if message.report or message.bye}
        maybe_new = {message.node for message in messages if _may_create_node(message.report)}
        with ExitStack() as until_committed, self._database.writing() as connection:
            node_queries.add_missing(connection, maybe_new, now)
            batch = Batch(node_queries.lock(connection, senders), now, self._budget)
            versions = {name: node.version for name, node in batch.nodes.items()}
            _load(connection, batch, messages)
            log_queries.load(connection, batch.logs, messages)
            acks = [(message, batch.apply(message)) for message in messages]
            if not self._database.is_sqlite:
                until_committed.enter_context(meanwhile())
            _write(connection, batch)
            log_queries.write(connection, batch)
            stuck.name_own_faults(connection, batch.nodes.values())
            changed, commits = self._save_nodes(connection, batch.nodes, versions, batch.touched)
            if self._database.is_sqlite:  # Its many statements each need the GIL, so only the commit is left.
                until_committed.enter_context(meanwhile())
        encoded = [(message.node, encode(ack, message.ack_encoding)) for message, ack in acks if ack]
        return Outcome(encoded, changed, len(batch.history), sum(map(len, batch.rejects.values())), commits)

    def _expire(
        self,
        names: Sequence[str],
        listening_since: int,
        handled_through: int,
        now: int,
        waiting: Mapping[str, int],
    ) -> Outcome:
        with self._database.writing() as connection:
            locked = node_queries.lock(connection, names)
            versions = {name: node.version for name, node in locked.items()}
            for node in locked.values():
                node.expire(
                    listening_since, min(handled_through, waiting.get(node.node, handled_through)), now
                )
            changed, commits = self._save_nodes(connection, locked, versions, touched={})
        return Outcome([], changed, commits=commits)

    def _save_nodes(
        self,
        connection: Connection,
        locked: dict[str, NodeState],
        versions: dict[str, int],
        touched: Mapping[str, set[PodName]],
    ) -> tuple[list[NodeState], tuple[Commit, ...]]:
        node_queries.save(connection, list(locked.values()))
        changed = [node for name, node in locked.items() if node.version != versions[name]]
        commits = tuple(
            Commit(each.node, versions[each.node], each.version, Parts(touched.get(each.node, ())))
            for each in changed
        )
        if self._in_group:
            notify_group(connection, commits)
        return changed, commits


def _may_create_node(report: Report | None) -> bool:
    return report is not None and report.after == 0 and not report.probe


def _load(connection: Connection, batch: Batch, messages: Sequence[DecodedMessage]) -> None:
    """Read the rows that the batch may need. A node that may be swept needs all of its pods."""
    may_sweep, needs_pod, needs_history = set(), set(), batch.history_read
    unswept = {name for name, node in batch.nodes.items() if not node.swept}
    for message in messages:
        node = batch.nodes.get(message.node)
        if node is None or message.report is None:
            continue
        if message.report.stream != node.stream:
            unswept.add(node.node)
        if message.report.live and node.node in unswept:
            may_sweep.add(node.node)
        for record in (*message.records, *message.latest):
            if record.uid and node.pods:
                needs_pod.add((node.node, record.uid))
            if isinstance(record, DecodedRecord) and (
                record.removed or record.restated or needs_last_row(node.timeline, record, batch.now)
            ):
                needs_history.add((node.node, record.uid))
    keys = [(name, uid) for name, uid in needs_pod if name not in may_sweep]
    stored = bulk.rows_of_nodes(connection, pod_rows, StoredPod, may_sweep)
    needs_history |= {(pod.node, pod.uid) for pod in stored}
    for pod in stored + bulk.rows_by_key(connection, pod_rows, StoredPod, keys):
        batch.pods[pod.node][pod.uid] = pod
    for row in bulk.rows_by_key(connection, history_rows, HistoryRow, needs_history):
        batch.last_history[row.node, row.uid] = row


def _write(connection: Connection, batch: Batch) -> None:
    for node, removed in batch.removed.items():
        for some in in_chunks(removed):
            connection.execute(_DELETE_PODS, {"of": node, "uids": some})
    for node, pods in batch.pods.items():
        only_stream_changed = [pod for pod in pods.values() if pod.stream_changed and pod.record is None]
        for stream in {pod.stream for pod in only_stream_changed}:
            uids = [pod.uid for pod in only_stream_changed if pod.stream == stream]
            for some in in_chunks(uids):
                connection.execute(_SET_STREAM, {"of": node, "uids": some, "to": stream})
    index_changed, rest = batch.changed_pods()
    bulk.insert(connection, pod_rows, index_changed, if_exists="update")
    bulk.insert(connection, pod_rows, rest, if_exists="update", unchanged=POD_INDEXED_COLUMNS)
    bulk.insert(connection, history_rows, batch.history)
    for node, rejected in sorted(batch.rejects.items()):
        _write_rejects(connection, node, rejected, batch.now)


def _write_rejects(connection: Connection, node: str, rejected: list[Reject], now: int) -> None:
    rows = [RejectRow(node, received_at=now, reason=each.reason, excerpt=each.excerpt) for each in rejected]
    rejects.add(connection, node, rows)
