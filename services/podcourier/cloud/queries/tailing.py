"""`--watch`: the rows as they are, and then each one that changes.

A poll reads one small row for each node, and then the full rows of only those nodes that changed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import orjson
from sqlalchemy import func, select

from podcourier.cloud.queries.filters import Filter
from podcourier.cloud.queries.rows import Query, RowDict, stream
from podcourier.cloud.queries.staleness import IS_STALE
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.tables import forward_rows, node_rows
from podcourier.cloud.store.views import history

_NODES_PER_QUERY = 200
_KEY_COLUMNS = ("node", "uid", "namespace", "pod", "name")
_HEARTBEAT_COLUMNS = ("last_seen", "clock_skew_s", "silent_since")  # A change in these alone is not printed.


def _changed_nodes(database: Database, only: Sequence[str], with_forwarding: bool) -> Iterator[list[str]]:
    """Each `next` polls, and gives the nodes whose rows may have changed since the previous poll."""
    node, forwarded = node_rows.c, forward_rows.c
    query = select(node.node, node.version, node.stream, node.seq, node.backlog, IS_STALE)
    if with_forwarding:  # The forwarder's writes do not change a node's version.
        checksum = forwarded.digest % 1_000_003 + func.length(
            forwarded.state + func.coalesce(forwarded.error, "")
        )
        query = query.add_columns(
            select(func.sum(checksum)).where(forwarded.node == node.node).scalar_subquery()
        )
    if only:
        query = query.where(node.node.in_(only))
    before: dict[str, tuple[object, ...]] = {}
    while True:
        with database.reading() as connection:
            now = {row.node: tuple(row) for row in connection.execute(query)}
        yield sorted(name for name in now.keys() | before.keys() if now.get(name) != before.get(name))
        before = now


def _key(row: RowDict) -> str:
    return orjson.dumps({column: row[column] for column in _KEY_COLUMNS if column in row}).decode()


def _hash(row: RowDict) -> int:
    return hash(repr([value for column, value in row.items() if column not in _HEARTBEAT_COLUMNS]))


class LiveTail:
    """Follows pods, containers or nodes. A deleted row is yielded once more, with the status `Removed`."""

    def __init__(
        self, database: Database, query: Callable[[Filter], Query], wanted: Filter, with_forwarding: bool
    ) -> None:
        self._database, self._query, self._wanted = database, query, wanted
        self._changed = _changed_nodes(database, wanted.nodes, with_forwarding)
        # For each node, its rows' hashes by key. As JSON they take a third of the memory.
        self._shown: dict[str, bytes] = {}

    def poll(self) -> Iterator[RowDict]:
        changed = next(self._changed)
        for start in range(0, len(changed), _NODES_PER_QUERY):
            nodes = tuple(changed[start : start + _NODES_PER_QUERY])
            rows = stream(self._database, self._query(replace(self._wanted, nodes=nodes)))
            without_rows = set(nodes)
            for node, of_node in groupby(rows, itemgetter("node")):
                without_rows.remove(node)
                yield from self._differences(node, list(of_node))
            for node in sorted(without_rows):
                yield from self._differences(node, [])

    def _differences(self, node: str, rows: list[RowDict]) -> Iterator[RowDict]:
        before = orjson.loads(self._shown.get(node, b"{}"))
        by_key = {_key(row): row for row in rows}
        now = {key: _hash(row) for key, row in by_key.items()}
        self._shown[node] = orjson.dumps(now)
        if missing := [key for key in before if key not in now]:
            yield from self._final_rows(node, missing)
        yield from (row for key, row in by_key.items() if before.get(key) != now[key])

    def _final_rows(self, node: str, keys: list[str]) -> Iterator[RowDict]:
        """A row that stopped matching the filter may still exist, as when a pod recovers."""
        query = self._query(Filter(nodes=(node,)))
        existing = {_key(row): row for row in stream(self._database, query)}
        blank = dict.fromkeys(query.selected_columns.keys())
        removed = {"status" if "status" in blank else "state": "Removed"}
        for key in keys:
            yield existing.get(key) or blank | orjson.loads(key) | removed


class HistoryTail:
    """Follows history with a cursor for each node: with several consumers, a lower id can commit later."""

    def __init__(self, database: Database, query: Callable[[Filter], Query], wanted: Filter) -> None:
        self._database, self._query, self._wanted = database, query, wanted
        self._changed = _changed_nodes(database, wanted.nodes, with_forwarding=False)
        self._cursors: dict[str, tuple[int, datetime]] = {}  # The last id, and the latest `received_at`.
        self._has_polled = False

    def poll(self) -> Iterator[RowDict]:
        changed = next(self._changed)
        if not self._has_polled:
            self._has_polled = True
            yield from self._rows(self._query(self._wanted))
            return
        for node in changed:
            query = self._query(replace(self._wanted, nodes=(node,)))
            if cursor := self._cursors.get(node):  # The time is needed because a restored store reuses ids.
                query = query.where((history.c.id > cursor[0]) | (history.c.received_at > cursor[1]))
            yield from self._rows(query)

    def _rows(self, query: Query) -> Iterator[RowDict]:
        for row in stream(self._database, query):
            _, latest = self._cursors.get(row["node"], (0, row["received_at"]))
            self._cursors[row["node"]] = row["id"], max(latest, row["received_at"])
            yield row
