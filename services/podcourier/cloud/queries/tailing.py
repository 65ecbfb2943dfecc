"""`--watch`: the rows as they are, and then each one that changes.

A poll reads one small row for each node, and the rest only of the nodes that moved.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import orjson

from podcourier.cloud.queries.listings import Filter, Query, Row, history_query, node_marks, stream
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.views import history

_NODES_IN_A_QUERY = 200
_IDENTITY = ("node", "uid", "namespace", "pod", "name")
_CHANGES_WITH_EACH_HEARTBEAT = ("last_seen", "clock_skew_s", "silent_since")


def _moved_nodes(
    database: Database, only: Sequence[str], with_forwarding: bool = False
) -> Iterator[list[str]]:
    """Each `next` gives the nodes that moved since the one before."""
    before: dict[str, tuple[object, ...]] = {}
    while True:
        now = node_marks(database, only, with_forwarding)
        yield sorted(node for node in now.keys() | before.keys() if now.get(node) != before.get(node))
        before = now


def _identity(row: Row) -> str:
    return orjson.dumps({column: row[column] for column in _IDENTITY if column in row}).decode()


def _digest(row: Row) -> int:
    return hash(repr([value for column, value in row.items() if column not in _CHANGES_WITH_EACH_HEARTBEAT]))


class PresentTail:
    """Of pods, containers or nodes. A row that is gone comes once more, with the status `Removed`."""

    def __init__(
        self, database: Database, query: Callable[[Filter], Query], wanted: Filter, shows_forwarding: bool
    ) -> None:
        self._database, self._query, self._wanted = database, query, wanted
        self._moved = _moved_nodes(database, wanted.nodes, shows_forwarding)
        # By node, each row's digest by its identity. As JSON it takes a third of the memory.
        self._shown: dict[str, bytes] = {}

    def poll(self) -> Iterator[Row]:
        moved = next(self._moved)
        for start in range(0, len(moved), _NODES_IN_A_QUERY):
            nodes = tuple(moved[start : start + _NODES_IN_A_QUERY])
            rows = stream(self._database, self._query(replace(self._wanted, nodes=nodes)))
            without_rows = set(nodes)
            for node, of_node in groupby(rows, itemgetter("node")):
                without_rows.remove(node)
                yield from self._differences(node, list(of_node))
            for node in sorted(without_rows):
                yield from self._differences(node, [])

    def _differences(self, node: str, rows: list[Row]) -> Iterator[Row]:
        before = orjson.loads(self._shown.get(node, b"{}"))
        by_identity = {_identity(row): row for row in rows}
        now = {identity: _digest(row) for identity, row in by_identity.items()}
        self._shown[node] = orjson.dumps(now)
        if left := [identity for identity in before if identity not in now]:
            yield from self._last_words(node, left)
        yield from (row for identity, row in by_identity.items() if before.get(identity) != now[identity])

    def _last_words(self, node: str, identities: list[str]) -> Iterator[Row]:
        """A row that left the filter may still be there: a pod that recovered, say."""
        query = self._query(Filter(nodes=(node,)))
        present = {_identity(row): row for row in stream(self._database, query)}
        blank = dict.fromkeys(query.selected_columns.keys())
        removed = {"status" if "status" in blank else "state": "Removed"}
        for identity in identities:
            yield present.get(identity) or blank | orjson.loads(identity) | removed


class HistoryTail:
    """Ids rise within a node only: with several consumers, a lower one can be committed later."""

    def __init__(self, database: Database, wanted: Filter, since: datetime | None, for_table: bool) -> None:
        self._database, self._wanted, self._since, self._for_table = database, wanted, since, for_table
        self._moved = _moved_nodes(database, wanted.nodes)
        self._last: dict[str, tuple[int, datetime]] = {}
        self._has_polled = False

    def poll(self) -> Iterator[Row]:
        moved = next(self._moved)
        if not self._has_polled:
            self._has_polled = True
            yield from self._rows(self._query(self._wanted))
            return
        for node in moved:
            query = self._query(replace(self._wanted, nodes=(node,)))
            if last := self._last.get(node):  # A restored store gives out old ids again.
                query = query.where((history.c.id > last[0]) | (history.c.received_at > last[1]))
            yield from self._rows(query)

    def _query(self, wanted: Filter) -> Query:
        return history_query(wanted, self._database.is_sqlite, for_table=self._for_table, since=self._since)

    def _rows(self, query: Query) -> Iterator[Row]:
        for row in stream(self._database, query):
            _, latest = self._last.get(row["node"], (0, row["received_at"]))
            self._last[row["node"]] = row["id"], max(latest, row["received_at"])
            yield row
