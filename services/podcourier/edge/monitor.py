"""`edge --http`: metrics and health checks. It serves counts and states, never a pod's name or an error's text."""

import json
import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, get_args

from podcourier.edge.health import EdgeHealth, LinkState
from podcourier.http_socket import http_url, listen
from podcourier.text.metrics import CONTENT_TYPE, exposition, labelled, metric, process_metrics

log = logging.getLogger(__name__)


def _metrics(edge: EdgeHealth) -> bytes:
    links: dict[tuple[str, ...], float] = {(state,): edge.link == state for state in get_args(LinkState)}
    unlabelled = [
        ("source_failing", "1 while a source cannot be read.", edge.source_error is not None),
        ("disk_failing", "1 while the state cannot be written.", edge.disk_error is not None),
        ("stuck", "1 while heartbeats reach the cloud and changes do not.", edge.stuck_error is not None),
        (
            "renewal_failing",
            "1 while its certificate is due and cannot be renewed.",
            edge.renewal_error is not None,
        ),
        ("pods", "Pods at the site.", edge.pods),
        ("backlog_records", "Changes that the cloud has not acknowledged.", edge.backlog),
        ("backlog_bytes", "Their size.", edge.backlog_bytes),
        ("backlog_oldest_timestamp_seconds", "When the oldest of them was seen.", edge.oldest_at),
        ("dropped_total", "Changes dropped, for example at the outbox's limit.", edge.dropped),
        ("last_ack_timestamp_seconds", "When the cloud last answered.", edge.last_ack_at),
    ]
    return exposition(
        [
            labelled("edge_info", "The node's name.", "node", {(edge.node or "",): 1}),
            labelled("edge_link", "1 for the state that the link to the cloud is in.", "state", links),
            *(metric(f"edge_{name}", meaning, value) for name, meaning, value in unlabelled),
            *process_metrics(),
        ]
    )


def _json(code: HTTPStatus, **body: str) -> tuple[HTTPStatus, str, bytes]:
    return code, "application/json", json.dumps(body).encode()


def _response(path: str, get_health: Callable[[], EdgeHealth]) -> tuple[HTTPStatus, str, bytes]:
    if path == "/healthz":
        # A liveness probe must not restart an agent that records while it waits to be admitted.
        return _json(HTTPStatus.OK, status="joining" if get_health().link == "joining" else "ok")
    if path == "/metrics":
        return HTTPStatus.OK, CONTENT_TYPE, _metrics(get_health())
    if path != "/readyz":
        return _json(HTTPStatus.NOT_FOUND, error="The edge serves /metrics, /healthz and /readyz.")
    # The link does not count for readiness: an offline edge still records changes. But it must have joined.
    edge = get_health()
    source, disk = ("ok" if error is None else "failing" for error in (edge.source_error, edge.disk_error))
    if source == disk == "ok" and edge.link != "joining":
        return _json(HTTPStatus.OK, status="ok", source=source, disk=disk, link=edge.link)
    return _json(HTTPStatus.SERVICE_UNAVAILABLE, status="failing", source=source, disk=disk, link=edge.link)


class _MonitorServer(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, get_health: Callable[[], EdgeHealth]) -> None:
        super().__init__(("", 0), _MonitorHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.get_health = listener, get_health

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # OSError is a client that disconnected.
            log.exception("Could not answer an HTTP request")


class _MonitorHandler(BaseHTTPRequestHandler):
    server: _MonitorServer
    timeout = 10

    def do_GET(self) -> None:
        status, content_type, body = _response(self.path.partition("?")[0], self.server.get_health)
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)


@contextmanager
def serving(address: tuple[str, int], get_health: Callable[[], EdgeHealth]) -> Iterator[None]:
    """Serve on background threads, which call `get_health` for each request."""
    with _MonitorServer(listen(*address), get_health) as server:
        threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
        log.info("metrics at %s/metrics", http_url(address[0], server.socket.getsockname()[1]))
        try:
            yield
        finally:
            server.shutdown()
