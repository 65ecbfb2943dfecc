"""An HTTP server on loopback, for the demo's kubelets and its webhook."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

LOOPBACK = "127.0.0.1"
_STOP_CHECK_S = 0.1


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_: Any) -> None:
        """An agent that stops may hang up during a request, and the default would print a traceback."""


@contextmanager
def serving(answer: Callable[[str, bytes], bytes | None]) -> Iterator[str]:
    """Yields the URL. `answer` takes a request's path and body, and returns None for an unknown path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = answer(self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(HTTPStatus.NOT_FOUND if body is None else HTTPStatus.OK)
            self.end_headers()
            self.wfile.write(body or b"")

        def do_POST(self) -> None:
            self.do_GET()

        def log_message(self, format: str, *arguments: Any) -> None:
            """The default would write each request to the terminal."""

    with _Server((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[_STOP_CHECK_S], daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
