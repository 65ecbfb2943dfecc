"""Makes the broker's retained messages agree with the store.

A commit names the pods and workloads that it changed, and only those are compared, while their node is current.
Of nodes, the feed stores no record of what it published. Three things make it converge:

    the read-back    On each connection it reads a node's retained messages before it writes any. That covers
                     a broker that lost its data, a restored store, and a restart of the cloud.
    one session      Every leader connects with the same client id, so the broker drops the one before. A leader
                     that was frozen cannot write over its successor, unless it connects and so reads back.
    the audit        It reads every node back again from time to time, for what was dropped or written by others.
"""

import logging
import threading
import time
from collections.abc import Collection

from podcourier.backoff import backoff
from podcourier.cloud.feed.audit import Audit
from podcourier.cloud.feed.contents import Contents, Wanted, node_version, shortened
from podcourier.cloud.feed.incidents import IncidentTopics
from podcourier.cloud.feed.retained import RetainedReader
from podcourier.cloud.feed.size_limit import SizeLimit
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.queries.following import PodKey
from podcourier.cloud.store.changes import Changed, ChangedNodes, Changes
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.failures import LinkDown
from podcourier.link.sync_client import SyncClient, connect_sync
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

_NODES_AT_ONCE = 20
_IDLE_S = 0.5
_LONGEST_RETRY_S = 5.0
_MOST_TOPICS_READ_AT_ONCE = 5000  # The broker copies them all into its queue for us.
_TOO_LARGE = (
    "The broker closes the connection for a message of %d bytes, on %s. The feed shortens pods of that size, "
    "and leaves out other rows. Raise the broker's limit on a message."
)


