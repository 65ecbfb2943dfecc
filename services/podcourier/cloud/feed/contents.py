"""What the broker should hold, read from the store. Health comes from the public views, as in SQL."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import orjson
from sqlalchemy import bindparam, func, select

from podcourier.cloud.queries import following
from podcourier.cloud.queries.fetching.rows import RowDict
from podcourier.cloud.store.bulk import insert, rows_by_key, rows_of_nodes
from podcourier.cloud.store.changes import Changed
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.assessor_tables import workload_history_rows
from podcourier.cloud.store.schema.tables import history_rows, node_history_rows, settings
from podcourier.link.topics import Topics
from podcourier_schemas.times import from_milliseconds

_JSON = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS  # Column names are a subclass of str.
# A node's row goes out when one of its other columns changes.
_EVER_CHANGING = ("last_seen", "pods", "backlog", "history_dropped", "clock_skew_s")
_CURRENT_AND_JUDGED = ("healthy", "degraded")
_WORKLOAD_KEY = ("node", "namespace", "workload")
_PODS_AT_ONCE = 500
_FORMER_TOPICS = 10_000
_SESSION = "feed's session"
_NODES = select(views.nodes).where(views.nodes.c.node.in_(bindparam("nodes", expanding=True)))


class Message(NamedTuple):
    topic: str
    version: int  # A hash that changes when the message must go out again.
    payload: bytes
    is_current: bool


class Entry(NamedTuple):
    """A topic that should hold a message. Most are up to date, so a payload is made only when it is needed."""

    version: int
    content: Callable[[], bytes] | following.PodKey  # Pass a pod's key to `pod_messages`.


class Wanted(NamedTuple):
    """What the broker should hold of one node."""

    entries: dict[str, Entry]  # By topic.
    # The topics that were looked up: one with no entry has gone. None if all of the node was read.
    looked_up: set[str] | None = None
    # The node's labels, while its rows are current and judged. Nothing else of a node then shows in its other topics.
    context: bytes | None = None


class _PodHealth(NamedTuple):
    node: str
    uid: str
    health: str
    cause: str | None


class _Workload(NamedTuple):
    node: str
    namespace: str
    workload: str
    health: str
    since: int
    cause: str | None
    pods: int
    up_pods: int
    expected: int
    images: str | list[str]  # JSON text, from SQLite.


class Setting(NamedTuple):
    name: str
    value: str


def row_payload(row: RowDict) -> bytes:
    return orjson.dumps(row, option=_JSON)


def node_version(payload: bytes) -> int:
    """The payload may come from the broker, and so be anything."""
    try:
        row = orjson.loads(payload)
    except orjson.JSONDecodeError:
        row = None
    kept = {key: row[key] for key in row if key not in _EVER_CHANGING} if isinstance(row, dict) else None
    return hash(orjson.dumps(kept, option=orjson.OPT_SORT_KEYS))


def shortened(pod_payload: bytes) -> bytes:
    """For a broker that refuses the whole: no Pod, and of the status only the phase."""
    record = orjson.loads(pod_payload)
    record.pop("Pod", None)
    return orjson.dumps(record | {"Status": {"phase": record["Status"].get("phase")}})


def _workload_payload(row: _Workload, labels: object) -> bytes:
    images = orjson.loads(row.images) if isinstance(row.images, str) else row.images
    typed = {"since": from_milliseconds(row.since), "images": images, "labels": labels}
    return row_payload(row._asdict() | typed)


class Contents:
    def __init__(self, database: Database, topics: Topics) -> None:
        self._database, self._topics = database, topics

    def of_nodes(self, changed: Changed, contexts: Mapping[str, bytes | None]) -> dict[str, Wanted]:
        """Only a node's changed parts are read, if its `context` is still the one in `contexts`.

        A node that the store lacks has no topics. Pass at most a few hundred nodes.
        """
        with self._database.reading(snapshot=True) as connection:
            rows = {row.node: row._asdict() for row in connection.execute(_NODES, {"nodes": list(changed)})}
            labels = {node: orjson.dumps(row["labels"]) for node, row in rows.items()}
            current = {
                node: labels[node] for node, row in rows.items() if row["health"] in _CURRENT_AND_JUDGED
            }
            in_part = {
                node: parts
                for node, context in current.items()
                if (parts := changed[node]) is not None and contexts.get(node) == context
            }
            whole = rows.keys() - in_part.keys()
            named = following.pods_named(connection, in_part)
            pods = following.newest_of_each_name(following.pod_keys(connection, whole) + named)
            healths = rows_of_nodes(connection, views.pods, _PodHealth, whole)
            healths += rows_by_key(connection, views.pods, _PodHealth, [pod[:2] for pod in named])
            keys = [(node, *key) for node, parts in in_part.items() for key in parts.workloads]
            workloads = rows_of_nodes(connection, views.workloads, _Workload, whole)
            workloads += rows_by_key(connection, views.workloads, _Workload, keys, _WORKLOAD_KEY)
        topics, health_of = self._topics, {row[:2]: row for row in healths}
        wanted = {node: Wanted({}, context=current.get(node)) for node in changed}
        for node, parts in in_part.items():
            looked_up = {topics.pod(node, namespace, name) for _, namespace, name in parts.pods}
            looked_up.update(topics.workload(node, *key) for key in parts.workloads)
            wanted[node] = wanted[node]._replace(looked_up=looked_up)
        for name, pod in pods.items():
            wanted[pod.node].entries[topics.pod(*name)] = Entry(hash((pod.digest, health_of[pod[:2]])), pod)
        for each in workloads:
            version = hash((each[:-1], str(each.images), labels[each.node]))
            make_payload = partial(_workload_payload, each, rows[each.node]["labels"])
            wanted[each.node].entries[topics.workload(*each[:3])] = Entry(version, make_payload)
        for node, row in rows.items():
            make_payload = partial(row_payload, row)
            wanted[node].entries[topics.node(node)] = Entry(node_version(make_payload()), make_payload)
        return wanted

    def pod_messages(self, pods: list[following.PodKey]) -> Iterator[list[tuple[str, Message]]]:
        """In batches, each with its node. A pod that has gone or was renamed is left out: its node is announced."""
        for start in range(0, len(pods), _PODS_AT_ONCE):
            batch = {(pod.node, pod.uid): pod for pod in pods[start : start + _PODS_AT_ONCE]}
            with self._database.reading(snapshot=True) as connection:
                healths = rows_by_key(connection, views.pods, _PodHealth, batch)
                records = following.pod_records(connection, batch)
            messages = []
            for health in healths:
                pod, (digest, record) = batch[health[:2]], records[health[:2]]
                if (record["Namespace"], record["Name"]) == (pod.namespace, pod.name):
                    payload = orjson.dumps(record | {"health": health.health, "cause": health.cause})
                    topic = self._topics.pod(pod.node, pod.namespace, pod.name)
                    message = Message(topic, hash((digest, health)), payload, health.health != "unknown")
                    messages.append((pod.node, message))
            yield messages

    def former_topics(self, node: str) -> set[str]:
        """The topics that the node's pods and workloads have had, the most recent first if there are many."""
        topics: set[str] = set()
        with self._database.reading() as connection:
            for table, name, topic in (
                (history_rows, "name", self._topics.pod),
                (workload_history_rows, "workload", self._topics.workload),
            ):
                names = table.c.namespace, table.c[name]
                query = select(*names).where(table.c.node == node).group_by(*names)
                query = query.order_by(func.max(table.c.id).desc()).limit(_FORMER_TOPICS)
                topics.update(topic(node, *row) for row in connection.execute(query))
        return topics

    def former_nodes(self) -> list[str]:
        """Every node that has a history, forgotten or not."""
        with self._database.reading() as connection:
            return list(connection.scalars(select(node_history_rows.c.node).distinct()))

    def session(self) -> str:
        """A name that all feeds of this store and topic prefix share, and that a site cannot guess.

        A copy of the store has the same secret. Its feed, under another prefix, must not disconnect this one.
        """
        return hashlib.blake2b(f"{self._secret()}/{self._topics.prefix}".encode(), digest_size=6).hexdigest()

    def _secret(self) -> str:
        query = select(settings.c.value).where(settings.c.name == _SESSION)
        with self._database.reading() as connection:
            if (stored := connection.scalar(query)) is not None:
                return str(stored)
        with self._database.writing() as connection:
            insert(connection, settings, [Setting(_SESSION, secrets.token_hex(6))], "skip")
            return str(connection.scalar(query))
