"""HTTP GET over TCP, TLS or a Unix socket, with a deadline for the whole call and a cap on its size."""

import contextlib
import http.client
import io
import os
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, cast
from urllib.parse import urlsplit

from podcourier import __version__
from podcourier.edge.sources.source import SOURCE_BYTES, TOO_LARGE, SourceError
from podcourier.errors import PodcourierError
from podcourier.link.credentials import tls_context
from podcourier_schemas.limits import KIB

_CHUNK = 256 * KIB
_ADVICE = {
    401: "Check the credentials",
    403: "Grant these credentials the right to read pods",
    404: "Check the path",
} | dict.fromkeys((301, 302, 303, 307, 308), "Redirects are not followed: give the final address")


class HttpLogin(Protocol):
    def headers(self) -> dict[str, str]: ...

    def ssl_context(self) -> ssl.SSLContext: ...


class HttpStatusError(SourceError):
    def __init__(self, status: int, advice: str | None = None) -> None:
        status_line = f"{status} {http.client.responses.get(status, '')}".strip()
        super().__init__(f"it answers {status_line}. {advice or _ADVICE.get(status, 'See its own log')}")
        self.status = status


def connection_error(error: OSError | http.client.HTTPException) -> SourceError:
    """Uses fixed messages, because the error's own text may quote the reply or vary between retries."""
    match error:
        case TimeoutError():
            cause = "it does not answer in time. Check that it is healthy, or raise --source-timeout"
        case FileNotFoundError():
            cause = "there is no such socket. Check the path, and that the runtime is started"
        case PermissionError() if os.geteuid() == 0:
            cause = (
                "permission denied, even to root. Another user's socket needs CAP_DAC_OVERRIDE, which "
                "`install.sh systemd` grants when local.env names that socket. Or SELinux or AppArmor denies it"
            )
        case PermissionError():
            cause = "permission denied. Run the agent as root, or in the socket's group"
        case ConnectionRefusedError():
            cause = "nothing listens there. Check the address, and that it is started"
        case socket.gaierror():
            cause = "its host name cannot be resolved. Check the name"
        case ssl.SSLCertVerificationError():
            cause = f"its certificate is not trusted: {error.verify_message.rstrip('.')}. Check the CA and the name"
        case ssl.SSLError():
            cause = "the TLS handshake failed. Check the port, https against http, and the client certificate"
        case ConnectionError() | http.client.IncompleteRead():
            cause = "it hung up before the end of its answer. See its own log"
        case OSError():
            cause = f"it cannot be reached: {error.strerror or error}. Check the address"
        case _:
            cause = "its answer is not HTTP. Check the port, and https against http"
    return SourceError(cause)


def unix_connection(path: str, timeout: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


class _DeadlineReader(io.RawIOBase):
    """Applies one deadline to all reads. A socket's time-out restarts with each byte, so it bounds nothing."""

    def __init__(self, connection: socket.socket, deadline: float | None) -> None:
        self._connection = connection
        self.deadline = deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = None if self.deadline is None else self.deadline - time.monotonic()
        if left is not None and left <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        return self._connection.recv_into(buffer)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)


@contextlib.contextmanager
def as_source_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise connection_error(error) from None
    except PodcourierError as error:  # A kubeconfig, a token or a certificate cannot be read.
        raise SourceError(str(error).rstrip(".")) from None


class HttpReply:
    """A response with status 200, whose body has not been read yet."""

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection = connection
        self._reader = _DeadlineReader(connection, deadline)
        self._response = http.client.HTTPResponse(cast(socket.socket, self._reader))
        self._response.begin()
        if self._response.status != 200:
            raise HttpStatusError(self._response.status)
        self.headers = self._response.headers

    def body(self) -> bytes:
        with as_source_errors(), contextlib.closing(self):
            if (self._response.length or 0) > SOURCE_BYTES:
                raise SourceError(TOO_LARGE)
            if self._response.length is not None:
                return self._response.read()
            body = io.BytesIO()
            while chunk := self._response.read(_CHUNK):
                if body.write(chunk) and body.tell() > SOURCE_BYTES:
                    raise SourceError(TOO_LARGE)
            return body.getvalue()

    def lines(self, timeout: float | None) -> Iterator[bytes]:
        """Yields the lines of a streamed body, which must end within `timeout` seconds unless that is None."""
        self._reader.deadline = None if timeout is None else time.monotonic() + timeout
        with as_source_errors(), contextlib.closing(self):
            while line := self._response.readline(SOURCE_BYTES):
                if len(line) == SOURCE_BYTES:
                    raise SourceError(TOO_LARGE)
                if line.strip():
                    yield line

    def read(self, size: int) -> bytes:
        """The next bytes of the body. They are fewer only at its end."""
        with as_source_errors():
            return self._response.read(size)

    def pieces(self, size: int) -> Iterator[bytes]:
        """Yields the lines of the body, a longer one in pieces of this size."""
        with as_source_errors(), contextlib.closing(self):
            while piece := self._response.readline(size):
                yield piece

    def drop_deadline(self) -> None:
        self._reader.deadline = None

    def close(self) -> None:
        """Also wakes a thread that waits in `lines`."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()


class HttpClient:
    """`address` is a URL's scheme and host, or a socket's path. Proxy variables are not used."""

    def __init__(self, address: str, timeout: float, login: HttpLogin | None = None) -> None:
        self._address, self._timeout, self._login = address, timeout, login
        self._url = urlsplit(address) if address.startswith(("http://", "https://")) else None

    def _connect(self, timeout: float) -> socket.socket:
        if self._url is None:
            return unix_connection(self._address, timeout)
        host, port = self._url.hostname or "", self._url.port
        if self._url.scheme == "http":
            return socket.create_connection((host, port or 80), timeout)
        context = self._login.ssl_context() if self._login else tls_context(None, None, None)
        connection = socket.create_connection((host, port or 443), timeout)
        return context.wrap_socket(connection, server_hostname=host)

    def open(self, path: str, timeout: float | None = None) -> HttpReply:
        timeout = timeout or self._timeout
        with as_source_errors(), contextlib.ExitStack() as on_failure:
            headers: Mapping[str, str] = {
                "Host": self._url.netloc.encode("idna").decode() if self._url else "localhost",
                "Accept": "application/json, */*",
                "User-Agent": f"podcourier/{__version__}",
                **(self._login.headers() if self._login else {}),
            }
            deadline = time.monotonic() + timeout
            client = http.client.HTTPConnection("localhost")
            client.sock = on_failure.enter_context(self._connect(timeout))
            client.request("GET", path, headers=headers)
            reply = HttpReply(client.sock, deadline)
            on_failure.pop_all()
            return reply

    def get(self, path: str) -> bytes:
        return self.open(path).body()
