"""An asyncio MQTT client, for the edge, `doctor` and `tap`."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing
from typing import Any, Self

import aiomqtt
from paho.mqtt.client import WebsocketConnectionError
from paho.mqtt.reasoncodes import ReasonCode

from podcourier.link.broker import Broker
from podcourier.link.failures import ClosedAtLogin, explain, explain_connecting
from podcourier.link.transport import open_transport
from podcourier.tasks import DaemonThreads

CONNECT_TIMEOUT_S = 20.0
_LONGEST_KEEPALIVE_S = 1160  # Azure Event Grid refuses a longer one.
_MAX_QUEUED_MESSAGES = 10_000
# paho would log every failed attempt. Callers log the message from `explain` once instead.
_SILENT = logging.Logger("mqtt", logging.CRITICAL)


def client_id(role: str, session: str | None = None) -> str:
    """By default random for each connection, or the broker would disconnect one of two machines that share a name."""
    return f"podcourier-{role}-{session or secrets.token_hex(6)}"


class AsyncClient(aiomqtt.Client):
    """Overrides private methods of aiomqtt, which has no public hooks for these fixes."""

    last_puback: ReasonCode | None = None  # MQTT 5 only: the broker's reason code for the latest publish.

    def __init__(
        self,
        broker: Broker,
        role: str,
        keepalive: int,
        will: aiomqtt.Will | None,
        protocol: aiomqtt.ProtocolVersion,
        session: str | None = None,
    ) -> None:
        self._broker = broker
        super().__init__(
            broker.host,
            broker.port,
            identifier=client_id(role, session),
            username=broker.username,
            password=broker.password(),
            tls_context=broker.tls(),
            transport="websockets" if broker.websocket_path else "tcp",
            websocket_path=broker.websocket_path,
            protocol=protocol,
            keepalive=min(keepalive, _LONGEST_KEEPALIVE_S),
            will=will,
            logger=_SILENT,
            timeout=CONNECT_TIMEOUT_S,
            max_queued_incoming_messages=_MAX_QUEUED_MESSAGES,
        )

    def _on_publish(
        self, client: Any, userdata: Any, mid: int, reason_code: ReasonCode, properties: Any
    ) -> None:
        self.last_puback = reason_code
        # paho does not count a publish as traffic, and would ping a busy link once in each keep-alive.
        client._last_msg_out = time.monotonic()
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

    async def _misc_loop(self) -> None:
        # Until the login is answered, paho would take a wait of one keep-alive for a dead link.
        await asyncio.wait([self._connected])
        await super()._misc_loop()

    def _client_connect(self) -> None:
        """aiomqtt calls this in a thread, which would outlive a cancellation and then use a closed loop."""

    async def __aenter__(self) -> Self:
        opening = DaemonThreads().submit(open_transport, self._client, self._broker)
        try:
            await asyncio.wrap_future(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(_close_unused)
            raise
        except (OSError, WebsocketConnectionError) as error:
            raise aiomqtt.MqttError(str(error)) from error
        super()._client_connect()  # It only queues the login, since the transport is open.
        return await super().__aenter__()

    def close(self) -> None:
        """aiomqtt leaves it open after a failed or cancelled login or exit, until the loop has closed."""
        self._client._sock_close()
        for outcome in (self._connected, self._disconnected):
            if outcome.done() and not outcome.cancelled():
                outcome.exception()  # asyncio logs a traceback for an error that nobody has asked for.


def _close_unused(opening: Future[Any]) -> None:
    if not opening.cancelled() and opening.exception() is None:
        opening.result().close()


@asynccontextmanager
async def connect_async(
    broker: Broker,
    role: str,
    *,
    keepalive: int = 30,
    will: aiomqtt.Will | None = None,
    protocol: aiomqtt.ProtocolVersion = aiomqtt.ProtocolVersion.V311,
    session: str | None = None,
) -> AsyncIterator[AsyncClient]:
    """Connect, with no retry. A failure while connecting or inside the block is raised as LinkDown."""
    client = AsyncClient(broker, role, keepalive, will, protocol, session)
    has_logged_in = False
    try:
        with closing(client):
            async with client:
                has_logged_in = True
                yield client
    except aiomqtt.MqttError as error:
        if has_logged_in:
            raise explain(broker, error) from error
        raise await asyncio.wrap_future(DaemonThreads().submit(explain_connecting, broker, error)) from error
