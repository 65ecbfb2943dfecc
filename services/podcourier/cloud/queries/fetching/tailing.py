"""`--watch`: the rows as they are, and then each one that changes.

A poll reads one small row for each node, and then the full rows of only those nodes that changed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import orjson
from sqlalchemy import func, select

from podcourier.cloud.queries.fetching.rows import Query, RowDict, fetch_all, stream
from podcourier.cloud.queries.incidents.listing import follow, present_position, select_incidents
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.staleness import STALE_REASON
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema.assessor_tables import assessed_nodes
from podcourier.cloud.store.schema.tables import forward_rows, node_rows
from podcourier.cloud.store.schema.views import IS_ASSESSOR_OVERDUE, crashes, history

QueryOf = Callable[[Filter], Query]
Polls = Iterator[Iterator[RowDict]]  # Each `next` polls the store once. It never ends.
_NODES_PER_QUERY = 200
_KEY_COLUMNS = ("node", "uid", "namespace", "pod", "name")
_KEY_COLUMNS_WITHOUT_UID = ("node", "namespace", "workload")
_HEARTBEAT_COLUMNS = ("last_seen", "clock_skew_s", "silent_since")  # A change in these alone is not printed.


def _changed_nodes(database: Database, only: Sequence[str], with_forwarding: bool) -> Iterator[list[str]]:
    """Each `next` gives the nodes whose rows may have changed since the previous one."""
    node, forwarded = node_rows.c, forward_rows.c
    query = select(node.node, node.version, node.stream, node.seq, node.backlog, STALE_REASON)
    query = query.add_columns(assessed_nodes.c.version, assessed_nodes.c.problem, IS_ASSESSOR_OVERDUE)
    query = query.outerjoin_from(node_rows, assessed_nodes, assessed_nodes.c.node == node.node)
    if with_forwarding:  # The forwarder's writes do not change a node's version.
        text_length = func.length(forwarded.state + func.coalesce(forwarded.error, ""))
        checksum = select(func.sum(forwarded.digest % 1_000_003 + text_length))
        query = query.add_columns(checksum.where(forwarded.node == node.node).scalar_subquery())
    if only:
        query = query.where(among(node.node, only))
    before: dict[str, tuple[object, ...]] = {}
    while True:
        with database.reading() as connection:
            now = {row.node: tuple(row) for row in connection.execute(query)}
        yield sorted(name for name in now.keys() | before.keys() if now.get(name) != before.get(name))
        before = now


def _key(row: RowDict) -> str:
    columns = _KEY_COLUMNS if "uid" in row else _KEY_COLUMNS_WITHOUT_UID
    return orjson.dumps({column: row[column] for column in columns if column in row}).decode()


def _hash(row: RowDict) -> int:
    return hash(repr([value for column, value in row.items() if column not in _HEARTBEAT_COLUMNS]))


def _final_rows(database: Database, query: Query, keys: list[str]) -> Iterator[RowDict]:
    """`query` is unfiltered, because a row that stopped matching may still exist, as when a pod recovers."""
    existing = {_key(row): row for row in stream(database, query)}
    blank = dict.fromkeys(query.selected_columns.keys())
    removed = {next(column for column in ("status", "state", "health") if column in blank): "Removed"}
    for key in keys:
        yield existing.get(key) or blank | orjson.loads(key) | removed


def tail_live(database: Database, query: QueryOf, wanted: Filter, with_forwarding: bool) -> Polls:
    """Follow pods, containers, nodes or workloads. A deleted row is yielded once more, with the status `Removed`."""
    shown: dict[str, bytes] = {}  # By node, the hashes of its printed rows: as JSON, to save memory.

    def differences(node: str, rows: Iterable[RowDict]) -> Iterator[RowDict]:
        before = orjson.loads(shown.get(node, b"{}"))
        by_key = {_key(row): row for row in rows}
        now = {key: _hash(row) for key, row in by_key.items()}
        shown[node] = orjson.dumps(now)
        if missing := [key for key in before if key not in now]:
            yield from _final_rows(database, query(Filter(nodes=(node,))), missing)
        yield from (row for key, row in by_key.items() if before.get(key) != now[key])

    def poll(changed: list[str]) -> Iterator[RowDict]:
        for start in range(0, len(changed), _NODES_PER_QUERY):
            nodes = tuple(changed[start : start + _NODES_PER_QUERY])
            without_rows = set(nodes)
            rows = stream(database, query(replace(wanted, nodes=nodes)))
            for node, of_node in groupby(rows, itemgetter("node")):
                without_rows.remove(node)
                yield from differences(node, of_node)
            for node in sorted(without_rows):
                yield from differences(node, [])

    return map(poll, _changed_nodes(database, wanted.nodes, with_forwarding))


def tail_crashes(database: Database, query: Query) -> Polls:
    """One cursor is enough, because only the assessor's leader writes crashes.

    A new crash is yielded one poll late, since its log comes a moment after it.
    """

    def newest_id() -> int:
        with database.reading() as connection:
            return connection.scalar(select(func.max(crashes.c.id))) or 0

    after, through = 0, newest_id()
    while True:
        newest = newest_id()
        yield stream(database, query.where(crashes.c.id > after, crashes.c.id <= through))
        after, through = through, newest


def tail_incidents(database: Database, wanted: Filter) -> Polls:
    """An incident is yielded once more when it ends."""
    with database.reading(snapshot=True) as connection:
        rows = fetch_all(connection, select_incidents(wanted))
        position = present_position(connection).having_seen(rows)
    shown: dict[int, RowDict] = {}
    while True:
        yield iter([row for row in rows if shown.get(row["id"]) != row])
        shown = {row["id"]: row for row in rows}
        with database.reading(snapshot=True) as connection:
            rows, position = follow(connection, position, wanted)


def tail_history(database: Database, query: QueryOf, wanted: Filter) -> Polls:
    """Follow history with a cursor for each node: with several consumers, a lower id can commit later."""
    cursors: dict[str, tuple[int, datetime]] = {}  # The last id, and the latest `received_at`.

    def read(changes: Query) -> Iterator[RowDict]:
        for row in stream(database, changes):
            _, latest = cursors.get(row["node"], (0, row["received_at"]))
            cursors[row["node"]] = row["id"], max(latest, row["received_at"])
            yield row

    def poll(changed: list[str]) -> Iterator[RowDict]:
        for node in changed:
            changes = query(replace(wanted, nodes=(node,)))
            if cursor := cursors.get(node):  # The time is needed because a restored store reuses ids.
                changes = changes.where((history.c.id > cursor[0]) | (history.c.received_at > cursor[1]))
            yield from read(changes)

    changed = _changed_nodes(database, wanted.nodes, with_forwarding=False)
    next(changed)  # The first poll reads all nodes at once.
    yield read(query(wanted))
    yield from map(poll, changed)
