"""An MQTT client that the caller's thread polls, for the cloud. It takes a third of asyncio's CPU per message."""

import select
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, WebsocketConnectionError, error_string
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion

from podcourier.link.async_client import CONNECT_TIMEOUT_S, client_id
from podcourier.link.broker import Broker
from podcourier.link.failures import ClosedAtLogin, LinkDown, explain, explain_connecting
from podcourier.link.splitter import OnPublish, Splitter, SplittingClient
from podcourier.link.transport import open_transport

OnMessage = Callable[[MQTTMessage], None]

_KEEPALIVE_S = 15
_MAX_READ_S = 0.25
_RESEND_BARRIER_S = 1.0
_FILTERS_PER_REQUEST = 8  # AWS IoT Core disconnects a client that sends more.


def _in_requests(filters: Sequence[str]) -> list[list[str]]:
    return [
        list(filters[at : at + _FILTERS_PER_REQUEST]) for at in range(0, len(filters), _FILTERS_PER_REQUEST)
    ]


class SyncClient:
    """Uses QoS 0 throughout, since delivery relies on the cloud's own acks. A lost connection raises LinkDown."""

    def __init__(self, broker: Broker, role: str, on_message: OnMessage, session: str | None = None) -> None:
        self._broker = broker
        self._on_message = on_message
        self._packets_read = 0
        self._connack: Any = None
        self._pending: list[int] = []  # Packet ids of the (un)subscribe requests that await an answer.
        self._requested_at = 0.0
        self.dropped_answers = 0  # A broker that dropped an answer has dropped messages too.
        self._denied = False
        self._client = client = SplittingClient(
            CallbackAPIVersion.VERSION2,
            client_id(role, session),
            protocol=MQTTProtocolVersion.MQTTv311,
            transport="websockets" if broker.websocket_path else "tcp",
            reconnect_on_failure=False,
        )
        if broker.websocket_path:
            client.ws_set_options(broker.websocket_path)
        if context := broker.tls():
            client.tls_set_context(context)
        if broker.username:
            client.username_pw_set(broker.username, broker.password())
        client.on_connect = lambda _, __, ___, reason, ____: setattr(self, "_connack", reason)
        client.on_message = self._dispatch
        client.on_subscribe = client.on_unsubscribe = self._on_answer
        client.on_socket_register_write = lambda *_: None  # Makes paho queue writes until `poll`.

    def bypass_paho(self, on_publish: OnPublish) -> None:
        """Pass messages to `on_publish`, at a small part of the cost. Call this before subscribing."""
        self._client.splitter = Splitter(on_publish)

    def _dispatch(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._packets_read += 1
        self._on_message(message)

    def _on_answer(self, _: Client, __: Any, request: int, reasons: Sequence[Any], ___: Any) -> None:
        self._packets_read += 1
        if request in self._pending:  # Answers come in order, so any earlier ones were dropped.
            skipped = self._pending.index(request)
            self.dropped_answers += skipped
            del self._pending[: skipped + 1]
        self._denied |= any(reason.is_failure for reason in reasons)

    def connect(self) -> None:
        try:
            open_transport(self._client, self._broker)
            self._client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S)
        except (OSError, WebsocketConnectionError) as error:
            raise explain_connecting(self._broker, error) from error
        try:
            self._poll_until(lambda: self._connack is not None)
        except LinkDown:
            if self._connack is None and self._client.socket() is not None:
                raise
        if self._connack is None or self._connack.is_failure:
            refusal = ClosedAtLogin() if self._connack is None else ConnectionRefusedError(str(self._connack))
            raise explain_connecting(self._broker, refusal)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_write()
        if transport := self._client.socket():
            transport.close()

    def _check(self, code: MQTTErrorCode) -> None:
        if code != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise explain(self._broker, ConnectionResetError(error_string(code).rstrip(".")))

    def _track_requests(self, sent: Sequence[tuple[MQTTErrorCode, int | None]]) -> int:
        """Return the last one's id. Its answer comes after the others'."""
        for code, request in sent:
            self._check(code)
            self._pending.append(request or 0)
        self._requested_at = time.monotonic()
        return self._pending[-1]

    def subscribe(self, filters: Sequence[str]) -> bool:
        """Wait for the broker's answer, and return whether it granted them all."""
        self._denied = False
        requests = [self._client.subscribe([(each, 0) for each in some]) for some in _in_requests(filters)]
        self.wait_for(self._track_requests(requests))
        return not self._denied

    def unsubscribe(self, filters: Sequence[str]) -> int:
        """Return the request's id, for `is_answered` and `wait_for`."""
        return self._track_requests([self._client.unsubscribe(some) for some in _in_requests(filters)])

    def send_barrier(self) -> int:
        """Send a no-op request. The broker answers it only after every message that it had queued for us."""
        return self.unsubscribe([f"{self._broker.topics.root}/fence"])

    def is_answered(self, request: int) -> bool:
        return request not in self._pending

    def wait_for(self, request: int) -> None:
        self._poll_until(lambda: self.is_answered(request))

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        self._check(self._client.publish(topic, payload, retain=retain).rc)

    def flush(self) -> None:
        """Wait until every published message is written to the socket."""
        self._check(self._client.loop_write())
        self._poll_until(lambda: not self._client.want_write())

    def _poll_until(self, condition: Callable[[], bool]) -> None:
        deadline, packets = time.monotonic() + CONNECT_TIMEOUT_S, self._packets_read
        while not condition():
            self.poll(0.5)
            if packets != self._packets_read:
                deadline, packets = time.monotonic() + CONNECT_TIMEOUT_S, self._packets_read
            elif time.monotonic() > deadline and not condition():
                raise explain(self._broker, TimeoutError("timed out"))

    def _ready(self, seconds: float, events: int) -> bool:
        transport: Any = self._client.socket()
        if transport is None:
            self._check(MQTTErrorCode.MQTT_ERR_CONN_LOST)
        if events & select.POLLIN and hasattr(transport, "pending") and transport.pending():
            return True  # The TLS layer has buffered bytes, which poll cannot see.
        poller = select.poll()  # paho's own loop uses select, which fails on descriptors above 1023.
        poller.register(transport.fileno(), events)
        return bool(poller.poll(seconds * 1000))

    def poll(self, seconds: float, has_room: Callable[[], bool] = lambda: True) -> None:
        """Write queued packets, wait up to `seconds` for input, and pass each message to `on_message`."""
        client = self._client
        if client.want_write():
            self._check(client.loop_write())
            seconds = seconds if client.want_write() else 0
        if self._ready(seconds, select.POLLIN | (select.POLLOUT if client.want_write() else 0)):
            deadline = time.monotonic() + _MAX_READ_S
            while has_room() and time.monotonic() < deadline:
                packets = self._packets_read
                self._check(client.loop_read())
                if packets == self._packets_read and not self._ready(0, select.POLLIN):
                    break
        if self._pending and time.monotonic() - self._requested_at > _RESEND_BARRIER_S:
            self.send_barrier()  # Mosquitto drops even its answers while its queue for us is full.
        self._check(client.loop_misc())


@contextmanager
def connect_sync(
    broker: Broker, role: str, on_message: OnMessage, session: str | None = None
) -> Iterator[SyncClient]:
    """The broker ends any earlier connection that has the same `role` and `session`."""
    link = SyncClient(broker, role, on_message, session)
    try:
        link.connect()
        yield link
    finally:
        with suppress(OSError):
            link.close()
