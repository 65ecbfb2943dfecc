"""The forwarder's reads and writes of the store. They block, so they run off the event loop."""

import ipaddress
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, bindparam, delete, select, union

from podcourier.cloud.forward.plan.sites import PodId, SiteRow
from podcourier.cloud.queries.following import PodKey, pod_keys, pod_records, pods_named
from podcourier.cloud.queries.staleness import IS_COMPLETE, OWN_STALE_REASON
from podcourier.cloud.store.bulk import insert, rows_by_key, rows_of_nodes
from podcourier.cloud.store.changes import Changed, Parts
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema.tables import HistoryRow, forward_rows, history_rows, node_rows, settings
from podcourier_schemas.kubernetes import Json

_BOOKMARK = "forwarder's bookmark"
_SITE_ROWS = select(
    *node_rows.c["node", "present", "last_seen", "overdue_at", "stream", "addresses"],
    IS_COMPLETE.label("is_complete"),
    OWN_STALE_REASON.label("stale_reason"),
).where(node_rows.c.node.in_(bindparam("nodes", expanding=True)))


class Bookmark(NamedTuple):
    """A counter that each save advances in the store. A restored or emptied store has an older one, or none."""

    run: str  # A random id for this run of the forwarder.
    saves: int = 0

    def next(self) -> "Bookmark":
        return self._replace(saves=self.saves + 1)

    def as_setting(self) -> "_Setting":
        return _Setting(_BOOKMARK, f"{self.run} {self.saves}")


class StoreReplaced(Exception):
    """The store lacks the last bookmark, so everything cached from it is invalid."""


class _Setting(NamedTuple):
    name: str
    value: str


class ForwardRow(NamedTuple):
    node: str
    uid: str
    digest: int
    state: str
    error: str | None
    mirror_uid: str | None


class StoredSites(NamedTuple):
    rows: dict[str, SiteRow]
    pods: Mapping[str, list[PodKey]]
    in_part: Mapping[str, Parts]  # The nodes of which `pods` has only those with these names.
    forwarded: Mapping[str, dict[str, ForwardRow]]  # By node and UID. See `read_sites` for which nodes.
    cpu_s: float  # What reading them cost, for the throttle.


def _seconds(instant: datetime | None) -> float:
    return instant.timestamp() if instant else 0.0


def _routable(addresses: str | None) -> tuple[str, ...]:
    """The API server connects to a Node's address for `kubectl logs`, so drop those that are local to it."""
    kept = []
    for text in orjson.loads(addresses or "null") or ():
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            continue
        address = getattr(address, "ipv4_mapped", None) or address
        is_local = address.is_loopback or address.is_link_local or address.is_unspecified
        if not (is_local or address.is_multicast or "%" in text):
            kept.append(str(address))
    return tuple(dict.fromkeys(kept))


def _site_rows(connection: Connection, nodes: Collection[str]) -> dict[str, SiteRow]:
    return {
        row.node: SiteRow(
            row.present,
            row.stale_reason,
            _seconds(row.last_seen),
            _seconds(row.overdue_at),
            row.stream,
            row.is_complete,
            _routable(row.addresses),
        )
        for row in connection.execute(_SITE_ROWS, {"nodes": nodes})
    }


def every_node(database: Database) -> list[str]:
    """Includes forgotten nodes that still have forward rows, so that those get deleted."""
    with database.reading() as connection:
        return list(connection.scalars(union(select(node_rows.c.node), select(forward_rows.c.node))))


def read_rows(database: Database, nodes: Collection[str]) -> dict[str, SiteRow]:
    with database.reading() as connection:
        return _site_rows(connection, nodes)


def _completeness(row: SiteRow | None) -> object:
    """When this changes, all of a site's pods are read with its row, or one might wrongly seem to be absent."""
    return row and (row.stream, row.has_all_pods, row.stale_reason)


def read_sites(database: Database, changed: Changed, last_read: Mapping[str, SiteRow]) -> StoredSites:
    """Reads forward rows only for nodes with a new stream since `last_read`: `forget` may have deleted them."""
    started = time.thread_time()
    pods: dict[str, list[PodKey]] = defaultdict(list)
    with database.reading() as connection:
        rows = _site_rows(connection, list(changed))
        in_part = {
            node: parts
            for node, row in rows.items()
            if (parts := changed[node]) is not None
            and _completeness(row) == _completeness(last_read.get(node))
        }
        for pod in pod_keys(connection, changed.keys() - in_part.keys()) + pods_named(connection, in_part):
            pods[pod.node].append(pod)
        same = {node for node in rows if node in last_read and last_read[node].stream == rows[node].stream}
        forwarded: dict[str, dict[str, ForwardRow]] = {node: {} for node in changed.keys() - same}
        for row in rows_of_nodes(connection, forward_rows, ForwardRow, forwarded):
            forwarded[row.node][row.uid] = row
    return StoredSites(rows, pods, in_part, forwarded, time.thread_time() - started)


def read_pods(
    database: Database, live: Collection[PodId], missing: Collection[PodId]
) -> tuple[dict[PodId, tuple[int, Json]], set[PodId]]:
    """The digest and record of each `live` pod, and the `missing` ones whose history ends with a removal."""
    with database.reading() as connection:
        newest = rows_by_key(connection, history_rows, HistoryRow, missing)
        return pod_records(connection, live), {(row.node, row.uid) for row in newest if row.removed}


def save_states(database: Database, rows: Mapping[PodId, ForwardRow | None], bookmark: Bookmark) -> None:
    """None deletes a row. The same transaction advances the bookmark."""
    gone = [{"node": node, "uid": uid} for (node, uid), row in rows.items() if row is None]
    is_pod = (forward_rows.c.node == bindparam("node")) & (forward_rows.c.uid == bindparam("uid"))
    with database.writing() as connection:
        _require_bookmark(connection, bookmark)
        insert(connection, settings, [bookmark.next().as_setting()], "update")
        insert(connection, forward_rows, [row for row in rows.values() if row], "update")
        if gone:
            connection.execute(delete(forward_rows).where(is_pod), gone)


def begin_forwarding(database: Database, bookmark: Bookmark) -> None:
    with database.writing() as connection:
        insert(connection, settings, [_Setting("forwarding", "on"), bookmark.as_setting()], "update")


def check_bookmark(database: Database, bookmark: Bookmark) -> None:
    with database.reading() as connection:
        _require_bookmark(connection, bookmark)


def _require_bookmark(connection: Connection, bookmark: Bookmark) -> None:
    """The stored count may be ahead: a save can be under way, or have committed without an answer."""
    stored = dict(connection.execute(select(settings.c.name, settings.c.value)).all())
    run, _, saves = stored.get(_BOOKMARK, "").partition(" ")
    if stored.get("forwarding") != "on" or run != bookmark.run or int(saves) < bookmark.saves:
        raise StoreReplaced
