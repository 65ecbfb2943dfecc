"""One asyncio connection to the broker."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

import aiomqtt

from podcourier.link.broker import Broker
from podcourier.link.failures import ClosedAtLogin, explain

CONNECT_TIMEOUT_S = 20.0
_MAX_QUEUED_MESSAGES = 10_000


def client_id(role: str) -> str:
    """New for each connection: two machines with one name must not throw each other off the broker."""
    return f"podcourier-{role}-{secrets.token_hex(6)}"


class _Client(aiomqtt.Client):
    """Mends two things in aiomqtt 2's login, which has no public hook for either."""

    def _on_disconnect(self, *arguments: Any, **settings: Any) -> None:
        if not self._connected.done():
            # It would wait out its time-out for an answer from a broker that has already hung up.
            failure = aiomqtt.MqttError("closed at login")
            failure.__cause__ = ClosedAtLogin()
            self._connected.set_exception(failure)
        elif not self._connected.cancelled():
            super()._on_disconnect(*arguments, **settings)

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except (aiomqtt.MqttError, asyncio.CancelledError):
            # It would leave the socket open, and a login that is answered late would stay on the broker.
            self._client._sock_close()
            raise


@asynccontextmanager
async def session(
    broker: Broker, role: str, *, keepalive: int = 30, will: aiomqtt.Will | None = None
) -> AsyncIterator[aiomqtt.Client]:
    """Connect once. A failure, now or later, is raised as a PodcourierError that explains it."""
    client = _Client(
        broker.host,
        broker.port,
        identifier=client_id(role),
        username=broker.username,
        password=broker.password(),
        tls_context=broker.tls(),
        transport="websockets" if broker.websocket_path else "tcp",
        websocket_path=broker.websocket_path,
        protocol=aiomqtt.ProtocolVersion.V311,
        keepalive=keepalive,
        will=will,
        timeout=CONNECT_TIMEOUT_S,
        max_queued_incoming_messages=_MAX_QUEUED_MESSAGES,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    )
    try:
        async with client:
            yield client
    except aiomqtt.MqttError as error:
        raise explain(broker, error) from error
