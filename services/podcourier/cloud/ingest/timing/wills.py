"""Holds each will back until it is known that the broker did not send it as it stopped.

Mosquitto publishes every client's will on SIGTERM. Those say nothing about the sites. So a will counts only once
the broker has answered a later request, or has passed on a later message. Times are Unix seconds.
"""

import math
from collections.abc import Iterable

from podcourier.cloud.ingest.decoding import DecodedMessage


class HeldWills:
    def __init__(self) -> None:
        self._held: dict[str, DecodedMessage] = {}
        self._broker_alive_at = self._broker_lost_at = -math.inf

    def confirm(self, barrier_sent_at: float) -> None:
        """The broker has answered a request that was sent at this time."""
        self._broker_alive_at = barrier_sent_at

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
