"""Unary gRPC calls over a Unix socket. grpcio would add a quarter to the edge's memory."""

import time
from collections.abc import Iterator

from h2 import events
from h2.connection import H2Connection
from h2.exceptions import H2Error

from podcourier.edge.sources.http_client import explained, unix_connection
from podcourier.edge.sources.source import SOURCE_BYTES, TOO_LARGE, SourceError
from podcourier_schemas.limits import KIB

NOT_FOUND, UNIMPLEMENTED = 5, 12
NOT_GRPC = "it does not answer as a CRI runtime. Check the socket, and the runtime's log"

_HEADERS = (
    (":method", "POST"),
    (":scheme", "http"),
    (":authority", "localhost"),
    ("content-type", "application/grpc"),
    ("te", "trailers"),
)
_CHUNK = 64 * KIB


class CallFailed(SourceError):
    """The server answered, with an error."""

    def __init__(self, code: int) -> None:
        super().__init__(f"it answers with the gRPC status {code}. See its own log")
        self.code = code


class _Connection(H2Connection):
    MAX_CLOSED_STREAMS = 16  # By default it remembers 65,536 calls.


def _prefix(message: bytes) -> bytes:
    """A flag that says "not compressed", and the length."""
    return b"\0" + len(message).to_bytes(4)


class Channel:
    """One call at a time. After any SourceError but CallFailed, it is of no more use."""

    def __init__(self, socket_path: str, timeout: float) -> None:
        try:
            self._socket = unix_connection(socket_path, timeout)
        except OSError as error:
            raise explained(error) from None
        self._timeout = timeout
        self._http = _Connection()
        self._http.initiate_connection()

    def call(self, method: str, request: bytes) -> bytes:
        try:
            status, body = self._exchange(method, request)
        except OSError as error:
            raise explained(error) from None
        except H2Error:
            raise SourceError(NOT_GRPC) from None
        if status != b"0" and status.isdigit() and len(status) <= 2:
            raise CallFailed(int(status))
        message = bytes(memoryview(body)[5:])
        if status != b"0" or body[:5] != _prefix(message):
            raise SourceError(NOT_GRPC)
        return message

    def _exchange(self, method: str, request: bytes) -> tuple[bytes, bytearray]:
        stream = self._http.get_next_available_stream_id()
        self._http.send_headers(stream, [(":path", method), *_HEADERS])
        self._http.send_data(stream, _prefix(request) + request, end_stream=True)
        status, body = b"", bytearray()
        for event in self._events_until_the_end(stream):
            if isinstance(event, events.DataReceived):
                body += event.data
                if len(body) > SOURCE_BYTES:
                    raise SourceError(TOO_LARGE)
                self._http.acknowledge_received_data(event.flow_controlled_length, stream)
            elif isinstance(event, events.ResponseReceived | events.TrailersReceived):
                status = dict(event.headers).get(b"grpc-status", status)
        return status, body

    def _events_until_the_end(self, stream: int) -> Iterator[events.Event]:
        deadline = time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            self._socket.settimeout(left)
            self._socket.sendall(self._http.data_to_send())
            if not (data := self._socket.recv(_CHUNK)):
                raise ConnectionResetError
            for event in self._http.receive_data(data):
                if isinstance(event, events.StreamEnded | events.StreamReset) and event.stream_id == stream:
                    return
                yield event
        raise TimeoutError

    def close(self) -> None:
        self._socket.close()
