"""Calls a CRI runtime over gRPC, and names the cause of a failure."""

import os
from typing import Any
from urllib.parse import quote

import grpc  # type: ignore[import-untyped]
from cri_api.v1 import api_pb2 as api
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from podcourier.edge.sources.calls.http_client import connection_error, unix_connection
from podcourier.edge.sources.source import SOURCE_BYTES, TOO_LARGE, SourceError

_VERSIONS = ("v1", "v1alpha2")  # Their messages are the same. containerd before 1.6 has only v1alpha2.
_NO_CRI = "it does not serve the CRI. If this is Docker's containerd, use --source docker"
_NOT_GRPC = "it does not answer as a CRI runtime. Check the socket, and the runtime's log"
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", SOURCE_BYTES),
    ("grpc.default_authority", "localhost"),  # Some servers refuse a socket's path as the :authority.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A new channel must not inherit an old one's reconnect backoff.
)


class ErrorStatus(SourceError):
    def __init__(self, code: grpc.StatusCode) -> None:
        super().__init__(f"it answers with the gRPC status {code.name}. See its own log")
        self.code = code


class CriClient:
    """Is closed after a failed read and opens a new channel, because grpc's reconnect backoff grows to two minutes."""

    def __init__(self, socket_path: str, timeout: float) -> None:
        self._socket_path, self._timeout = socket_path, timeout
        self._channel: grpc.Channel | None = None
        self._version = _VERSIONS[0]

    def call(self, method: str, timeout: float | None = None, **fields: object) -> Any:
        request = getattr(api, f"{method}Request")(**fields).SerializeToString()
        if (channel := self._channel) is None:
            target = f"unix:{quote(os.fsencode(os.path.abspath(self._socket_path)))}"
            channel = self._channel = grpc.insecure_channel(target, _CHANNEL_OPTIONS)
        # The generated stub is of no use here: it knows one API version, and logs a reply it cannot parse.
        send = channel.unary_unary(f"/runtime.{self._version}.RuntimeService/{method}")
        try:
            return getattr(api, f"{method}Response").FromString(
                send(request, timeout=timeout or self._timeout)
            )
        except DecodeError:
            raise SourceError(_NOT_GRPC) from None
        except grpc.RpcError as error:
            raise self._source_error(error.code(), error.details() or "") from None

    def _source_error(self, code: grpc.StatusCode, details: str) -> SourceError:
        """`details` is never shown, because it can quote a container's command."""
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return connection_error(TimeoutError())
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and str(SOURCE_BYTES) in details:
            return SourceError(TOO_LARGE)
        try:  # grpc gives no errno, so connect once ourselves to learn whether the socket is at fault.
            unix_connection(self._socket_path, self._timeout).close()
        except OSError as error:
            return connection_error(error)
        return SourceError(_NOT_GRPC) if code is grpc.StatusCode.UNAVAILABLE else ErrorStatus(code)

    def runtime_name(self) -> str:
        """Asks for the name, and so finds out which API version the runtime serves."""
        for version in _VERSIONS:
            self._version = version
            try:
                return str(self.call("Version").runtime_name)
            except ErrorStatus as failure:
                if failure.code is not grpc.StatusCode.UNIMPLEMENTED:
                    raise
        raise SourceError(_NO_CRI)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None
