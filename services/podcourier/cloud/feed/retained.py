"""Reads back the messages that the broker retains for the feed.

MQTT does not say when they have all come, or whether some were dropped. The answer to an UNSUBSCRIBE comes after
them, but Mosquitto silently drops those that exceed its queue, and some brokers send none for a wildcard.
"""

from collections.abc import Callable, Iterable

from paho.mqtt.client import MQTTMessage

from podcourier.link.sync_client import SyncClient
from podcourier.link.topics import Topics
from podcourier_schemas.names import is_node_name

_Collect = Callable[[str | None, MQTTMessage], None]  # It is given the node, or None for an incident.

_FILTERS_AT_ONCE = 8  # One SUBSCRIBE at a time, or the messages for many could overflow the queue.
_LEVELS = {"pods": 4, "workloads": 4, "nodes": 2}


class RetainedReader:
    def __init__(self, topics: Topics) -> None:
        self._topics = topics
        self._collect: _Collect | None = None

    def receive(self, message: MQTTMessage) -> None:
        if not (message.payload and self._collect):
            return
        levels = self._topics.levels(message.topic)
        if self._topics.is_incident(message.topic):
            self._collect(None, message)
        elif levels and _LEVELS.get(levels[0]) == len(levels) and is_node_name(levels[1]):
            self._collect(levels[1], message)

    def nodes(self, client: SyncClient, of_all_topics: bool) -> set[str]:
        """The nodes that have their own topic, or with `of_all_topics` any topic."""
        found: set[str | None] = set()
        filters = self._topics.feed_filters("+") if of_all_topics else [self._topics.node("+")]
        self._read(client, filters, lambda node, _: found.add(node))
        return {node for node in found if node}

    def incidents(self, client: SyncClient, filters: Iterable[str]) -> dict[str, bytes]:
        return self.messages(client, None, filters)

    def messages(self, client: SyncClient, node: str | None, filters: Iterable[str]) -> dict[str, bytes]:
        """The payloads of this node's topics that match, by topic."""
        found: dict[str, bytes] = {}

        def collect(of: str | None, message: MQTTMessage) -> None:
            if of == node:
                found[message.topic] = bytes(message.payload)

        self._read(client, list(filters), collect)
        return found

    def _read(self, client: SyncClient, filters: list[str], collect: _Collect) -> None:
        self._collect = collect
        try:
            for start in range(0, len(filters), _FILTERS_AT_ONCE):
                some = filters[start : start + _FILTERS_AT_ONCE]
                client.subscribe(some)  # If the ACL denies this, everything is published again.
                client.wait_for(client.unsubscribe(some))
        finally:
            self._collect = None
