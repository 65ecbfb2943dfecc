"""A webhook on loopback, to which the demo's cloud sends its notifications."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.request import getproxies_environment

from podcourier.cloud.notify.message import Message
from podcourier.cloud.notify.text import Text, drafts

_LOOPBACK = "127.0.0.1"
_STOP_CHECK_S = 0.1


class _Handler(BaseHTTPRequestHandler):
    server: "DemoReceiver"

    def do_POST(self) -> None:
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()

    def log_message(self, format: str, *arguments: Any) -> None:
        """The default would write each request to the terminal."""


class DemoReceiver(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__((_LOOPBACK, 0), _Handler)
        self.url = f"http://{_LOOPBACK}:{self.server_port}/"
        self.bodies: list[dict[str, Any]] = []

    def about_outage(self, node: str, *, ended: bool) -> Text | None:
        """The message that told of the outage's start or end, in the words that a chat or a mail would get."""
        for body in self.bodies:
            message = Message(
                "", body["timestamp"], body["data"]["incidents"], "return" if ended else "changes"
            )
            told = ((each["kind"], each["node"], bool(each["ended_at"])) for each in message.incidents)
            if ("node-offline", node, ended) in told:
                return next(drafts(message, datetime.now(UTC)))
        return None


@contextmanager
def running_receiver() -> Iterator[DemoReceiver]:
    # The notifier follows the proxy variables, and a proxy cannot reach this machine's loopback.
    if (exempt := getproxies_environment().get("no")) != "*":
        os.environ["no_proxy"] = ",".join(filter(None, [exempt, _LOOPBACK]))
    with DemoReceiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[_STOP_CHECK_S], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
