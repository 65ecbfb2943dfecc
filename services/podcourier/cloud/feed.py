"""Makes the broker's retained messages agree with the store.

It keeps no record of what it published. On each connection it reads back what the broker holds, so a
broker that lost everything, a restored store and a restart of ours all come to the same repair.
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
from podcourier.cloud.store import views
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.failures import LinkDown
from podcourier.link.sync_client import SyncClient, connect_sync
from podcourier.logs import FaultLog
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.names import is_node_name

log = logging.getLogger(__name__)

_NODES_AT_ONCE = 20
_PODS_AT_ONCE = 500
_BROKER_QUEUE = 1000  # By default, Mosquitto drops in silence the messages past this many.
_IDLE_S = 0.5
_LONGEST_RETRY_S = 5.0
_NODE_JSON = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS  # Column names are a subclass of str.


def _state_of(node_row: Json) -> int:
    """A node's row is published when this changes."""
    return hash(tuple(str(node_row.get(key)) for key in ("state", "state_since", "source_error")))


def _published_state(payload: bytes) -> int:
    try:
        row = orjson.loads(payload)
    except orjson.JSONDecodeError:
        row = None
    return _state_of(row if isinstance(row, dict) else {})


class Feed:
    def __init__(self, broker: Broker, database: Database, changes: Changes, stats: Stats) -> None:
        self._broker, self._topics, self._database = broker, broker.topics, database
        self._changes, self._stats = changes, stats
        self._trouble = FaultLog(log)
        self._lock, self._has_work = threading.Lock(), threading.Event()
        self._changed: dict[str, None] = {}  # An ordered set.
        self._unchecked: set[str] = set()
        # By node, then topic: the digest of what the broker holds. A node is here once it has been read back.
        self._shown: dict[str, dict[str, int]] = {}
        self._retained: dict[str, dict[str, bytes]] = defaultdict(dict)

    def run(self, stop: threading.Event) -> None:
        failures = 0
        with self._changes.listening(self._note):
            while not stop.is_set():
                try:
                    with connect_sync(self._broker, "feed", self._receive) as link:
                        self._start_over(link)
                        while not stop.is_set():
                            self._take_turn(link, stop)
                            failures, self._stats.problems["feed"] = 0, None
                except (LinkDown, BadCredentials, StoreError) as error:
                    # The consumer meets the same fault, and logs it. One that is ours alone lasts.
                    if failures > 3 and not any(map(self._stats.problems.get, ("broker", "store"))):
                        self._trouble.report(f"The feed waits. {error}")
                    self._stats.problems["feed"] = str(error)
                    failures += 1
                    stop.wait(backoff(failures, 0.25, _LONGEST_RETRY_S))

    def _note(self, nodes: set[str]) -> None:
        with self._lock:
            self._changed |= dict.fromkeys(nodes)
        self._has_work.set()

    def _receive(self, message: MQTTMessage) -> None:
        levels = self._topics.levels(message.topic)
        is_ours = (levels[:1], len(levels)) in ((["pods"], 4), (["nodes"], 2))
        if is_ours and message.payload and is_node_name(levels[1]):
            self._retained[levels[1]][message.topic] = bytes(message.payload)

    def _read_back(self, link: SyncClient, filters: list[str]) -> dict[str, dict[str, bytes]]:
        self._retained = defaultdict(dict)
        if filters:
            link.subscribe(filters)  # If the ACL denies it, all is simply published again.
            link.wait_for(link.unsubscribe(filters))
        held = self._retained
        if len(filters) > 1 and sum(map(len, held.values())) >= _BROKER_QUEUE:
            for each in filters:
                for node, messages in self._read_back(link, [each]).items():
                    held[node] |= messages
        return held

    def _start_over(self, link: SyncClient) -> None:
        self._shown.clear()
        self._unchecked = {*self._changes.known(), *self._read_back(link, [self._topics.node("+")])}

    def _next_nodes(self) -> list[str]:
        """Those that changed first, but never only those."""
        with self._lock:
            self._has_work.clear()
            nodes = list(islice(self._changed, _NODES_AT_ONCE))
            for node in nodes:
                del self._changed[node]
        self._unchecked.difference_update(nodes)
        spare = min(max(_NODES_AT_ONCE - len(nodes), 1), len(self._unchecked))
        return nodes + [self._unchecked.pop() for _ in range(spare)]

    def _take_turn(self, link: SyncClient, stop: threading.Event) -> None:
        link.poll(0)
        if not (nodes := self._next_nodes()):
            self._has_work.wait(_IDLE_S)
            return
        started = time.thread_time()
        self._reconcile(link, nodes)
        for pause in pauses_after(time.thread_time() - started, self._stats):
            if stop.wait(pause):
                return

    def _reconcile(self, link: SyncClient, nodes: Collection[str]) -> None:
        topics = self._topics
        new = [node for node in nodes if node not in self._shown]
        held = self._read_back(
            link, [each for node in new for each in (topics.pod(node, "+", "+"), topics.node(node))]
        )
        with self._database.reading() as connection:
            pods = following.newest_of_each_name(following.pod_keys(connection, nodes))
            rows = (
                connection.execute(views.nodes.select().where(views.nodes.c.node.in_(nodes))).mappings().all()
            )
        for node in new:
            self._shown[node] = {
                topic: _published_state(payload) if topic == topics.node(node) else 0
                for topic, payload in held[node].items()
            }

        wanted = {topics.pod(*name): pod for name, pod in pods.items()}
        outdated = [
            (topic, pod) for topic, pod in wanted.items() if self._shown[pod.node].get(topic) != _version(pod)
        ]
        for start in range(0, len(outdated), _PODS_AT_ONCE):
            self._publish_pods(link, outdated[start : start + _PODS_AT_ONCE], held)
        node_payloads = {topics.node(row["node"]): orjson.dumps(dict(row), option=_NODE_JSON) for row in rows}
        for node in nodes:
            shown = self._shown[node]
            for topic in [topic for topic in shown if topic not in wanted and topic not in node_payloads]:
                self._publish(link, topic, b"")
                del shown[topic]
            if (payload := node_payloads.get(topics.node(node))) is None:
                del self._shown[node]
            elif shown.get(topics.node(node)) != (state := _published_state(payload)):
                self._publish(link, topics.node(node), payload)
                shown[topics.node(node)] = state
        link.flush()

    def _publish_pods(
        self, link: SyncClient, pods: list[tuple[str, following.PodKey]], held: dict[str, dict[str, bytes]]
    ) -> None:
        with self._database.reading() as connection:
            records = following.pod_records(connection, [(pod.node, pod.uid) for _, pod in pods])
        for topic, pod in pods:
            digest, record = records.get((pod.node, pod.uid), (0, {}))
            # If it has gone or been renamed meanwhile, its node is on its way to us again.
            if (record.get("Namespace"), record.get("Name")) == (pod.namespace, pod.name):
                payload = orjson.dumps(record)
                if held[pod.node].get(topic) != payload:
                    self._publish(link, topic, payload)
                self._shown[pod.node][topic] = _version(pod._replace(digest=digest))
        link.flush()

    def _publish(self, link: SyncClient, topic: str, payload: bytes) -> None:
        link.publish(topic, payload, retain=True)
        self._stats.feed_messages += 1


def _version(pod: following.PodKey) -> int:
    return hash((pod.uid, pod.digest))
