"""Holds each will back until it is known that the broker did not send it as it stopped.

Mosquitto publishes every client's will on SIGTERM, and a broker that wakes from a freeze publishes those of the
clients that gave up on it. They say nothing about the sites. So a will counts only once the broker has answered a
later request, or has passed on a later message of that site. Times are Unix seconds.
"""

import math
from collections.abc import Iterable

from podcourier.cloud.ingest.decoding import DecodedMessage

_WAKING_S = 1.0  # A broker that was frozen takes a moment to find the connections that have closed.


class HeldWills:
    def __init__(self) -> None:
        self._held: dict[str, DecodedMessage] = {}
        self._broker_alive_at = self._broker_lost_at = self._frozen_at = -math.inf
        self._awake_by: float | None = None  # Set while the broker wakes from a freeze.

    def confirm(self, barrier_sent_at: float, now: float) -> None:
        """The broker has answered a request that was sent at this time."""
        self._broker_alive_at = barrier_sent_at
        latest = now + _WAKING_S
        self._broker_lost_at = min(self._broker_lost_at, latest)  # Our clock may have been set back.
        if barrier_sent_at < self._frozen_at:  # This is the broker's first answer since it froze.
            self._awake_by, self._frozen_at = latest, -math.inf
        if self._awake_by is not None:
            # We may read its wills late, but they come before its answer to a request sent once it was awake.
            awake_by = min(self._awake_by, latest)
            self._broker_lost_at = max(awake_by, now)
            self._awake_by = awake_by if barrier_sent_at < awake_by else None

    def note_frozen_broker(self, now: float) -> None:
        self._broker_lost_at, self._frozen_at = now + _WAKING_S, now

    def lose_broker(self, now: float) -> None:
        self._broker_lost_at = now

    @property
    def are_due(self) -> bool:
        return any(map(self._is_decided, self._held.values()))

    def sift(self, messages: Iterable[DecodedMessage]) -> list[DecodedMessage]:
        """The messages to store, with the wills that need wait no longer, in each node's order."""
        passed = []
        for message in messages:
            if message.node in self._held:
                passed.append(self._release(message.node))
            if message.bye and not message.clean:
                self._held[message.node] = message
            else:
                passed.append(message)
        decided = [node for node, will in self._held.items() if self._is_decided(will)]
        return passed + [self._release(node) for node in decided]

    def _is_decided(self, will: DecodedMessage) -> bool:
        return (will.arrived_at or 0) <= max(self._broker_alive_at, self._broker_lost_at)

    def _release(self, node: str) -> DecodedMessage:
        will = self._held.pop(node)
        will.broker_stopped = (will.arrived_at or 0) <= self._broker_lost_at
        return will
