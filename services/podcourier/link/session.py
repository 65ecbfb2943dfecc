"""One asyncio connection to the broker."""

import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiomqtt

from podcourier.link.broker import Broker
from podcourier.link.failures import explain

CONNECT_TIMEOUT_S = 20.0
_MAX_QUEUED_MESSAGES = 10_000


def client_id(role: str) -> str:
    """New for each connection: two machines with one name must not throw each other off the broker."""
    return f"podcourier-{role}-{secrets.token_hex(6)}"


@asynccontextmanager
async def session(
    broker: Broker, role: str, *, keepalive: int = 30, will: aiomqtt.Will | None = None
) -> AsyncIterator[aiomqtt.Client]:
    """Connect once. A failure, now or later, is raised as a PodcourierError that explains it."""
    client = aiomqtt.Client(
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