class Feed:
    def __init__(self, broker: Broker, database: Database, changes: Changes, stats: Stats) -> None:
        self._broker, self._topics = broker, broker.topics
        self._changes, self._stats = changes, stats
        self._contents, self._reader = Contents(database, broker.topics), RetainedReader(broker.topics)
        self._incidents = IncidentTopics(database, broker.topics, self._reader, self._publish)
        self._fault, self._size_limit = FaultLog(log), SizeLimit()
        self._lock, self._has_work = threading.Lock(), threading.Event()
        self._changed = ChangedNodes()

        # The rest holds for one connection.
        self._unchecked: set[str] = set()  # Nodes not yet compared with the broker.
        # The other nodes' topics on the broker, each with its version if that is known.
        self._published: dict[str, dict[str, int | None]] = {}
        self._contexts: dict[str, bytes | None] = {}  # What those topics were published with: see `Wanted`.
        self._broker_was_empty = False
        self._orphans: set[str] = set()  # Nodes that the broker had and the store had not.
        self._must_search = False
        self._audit = Audit(time.monotonic())

    def run(self, stop: threading.Event) -> None:
        failures = 0
        with self._changes.listening(self._enqueue, lease=True):
            while not stop.is_set():
                try:
                    session = self._contents.session()
                    self._incidents.load_position()
                    with connect_sync(self._broker, "feed", self._reader.receive, session) as client:
                        self._reset(client)
                        while not stop.is_set():
                            self._step(client, stop)
                            failures, self._stats.problems["feed"] = 0, None
                            self._fault.clear("The feed works again.")
                except (LinkDown, BadCredentials, StoreError) as error:
                    # The consumer logs broker and store outages. Log only lasting faults of the feed alone.
                    if failures > 3 and not any(map(self._stats.problems.get, ("broker", "store"))):
                        self._fault.report(f"The feed is paused, and retries. {error}")
                    self._stats.problems["feed"] = str(error)
                    failures += 1
                    stop.wait(backoff(failures, 0.25, _LONGEST_RETRY_S))

    def _enqueue(self, changed: Changed) -> None:
        with self._lock:
            self._changed.add(changed)
        self._has_work.set()

    def _reset(self, client: SyncClient) -> None:
        self._published, self._contexts, self._orphans, self._audit = {}, {}, set(), Audit(time.monotonic())
        self._unchecked = set(self._changes.known())
        self._size_limit.connected()
        self._incidents.read_back_next()
        self._broker_was_empty = not self._search_for_orphans(client)

    def _topic_count(self) -> int:
        return sum(map(len, self._published.values()))

    def _search_for_orphans(self, client: SyncClient) -> set[str]:
        """Queue the nodes that only the broker has. Return all that it has."""
        # Pods whose node has no topic are rare, so the costly search for them is left to the audit.
        of_all_topics = self._audit.rounds > 0 and self._topic_count() <= _MOST_TOPICS_READ_AT_ONCE
        found = self._reader.nodes(client, of_all_topics)
        new = found - self._changes.known().keys() - self._orphans
        self._orphans |= new
        self._unchecked |= new
        self._broker_was_empty &= not new
        self._must_search = bool(new)  # The broker may have dropped the rest. They come once these are gone.
        return found

    def _next_nodes(self) -> Changed:
        """Changed nodes come first, but at least one unchecked node is taken, so that none starves."""
        with self._lock:
            self._has_work.clear()
            nodes = self._changed.take(_NODES_AT_ONCE)
        self._unchecked.difference_update(nodes)
        spare = min(max(_NODES_AT_ONCE - len(nodes), 1), len(self._unchecked))
        return nodes | {self._unchecked.pop(): None for _ in range(spare)}

    def _step(self, client: SyncClient, stop: threading.Event) -> None:
        client.poll(0)
        started = time.thread_time()
        if time.monotonic() >= self._incidents.due_at:
            self._incidents.reconcile(client)
        if nodes := self._next_nodes():
            self._reconcile(client, nodes)
        if not self._unchecked:
            if self._must_search:
                self._search_for_orphans(client)
            elif (idle_s := self._audit.due_at - time.monotonic()) <= 0:
                self._audit_next(client)
            elif not nodes:
                self._has_work.wait(min(idle_s, _IDLE_S))
                return
        for pause in pauses_after(time.thread_time() - started, self._stats):
            if stop.wait(pause):
                return

    def _audit_next(self, client: SyncClient) -> None:
        audit, started = self._audit, time.monotonic()
        if audit.is_between_rounds:
            nodes = {*self._changes.known(), *self._published}
            nodes.update(() if audit.rounds else self._contents.former_nodes())
            audit.begin_round(nodes, self._topic_count(), started)
            self._orphans, self._must_search = set(), True
            self._incidents.read_back_next()
        else:
            self._reconcile(client, {audit.next_node(): None}, is_audit=True)
            audit.rest(time.monotonic() - started, time.monotonic())

    def _read_back(self, client: SyncClient, node: str, wanted: Collection[str]) -> dict[str, bytes]:
        """Empty the node's leftover topics, and return the payloads of the others."""
        reader, node_topic, emptied = self._reader, self._topics.node(node), set[str]()

        def empty_leftovers(found: dict[str, bytes]) -> bool:
            leftovers = [
                topic for topic in found.keys() - emptied if topic not in wanted and topic != node_topic
            ]
            for topic in leftovers:
                self._publish(client, topic, b"")
            emptied.update(leftovers)
            return bool(leftovers)

        # If the broker dropped some messages, they come once the leftovers before them are gone.
        while empty_leftovers(retained := reader.messages(client, node, self._topics.feed_filters(node))):
            pass
        if not retained:
            return {}
        # If wanted messages alone fill its queue, the rest can only be asked for by name.
        unseen = reader.messages(client, node, {node_topic, *wanted} - retained.keys())
        if unseen and self._audit.rounds <= 1:  # This search is costly, so later rounds skip it.
            former = self._contents.former_topics(node) - {*wanted, *emptied}
            empty_leftovers(reader.messages(client, node, former))
        return {topic: payload for topic, payload in (retained | unseen).items() if topic not in emptied}

    def _reconcile(self, client: SyncClient, nodes: Changed, is_audit: bool = False) -> None:
        wanted = self._contents.of_nodes(nodes, self._contexts)
        retained: dict[str, bytes] = {}  # By topic, for the nodes that are read back.
        outdated: list[PodKey] = []
        for node, (entries, _, context) in wanted.items():
            self._contexts[node] = context
            if is_audit or node not in self._published:
                must_read = is_audit or not self._broker_was_empty
                found = self._read_back(client, node, entries) if must_read else {}
                retained |= found
                # Only a node's payload gives its version. The others are compared whole, below.
                self._published[node] = {
                    topic: node_version(payload) if topic == self._topics.node(node) else None
                    for topic, payload in found.items()
                }
            published = self._published[node]
            for topic, (version, content) in entries.items():
                if isinstance(content, PodKey) and published.get(topic) != version:
                    outdated.append(content)
        for messages in self._contents.pod_messages(outdated):
            for node, (topic, version, whole, is_current) in messages:
                payload = shortened(whole) if self._is_too_large(topic, whole) else whole
                if retained.get(topic) != payload:
                    self._publish(client, topic, payload)
                self._published[node][topic] = version
                # The node may have turned stale since it was read, and be current again at the next read.
                if not is_current:
                    self._contexts[node] = None
            client.flush()
        for node in nodes:
            self._publish_rows(client, node, wanted[node], retained)
        client.flush()

    def _publish_rows(
        self, client: SyncClient, node: str, wanted: Wanted, retained: dict[str, bytes]
    ) -> None:
        """Empty the topics that have gone, and publish the workloads. The node's own topic comes last."""
        published = self._published[node]
        compared = published.keys() if wanted.looked_up is None else published.keys() & wanted.looked_up
        for topic in sorted(compared - wanted.entries.keys(), key=self._topics.node(node).__eq__):
            self._publish(client, topic, b"")
            del published[topic]
        for topic, (version, content) in wanted.entries.items():
            if published.get(topic) != version and not isinstance(content, PodKey):
                if retained.get(topic) != (payload := content()):
                    self._publish(client, topic, payload)
                published[topic] = version
        if not wanted.entries:
            del self._published[node], self._contexts[node]

    def _is_too_large(self, topic: str, payload: bytes) -> bool:
        return self._size_limit.refuses(len(topic) + len(payload), time.monotonic())

    def _publish(self, client: SyncClient, topic: str, payload: bytes) -> None:
        """A message that is too large empties its topic, which would otherwise keep an outdated one."""
        payload = b"" if self._is_too_large(topic, payload) else payload
        client.publish(topic, payload, retain=True)
        self._stats.feed_messages += 1
        if self._size_limit.is_trial(size := len(topic) + len(payload)):
            try:
                client.wait_for(client.send_barrier())
            except LinkDown:
                if self._size_limit.failed(size, time.monotonic()):
                    log.warning(_TOO_LARGE, size, topic)
                raise
            self._size_limit.passed(size)
