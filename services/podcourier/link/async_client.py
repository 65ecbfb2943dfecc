"""An asyncio MQTT client, for the edge, `doctor` and `tap`."""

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
# paho would log every failed attempt. Callers log the message from `explain` once instead.
_SILENT = logging.Logger("mqtt", logging.CRITICAL)


def client_id(role: str) -> str:
    """Random for each connection, or the broker would disconnect one of two machines that share a name."""
    return f"podcourier-{role}-{secrets.token_hex(6)}"


class AsyncClient(aiomqtt.Client):
    """Overrides private methods of aiomqtt, which has no public hooks for these four fixes."""

    last_puback: ReasonCode | None = None  # MQTT 5 only: the broker's reason code for the latest publish.

    def _on_publish(
        self, client: Any, userdata: Any, mid: int, reason_code: ReasonCode, properties: Any
    ) -> None:
        self.last_puback = reason_code
        super()._on_publish(client, userdata, mid, reason_code, properties)

    def _on_disconnect(self, *arguments: Any, **settings: Any) -> None:
        if not self._connected.done():
            # aiomqtt would wait its whole timeout for a CONNACK, though the broker has already closed.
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
            # aiomqtt would watch the descriptor even if it has since been closed, and perhaps reused.
            if client.socket() is sock:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(watch)

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except (aiomqtt.MqttError, asyncio.CancelledError):
            # aiomqtt would leave the socket open, so a late CONNACK would leak a connection on the broker.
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
    """Connect, with no retry. A failure while connecting or inside the block is raised as LinkDown."""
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
