"""What the feed and the forwarder read. Both work from the store's state, never from events."""

from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import NamedTuple

import orjson
from sqlalchemy import Connection

from podcourier.cloud.store.bulk import rows_by_key, rows_of_nodes
from podcourier.cloud.store.tables import pod_rows
from podcourier_schemas.kubernetes import Json


class PodKey(NamedTuple):
    """Enough of a pod to tell whether it changed, without its status."""

    node: str
    uid: str
    namespace: str
    name: str
    digest: int
    created_at: int | None  # Unix milliseconds.
    born: int


def pod_keys(connection: Connection, nodes: Collection[str]) -> list[PodKey]:
    """Every live pod of up to a few hundred nodes."""
    return [PodKey(*row) for row in rows_of_nodes(connection, pod_rows, " ".join(PodKey._fields), nodes)]


def newest_of_each_name(pods: Iterable[PodKey]) -> dict[tuple[str, str, str], PodKey]:
    """By (node, namespace, name). Of two pods with one name, the one created or else seen later."""
    newest: dict[tuple[str, str, str], PodKey] = {}
    for pod in sorted(pods, key=attrgetter("born")):
        earlier = newest.get(name := (pod.node, pod.namespace, pod.name))
        if not (earlier and earlier.created_at and pod.created_at and earlier.created_at > pod.created_at):
            newest[name] = pod
    return newest


def pod_records(
    connection: Connection, keys: Collection[tuple[str, str]]
) -> dict[tuple[str, str], tuple[int, Json]]:
    """The digest and the record of each (node, uid) that is still live."""
    columns = "node uid namespace name digest observed_at status_json pod_json"
    rows = rows_by_key(connection, pod_rows, columns, keys)
    records = {}
    for node, uid, namespace, name, digest, at, status, pod in rows:
        record = {"UID": uid, "Name": name, "Status": orjson.loads(status), "Namespace": namespace, "At": at}
        if pod is not None:
            record["Pod"] = orjson.loads(pod)
        records[node, uid] = digest, record
    return records
