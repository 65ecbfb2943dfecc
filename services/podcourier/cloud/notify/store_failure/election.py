"""Chooses the one member of a group that tells of the store's failure. They meet at the broker, as no lock is left.

Each member that cannot use the store publishes a claim several times a second, with the notice if it has one.
The member that is sending goes on; if there is none, the lowest random id does. When its claims stop, the next
takes over with the same notice, so a notice is published before it is sent.
A member that cannot reach the broker sends: twice is better than never.
"""

import secrets
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage
from pydantic import TypeAdapter, ValidationError

from podcourier.cloud.notify.store_failure.notice import Notice
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.failures import LinkDown
from podcourier.link.sync_client import connect_sync

_CLAIM_EVERY_S = 0.25
_LISTEN_FIRST_S = 1.5
_GONE_AFTER_S = 4.0
_RECONNECT_S = 1.0


class Claim(NamedTuple):
    is_waiting: bool  # Claims sort by this first, so a member that sends wins.
    member: str
    notice: Notice | None


_CLAIM = TypeAdapter(Claim)


class Election:
    """The alarm's thread calls `take_part` and `leave`, and never waits for the broker. `run` has its own thread."""

    def __init__(self, broker: Broker, group: str) -> None:
        self._broker, self._topic = broker, broker.topics.down(f"_store-failure-{group}")
        self._member = secrets.token_hex(8)
        self._ours: Claim | None = None
        self._joined_at = 0.0
        self._notice_since: float | None = None
        self._is_published = False
        self._heard: dict[str, tuple[float, Claim]] = {}

    def take_part(self, notice: Notice | None, is_sending: bool, now: float) -> tuple[bool, Notice | None]:
        """Return whether this member should send, and the group's notice."""
        if self._ours is None:
            self._joined_at = now
        ours = self._ours = Claim(not is_sending, self._member, notice)
        others = [claim for at, claim in self._heard.values() if abs(now - at) < _GONE_AFTER_S]
        first = min([ours, *others], key=lambda claim: claim[:2])
        if first is not ours:
            return False, first.notice or notice
        known = notice or next((claim.notice for claim in others if claim.notice), None)
        return is_sending or abs(now - self._joined_at) >= _LISTEN_FIRST_S, known

    def has_shared_notice(self, now: float) -> bool:
        """Whether the others could finish what this member starts, or the broker takes too long to wait for."""
        self._notice_since = self._notice_since or now
        return self._is_published or abs(now - self._notice_since) >= _LISTEN_FIRST_S

    def leave(self) -> Notice | None:
        """Return the notice of another member, who may not live to store it."""
        claims = sorted((claim for _, claim in self._heard.values()), key=lambda claim: claim[:2])
        self._ours, self._heard, self._notice_since, self._is_published = None, {}, None, False
        return next((claim.notice for claim in claims if claim.notice), None)

    def hear(self, claim: Claim, now: float) -> None:
        if claim.member == self._member:
            self._is_published = claim.notice is not None
        elif self._ours:
            self._heard = self._heard | {claim.member: (now, claim)}

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_CLAIM_EVERY_S):
            try:
                if self._ours:
                    self._exchange_claims(stop)
            except (LinkDown, BadCredentials):  # The consumer reports the broker's failures.
                stop.wait(_RECONNECT_S)

    def _exchange_claims(self, stop: threading.Event) -> None:
        with connect_sync(self._broker, "alarm", self._receive) as client:
            client.subscribe([self._topic])
            while (ours := self._ours) and not stop.is_set():
                client.publish(self._topic, _CLAIM.dump_json(ours))
                next_claim_at = time.monotonic() + _CLAIM_EVERY_S
                while (left_s := next_claim_at - time.monotonic()) > 0:
                    client.poll(left_s)

    def _receive(self, message: MQTTMessage) -> None:
        with suppress(ValidationError):  # It may be a later release's.
            self.hear(_CLAIM.validate_json(message.payload), time.time())
