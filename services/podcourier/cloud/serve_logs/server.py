"""The HTTPS server. It has threads and store connections of its own, and few of each, so ingest never waits."""

import logging
import re
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

import orjson

from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.serve_logs.answers import LogOptions, answer
from podcourier.cloud.serve_logs.mirrors import find_container
from podcourier.cloud.serve_logs.settings import LogServerSettings
from podcourier.cloud.serve_logs.tls import ServerTls
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.errors import UsageError
from podcourier.http_socket import http_url, listen
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128  # Each takes a thread and a file descriptor. Further ones are closed at once.
_READERS = 2
_TIMEOUT_S = 5.0
_LOGS_PATH = re.compile("/containerLogs/([^/]{1,63})/([^/]{1,253})/([^/]{1,63})")


class _Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


def _refusal(status: HTTPStatus, message: str) -> _Response:
    """Of a request for a log. The API server shows the user the body of a 400 or a 500, and hides a 404's."""
    return _Response(status, message.encode())


def _only_logs() -> _Response:
    """A Status object, whose message kubectl prints for `exec` and its like."""
    message = (
        "This Node is an edge site that podcourier mirrors, and has no kubelet. Only `kubectl logs` works: "
        "exec, attach, cp, port-forward and metrics do not."
    )
    code = HTTPStatus.NOT_IMPLEMENTED
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message}
    return _Response(code, orjson.dumps(status), "application/json")


class _LogServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(
        self, listener: socket.socket, tls: ServerTls, database: Database, forwarding: ForwardSettings
    ) -> None:
        super().__init__(("", 0), _LogHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self._tls, self._database, self._forwarding = listener, tls, database, forwarding
        self._connections, self._readers = threading.Semaphore(MAX_CONNECTIONS), threading.Semaphore(_READERS)
        self._store_fault, self._logged_refusals = FaultLog(log), set[str]()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Runs on the connection's own thread, so a slow handshake delays no other."""
        try:
            request.settimeout(_TIMEOUT_S)
            with suppress(OSError), self._handshake(request, client_address[0]) as secured:
                _LogHandler(secured, client_address, self)
        finally:
            self._connections.release()

    def _handshake(self, request: socket.socket, client: str) -> ssl.SSLSocket:
        try:
            return self._tls.context().wrap_socket(request, server_side=True)
        except ssl.SSLError as error:
            if "CERTIFICATE" in (error.reason or "") and error.reason not in self._logged_refusals:
                self._logged_refusals.add(error.reason)
                log.warning(
                    "--serve-logs: TLS with %s failed: %s. An API server needs a --kubelet-client-certificate that "
                    "--serve-logs-client-ca-file trusts, and its --kubelet-certificate-authority, if it has one, "
                    "must trust --serve-logs-cert-file.",
                    client,
                    error.reason.lower().replace("_", " "),
                )
            raise

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("--serve-logs met a bug. Please report it.")

    def respond(self, method: str, target: str) -> _Response:
        path, _, query = target.partition("?")
        if method != "GET" or not (match := _LOGS_PATH.fullmatch(path)):
            return _only_logs()
        try:
            options = LogOptions.parse(query, datetime.now(UTC))
        except UsageError as error:
            return _refusal(HTTPStatus.BAD_REQUEST, str(error))
        if not self._readers.acquire(timeout=_TIMEOUT_S):
            return _refusal(
                HTTPStatus.INTERNAL_SERVER_ERROR, "podcourier's store is busy. Try again shortly."
            )
        try:
            response = self._read(match[1], match[2], match[3], options)
        except StoreError as error:
            self._store_fault.report(f"--serve-logs cannot read the store. {error}")
            message = "podcourier cannot read its store. The cloud's log says why."
            return _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, message)
        finally:
            self._readers.release()
        self._store_fault.clear("--serve-logs reads the store again.")
        return response

    def _read(self, namespace: str, mirror: str, container: str, options: LogOptions) -> _Response:
        with self._database.reading() as connection:
            if found := find_container(connection, self._forwarding, namespace, mirror, container):
                return _Response(HTTPStatus.OK, answer(connection, found, options))
        return _refusal(
            HTTPStatus.BAD_REQUEST,
            f"{namespace}/{mirror} is not the mirror of a pod that a site has. "
            "`podcourier logs NAME --node NODE` also finds removed pods.",
        )


class _LogHandler(BaseHTTPRequestHandler):
    """One request for each connection, so that no idle client keeps a thread."""

    server: _LogServer
    timeout = _TIMEOUT_S

    def do_GET(self) -> None:
        status, body, content_type = self.server.respond(self.command, self.path)
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)


@contextmanager
def serving_logs(
    settings: LogServerSettings, db: str | None, forwarding: ForwardSettings | None
) -> Iterator[None]:
    """Bind on entry, and serve on background threads."""
    tls = ServerTls(settings)
    if forwarding is None:
        log.warning("This process points no Node at --serve-logs: it has no --kubeconfig or --in-cluster.")
    with (
        listen(settings.host, settings.port, "--serve-logs", "https") as listener,
        closing(Database(db, read_only=True)) as database,
        _LogServer(listener, tls, database, forwarding or ForwardSettings(None)) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.2], name="serve-logs", daemon=True).start()
        log.info("answering `kubectl logs` at %s", http_url(settings.host, settings.port, "https"))
        try:
            yield
        finally:
            server.shutdown()
