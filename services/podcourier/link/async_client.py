"""One asyncio connection to the broker."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

import aiomqtt
from paho.mqtt.reasoncodes import ReasonCode

from podcourier.link.broker import Broker
from podcourier.link.failures import ClosedAtLogin, explain

CONNECT_TIMEOUT_S = 20.0
_MAX_QUEUED_MESSAGES = 10_000
# paho logs, on every attempt, failures that `explain` puts into words once.
_SILENT = logging.Logger("mqtt", logging.CRITICAL)


def client_id(role: str) -> str:
    """New for each connection: two machines with one name must not throw each other off the broker."""
    return f"podcourier-{role}-{secrets.token_hex(6)}"


class AsyncClient(aiomqtt.Client):
    """Mends four things in aiomqtt 2, which has no public hook for them."""

    last_puback: ReasonCode | None = None
    """In MQTT 5, what the broker made of the newest publish."""

    def _on_publish(
        self, client: Any, userdata: Any, mid: int, reason_code: ReasonCode, properties: Any
    ) -> None:
        self.last_puback = reason_code
        super()._on_publish(client, userdata, mid, reason_code, properties)

    def _on_disconnect(self, *arguments: Any, **settings: Any) -> None:
        if not self._connected.done():
            # It would wait out its time-out for an answer from a broker that has already hung up.
            failure = aiomqtt.MqttError("closed at login")
            failure.__cause__ = ClosedAtLogin()
            self._connected.set_exception(failure)
        elif not self._connected.cancelled():
            super()._on_disconnect(*arguments, **settings)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        def write() -> None:
            try:
                client.loop_write()
            except OSError as error:
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def watch() -> None:
            # It would watch a descriptor that has been closed since, and may by now be another's.
            if client.socket() is sock:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(watch)

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except (aiomqtt.MqttError, asyncio.CancelledError):
            # It would leave the socket open, and a login that is answered late would stay on the broker.
            self._client._sock_close()
            raise


@asynccontextmanager
async def connect_async(
    broker: Broker,
    role: str,
    *,
    keepalive: int = 30,
    will: aiomqtt.Will | None = None,
    protocol: aiomqtt.ProtocolVersion = aiomqtt.ProtocolVersion.V311,
) -> AsyncIterator[AsyncClient]:
    """Connect once. A failure, now or later, is raised as a PodcourierError that explains it."""
    client = AsyncClient(
        broker.host,
        broker.port,
        identifier=client_id(role),
        username=broker.username,
        password=broker.password(),
        tls_context=broker.tls(),
        transport="websockets" if broker.websocket_path else "tcp",
        websocket_path=broker.websocket_path,
        protocol=protocol,
        keepalive=keepalive,
        will=will,
        logger=_SILENT,
        timeout=CONNECT_TIMEOUT_S,
        max_queued_incoming_messages=_MAX_QUEUED_MESSAGES,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    )
    try:
        async with client:
            yield client
    except aiomqtt.MqttError as error:
        raise explain(broker, error) from error
