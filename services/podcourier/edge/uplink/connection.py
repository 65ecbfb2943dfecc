"""The MQTT connection that carries delivery's reports and acks. It reconnects for ever, with backoff."""

import asyncio
import ipaddress
import logging
import math
import socket
import time
from contextlib import suppress

import aiomqtt
from pydantic import ValidationError

from podcourier.backoff import backoff
from podcourier.edge.health import LinkState
from podcourier.edge.identity.login import RELOAD_AFTER_FORGET, Login
from podcourier.edge.identity.requests import Channel
from podcourier.edge.identity.upkeep import Upkeep
from podcourier.edge.state.errors import StateDamaged
from podcourier.edge.uplink.delivery import Delivery
from podcourier.edge.uplink.headers import new_conn
from podcourier.errors import PodcourierError
from podcourier.link.async_client import connect_async
from podcourier.link.broker import Broker
from podcourier.tasks import first_to_finish
from podcourier_schemas import Ack, DecodeError, decode

log = logging.getLogger(__name__)

MISSED_ACKS_BEFORE_WARNING = 2
_BYE_TIMEOUT_S = 2


def _own_addresses(broker: Broker) -> list[str]:
    """The address from which this machine reaches the broker. Connecting a UDP socket sends nothing."""
    with suppress(OSError, ValueError):
        first_hop = broker.proxy or broker
        family, kind, _, _, address = socket.getaddrinfo(
            first_hop.host, first_hop.port, type=socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            own = ipaddress.ip_address(probe.getsockname()[0])
        return [] if own.is_loopback else [str(own)]
    return []


def keepalive_for(heartbeat: float) -> int:
    return math.ceil(2 * heartbeat)


class Uplink:
    def __init__(self, identity: Upkeep, delivery: Delivery, heartbeat: float) -> None:
        self._identity, self._delivery, self._heartbeat = identity, delivery, heartbeat
        self._wake, self._new_login = asyncio.Event(), asyncio.Event()
        self._login: Login | None = None  # Of the present or last connection.
        self._failures = 0
        self.state: LinkState = "connecting" if identity.login else "joining"
        self.state_since = time.time()
        self.error: str | None = None
        self.last_ack_at: float | None = None
        self.changed = asyncio.Event()  # Set when these attributes, or the outbox, may have changed.

    def wake(self) -> None:
        """Check at once whether there is something to send."""
        self._wake.set()

    def note_identity(self) -> None:
        """Call this when the identity or its problem has changed."""
        login, used = self._identity.login, self._login
        # A link that works stays open, so the cloud sees nothing of a renewal but the certificate's new end.
        if login and login != used and (not used or login.node != used.node or self.state == "offline"):
            self._failures = 0
            self._new_login.set()
        self.changed.set()

    async def run(self) -> None:
        while True:
            self._new_login.clear()
            login = self._login = self._identity.current_login()
            if login is None:
                self._set_state("joining")
                await self._new_login.wait()
                continue
            if self.state == "joining":
                self._set_state("connecting")
            try:
                await self._run_connection(login)
            except StateDamaged:
                raise
            except PodcourierError as error:
                self._set_state("offline", str(error))
                self._identity.note_failure(login)
            finally:
                self._delivery.disconnected()
            self._failures += 1
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff(self._failures, 1, max(self._heartbeat, 1))):
                    await self._new_login.wait()

    def _set_state(self, state: LinkState, error: str | None = None) -> None:
        if state != self.state:
            self.state_since = time.time()
        self.state, self.error = state, error
        self._identity.note_link(state not in ("joining", "connecting", "offline"))
        self.changed.set()

    async def _run_connection(self, login: Login) -> None:
        conn, topics = new_conn(), login.broker.topics
        up, down = topics.up(login.node), topics.down(login.node)
        keepalive = keepalive_for(self._heartbeat)
        will = aiomqtt.Will(up, self._delivery.bye(conn))
        async with connect_async(login.broker, "edge", keepalive=keepalive, will=will) as client:
            is_stopping, self._identity.channel = False, Channel(client)
            try:
                self._delivery.connected(conn, time.monotonic())
                await first_to_finish(
                    self._send(client, login, up, down),
                    self._receive(client, down, conn),
                    self._new_login.wait(),
                )
            except asyncio.CancelledError:
                is_stopping = True
                raise
            finally:
                self._identity.channel = None
                # A clean disconnect makes the broker discard the will, so publish it ourselves.
                with suppress(aiomqtt.MqttError):
                    await client.publish(up, self._delivery.bye(conn, is_stopping), timeout=_BYE_TIMEOUT_S)

    async def _send(self, client: aiomqtt.Client, login: Login, up: str, down: str) -> None:
        delivery = self._delivery
        await client.subscribe(down)  # Done here, while `_receive` runs: only that sees a lost link at once.
        delivery.node_info["addresses"] = await asyncio.to_thread(_own_addresses, login.broker)
        while True:
            self._wake.clear()
            payload = delivery.next_report(time.monotonic(), time.time())
            if delivery.unanswered >= MISSED_ACKS_BEFORE_WARNING:
                self._set_state("unanswered", _no_answer_error(login))
            else:
                self.changed.set()
            if payload:
                await asyncio.sleep(0)  # The agent first notes what is sent, if its outbox is only in memory.
                # No timeout, because the link may be slow. MQTT's keep-alive detects a dead one.
                await client.publish(up, payload, timeout=math.inf)
            with suppress(TimeoutError):
                async with asyncio.timeout(delivery.wake_at - time.monotonic()):
                    await self._wake.wait()

    async def _receive(self, client: aiomqtt.Client, topic: str, conn: int) -> None:
        delivery = self._delivery
        async for message in client.messages:
            if message.topic.value != topic and self._identity.channel:
                self._identity.channel.deliver(message.payload)
            if message.topic.value != topic or message.retain:
                continue
            try:
                ack = Ack.model_validate(decode(message.payload))
            except (DecodeError, ValidationError):
                log.debug("ignored a message on %s that is not an ack", topic)
                continue
            delivery.handle_ack(ack, time.monotonic())
            if ack.conn == conn:
                self._identity.note_ack(ack)
            if delivery.refusal:
                refusal = delivery.refusal + self._identity.conflict_advice
                self._set_state("refused", f"The cloud refuses this node's reports: {refusal}")
            elif delivery.is_answered:
                self._failures, self.last_ack_at = 0, time.time()
                self._set_state("stuck" if delivery.stuck_error else "online")
            self.wake()


def _no_answer_error(login: Login) -> str:
    topics = login.broker.topics
    return (
        f"No answer from the cloud through {login.broker}; changes wait in the outbox. Check the link, that "
        "`podcourier cloud` runs with the same --topic-prefix, and that the broker's ACL lets this site write "
        f"{topics.up(login.node)} and read {topics.down(login.node)}: a broker silently drops a denied publish."
    ) + (f" {RELOAD_AFTER_FORGET}" if login.is_renewable else "")
