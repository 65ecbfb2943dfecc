"""Leaves the notice with the broker, as a retained message, until its incident has a row.

People often restart a cloud whose store fails. The next process finds the notice here, so it can store the incident
and tell its end. If the broker has lost the message, only that row and that end are lost.
"""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress

from paho.mqtt.client import MQTTMessage
from pydantic import TypeAdapter, ValidationError

from podcourier.cloud.notify.store_failure.notice import Notice
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.failures import LinkDown
from podcourier.link.sync_client import connect_sync

_POLL_S = 0.25
_RECONNECT_S = 5.0
_NOTICE = TypeAdapter(Notice)


class RetainedNotice:
    """The alarm's thread calls `keep` and `take_found`, and never waits for the broker. `run` has its own thread."""

    def __init__(self, broker: Broker, store: str) -> None:
        self._broker = broker
        self._topic = f"{broker.topics.root}/store-failure/{hashlib.sha256(store.encode()).hexdigest()[:16]}"
        self._found: list[Notice] = []
        self._retained = b""
        self._wanted: bytes | None = None  # None leaves the broker's as it is.

    def keep(self, notice: Notice | None) -> None:
        self._wanted = _NOTICE.dump_json(notice) if notice else b""

    def take_found(self) -> Notice | None:
        """The notice that an earlier process left."""
        return self._found.pop() if self._found else None

    def run(self, has_receivers: Callable[[], bool], stop: threading.Event) -> None:
        has_looked = False
        while not stop.wait(_POLL_S):
            try:
                if not has_looked and has_receivers():
                    self._look()
                    has_looked = True
                if has_looked and (wanted := self._wanted) is not None and wanted != self._retained:
                    self._publish(wanted)
            except (LinkDown, BadCredentials):  # The consumer reports the broker's failures.
                stop.wait(_RECONNECT_S)

    def _look(self) -> None:
        with connect_sync(self._broker, "notice", self._receive) as client:
            client.subscribe([self._topic])
            client.wait_for(client.send_barrier())

    def _receive(self, message: MQTTMessage) -> None:
        with suppress(ValidationError):  # It may be a later release's.
            notice = _NOTICE.validate_json(message.payload)
            self._retained, self._found = bytes(message.payload), [notice]

    def _publish(self, payload: bytes) -> None:
        with connect_sync(self._broker, "notice", self._receive) as client:
            client.publish(self._topic, payload, retain=True)
            client.wait_for(client.send_barrier())
        self._retained = payload
