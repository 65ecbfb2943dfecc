"""What the feed and the forwarder read. Both read the store's current state, never a log of events."""

from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

import orjson
from sqlalchemy import Connection

from podcourier.cloud.store import keyed
from podcourier.cloud.store.bulk import rows_by_key, rows_of_nodes
from podcourier.cloud.store.changes import Parts
from podcourier.cloud.store.schema.tables import pod_rows
from podcourier_schemas.kubernetes import Json


class PodKey(NamedTuple):
    """Enough of a pod to tell whether it changed, without its status."""

    node: str
    uid: str
    namespace: str
    name: str
    digest: int
    created_at: int | None  # Unix milliseconds.
    born: int  # Higher for a pod that its node reported later.


class _RecordRow(NamedTuple):
    node: str
    uid: str
    namespace: str
    name: str
    digest: int
    observed_at: int
    status_json: str
    pod_json: str | None


def pod_keys(connection: Connection, nodes: Collection[str]) -> list[PodKey]:
    """The current pods of `nodes`. Pass at most a few hundred nodes."""
    return rows_of_nodes(connection, pod_rows, PodKey, nodes)


def pods_named(connection: Connection, changed: Mapping[str, Parts]) -> list[PodKey]:
    """The current pods that have the name of a changed one, at its node. A changed pod that is not here is gone."""
    names = {(node, *pod[1:]) for node, parts in changed.items() for pod in parts.pods}
    return keyed.rows(connection, pod_rows, PodKey, "node = {0} AND namespace = {1} AND name = {2}", names)


def newest_of_each_name(pods: Iterable[PodKey]) -> dict[tuple[str, str, str], PodKey]:
    """By (node, namespace, name). Of two pods with one name, the one created later wins, else the one seen later."""
    newest: dict[tuple[str, str, str], PodKey] = {}
    for pod in sorted(pods, key=attrgetter("born")):
        earlier = newest.get(name := (pod.node, pod.namespace, pod.name))
        if not (earlier and earlier.created_at and pod.created_at and earlier.created_at > pod.created_at):
            newest[name] = pod
    return newest


def pod_records(
    connection: Connection, keys: Collection[tuple[str, str]]
) -> dict[tuple[str, str], tuple[int, Json]]:
    """The digest and the record of each (node, uid) that still exists."""
    records = {}
    for row in rows_by_key(connection, pod_rows, _RecordRow, keys):
        record: Json = {"UID": row.uid, "Name": row.name, "Status": orjson.loads(row.status_json)}
        record |= {"Namespace": row.namespace, "At": row.observed_at}
        if row.pod_json is not None:
            record["Pod"] = orjson.loads(row.pod_json)
        records[row.node, row.uid] = row.digest, record
    return records
