"""Makes the broker's retained messages agree with the store.

It stores no record of what it published, and reads the retained messages back on each connection. That
one repair covers a broker that lost its data, a restored store and a restart of the cloud.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from itertools import islice

import orjson
from paho.mqtt.client import MQTTMessage

from podcourier.backoff import backoff
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.queries import following
from podcourier.cloud.queries.fetching.rows import fetch_all
from podcourier.cloud.queries.nodes import select_nodes
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.failures import LinkDown
from podcourier.link.sync_client import SyncClient, connect_sync
from podcourier.logs import FaultLog
from podcourier_schemas.names import is_node_name

log = logging.getLogger(__name__)

_Retained = dict[str, dict[str, bytes]]  # Payloads by node, then by topic.
_NODES_AT_ONCE = 20
_PODS_AT_ONCE = 500
_BROKER_QUEUE = 1000  # By default, Mosquitto silently drops a client's messages beyond this many.
_IDLE_S = 0.5
_LONGEST_RETRY_S = 5.0
_NODE_JSON = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS  # Column names are a subclass of str.


def _node_hash(payload: bytes) -> int:
    """A node's row is published when this changes."""
    try:
        row = orjson.loads(payload)
    except orjson.JSONDecodeError:
        row = None
    row = row if isinstance(row, dict) else {}
    return hash(tuple(str(row.get(key)) for key in ("state", "state_since", "source_error")))


def _pod_hash(pod: following.PodKey) -> int:
    return hash((pod.uid, pod.digest))


class Feed:
    def __init__(self, broker: Broker, database: Database, changes: Changes, stats: Stats) -> None:
        self._broker, self._topics, self._database = broker, broker.topics, database
        self._changes, self._stats = changes, stats
        self._fault = FaultLog(log)
        self._lock, self._has_work = threading.Lock(), threading.Event()
        self._changed: dict[str, None] = {}  # An ordered set.
        self._unchecked: set[str] = set()  # Nodes not yet compared with the broker on this connection.
        # By node, then topic: the hash of the broker's message. A node is added when it is read back.
        self._published: dict[str, dict[str, int]] = {}
        self._retained: _Retained = defaultdict(dict)

    def run(self, stop: threading.Event) -> None:
        failures = 0
        with self._changes.listening(self._enqueue):
            while not stop.is_set():
                try:
                    with connect_sync(self._broker, "feed", self._receive) as client:
                        self._reset(client)
                        while not stop.is_set():
                            self._sync_next_nodes(client, stop)
                            failures, self._stats.problems["feed"] = 0, None
                except (LinkDown, BadCredentials, StoreError) as error:
                    # The consumer logs broker and store outages. Log only lasting faults of the feed alone.
                    if failures > 3 and not any(map(self._stats.problems.get, ("broker", "store"))):
                        self._fault.report(f"The feed is paused, and retries. {error}")
                    self._stats.problems["feed"] = str(error)
                    failures += 1
                    stop.wait(backoff(failures, 0.25, _LONGEST_RETRY_S))

    def _enqueue(self, nodes: set[str]) -> None:
        with self._lock:
            self._changed |= dict.fromkeys(nodes)
        self._has_work.set()

    def _receive(self, message: MQTTMessage) -> None:
        levels = self._topics.levels(message.topic)
        is_ours = (levels[:1], len(levels)) in ((["pods"], 4), (["nodes"], 2))
        if is_ours and message.payload and is_node_name(levels[1]):
            self._retained[levels[1]][message.topic] = bytes(message.payload)

    def _read_back(self, client: SyncClient, filters: list[str]) -> _Retained:
        self._retained = defaultdict(dict)
        if filters:
            client.subscribe(filters)  # If the ACL denies this, everything is published again.
            client.wait_for(client.unsubscribe(filters))
        retained = self._retained
        if len(filters) > 1 and sum(map(len, retained.values())) >= _BROKER_QUEUE:  # Some may be missing.
            for each in filters:
                for node, messages in self._read_back(client, [each]).items():
                    retained[node] |= messages
        return retained

    def _reset(self, client: SyncClient) -> None:
        self._published.clear()
        self._unchecked = {*self._changes.known(), *self._read_back(client, [self._topics.node("+")])}

    def _next_nodes(self) -> list[str]:
        """Changed nodes come first, but at least one unchecked node is taken, so that none starves."""
        with self._lock:
            self._has_work.clear()
            nodes = list(islice(self._changed, _NODES_AT_ONCE))
            for node in nodes:
                del self._changed[node]
        self._unchecked.difference_update(nodes)
        spare = min(max(_NODES_AT_ONCE - len(nodes), 1), len(self._unchecked))
        return nodes + [self._unchecked.pop() for _ in range(spare)]

    def _sync_next_nodes(self, client: SyncClient, stop: threading.Event) -> None:
        client.poll(0)
        if not (nodes := self._next_nodes()):
            self._has_work.wait(_IDLE_S)
            return
        started = time.thread_time()
        self._reconcile(client, nodes)
        for pause in pauses_after(time.thread_time() - started, self._stats):
            if stop.wait(pause):
                return

    def _reconcile(self, client: SyncClient, nodes: Collection[str]) -> None:
        topics = self._topics
        new = [node for node in nodes if node not in self._published]
        retained = self._read_back(
            client, [each for node in new for each in (topics.pod(node, "+", "+"), topics.node(node))]
        )
        with self._database.reading() as connection:
            pods = following.newest_of_each_name(following.pod_keys(connection, nodes))
            rows = fetch_all(connection, select_nodes(Filter(nodes=tuple(nodes))))
        for node in new:
            self._published[node] = {
                topic: _node_hash(payload) if topic == topics.node(node) else 0  # 0 makes the pod outdated.
                for topic, payload in retained[node].items()
            }

        wanted = {topics.pod(*name): pod for name, pod in pods.items()}
        outdated = [
            (topic, pod)
            for topic, pod in wanted.items()
            if self._published[pod.node].get(topic) != _pod_hash(pod)
        ]
        for start in range(0, len(outdated), _PODS_AT_ONCE):
            self._publish_pods(client, outdated[start : start + _PODS_AT_ONCE], retained)
        node_payloads = {topics.node(row["node"]): orjson.dumps(row, option=_NODE_JSON) for row in rows}
        for node in nodes:
            published = self._published[node]
            for topic in [topic for topic in published if topic not in wanted and topic not in node_payloads]:
                self._publish(client, topic, b"")
                del published[topic]
            if (payload := node_payloads.get(topics.node(node))) is None:
                del self._published[node]
            elif published.get(topics.node(node)) != (state := _node_hash(payload)):
                self._publish(client, topics.node(node), payload)
                published[topics.node(node)] = state
        client.flush()

    def _publish_pods(
        self, client: SyncClient, pods: list[tuple[str, following.PodKey]], retained: _Retained
    ) -> None:
        with self._database.reading() as connection:
            records = following.pod_records(connection, [(pod.node, pod.uid) for _, pod in pods])
        for topic, pod in pods:
            digest, record = records.get((pod.node, pod.uid), (0, {}))
            # Skip a pod that was removed or renamed meanwhile: its node will be announced again.
            if (record.get("Namespace"), record.get("Name")) == (pod.namespace, pod.name):
                payload = orjson.dumps(record)
                if retained[pod.node].get(topic) != payload:
                    self._publish(client, topic, payload)
                self._published[pod.node][topic] = _pod_hash(pod._replace(digest=digest))
        client.flush()

    def _publish(self, client: SyncClient, topic: str, payload: bytes) -> None:
        client.publish(topic, payload, retain=True)
        self._stats.feed_messages += 1
