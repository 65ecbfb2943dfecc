"""Receivers of notifications on loopback: an HTTP endpoint, an SMTP server and a real Alertmanager."""

import email
import email.policy
import json
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from email.message import Message as Headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import yaml
from aiosmtpd.controller import Controller

from tests.support.network.ports import free_port, is_listening
from tests.support.programs import Process, find_program, wait_until


class Request(NamedTuple):
    method: str
    path: str
    headers: Headers
    body: bytes
    status: int  # What it was answered.
    at: float  # Of time.monotonic().

    @property
    def json(self):
        return json.loads(self.body)


class Answer(NamedTuple):
    status: int = 200
    headers: dict | None = None
    body: bytes = b"ok"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook = self.server.hook
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = hook.next_answers.popleft() if hook.next_answers else hook.answer
        hook.requests.append(
            Request(self.command, self.path, self.headers, body, answer.status, time.monotonic())
        )
        hook.answering.wait()
        with suppress(OSError):  # The sender may have given up.
            self.send_response(answer.status)
            for name, value in ({"Content-Length": len(answer.body)} | (answer.headers or {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(answer.body)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


class Hook:
    """Records each request. It gives `next_answers` in turn and then `answer`, and hangs while `answering` is clear.

    After `stop()` it refuses connections, until `start()`.
    """

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook"
        self.requests = []
        self.answer = Answer()
        self.next_answers = deque()
        self.answering = threading.Event()
        self.start()

    def start(self):
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.hook = self
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def messages(self):
        """The `data` of each webhook that was accepted, once for each id: its `title` and `incidents`."""
        taken = {each.headers["webhook-id"]: each for each in list(self.requests) if each.status < 300}
        return [each.json["data"] for each in taken.values()]

    @property
    def incidents(self):
        return [incident for message in self.messages for incident in message["incidents"]]


class Mailbox:
    """An SMTP server. `url` is Apprise's for it, and `refusal` is its answer to a mail, such as "550 No"."""

    def __init__(self):
        self.port = free_port()
        self.url = f"mailto://127.0.0.1:{self.port}?from=podcourier@example.com&to=ops@example.com"
        self.mails = []
        self.refusal = None
        self._controller = Controller(self, "127.0.0.1", self.port, server_hostname="mail", ready_timeout=60)

    async def handle_DATA(self, server, session, envelope):
        if not self.refusal:
            self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return self.refusal or "250 OK"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()


class Alertmanager:
    """`url` is for --notify. By default it routes every alert to nobody."""

    def __init__(self, folder, config=None):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"alertmanager+http://{self.address}"
        path = Path(folder) / "alertmanager.yml"
        path.write_text(
            yaml.safe_dump(config or {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]})
        )
        flags = [f"--config.file={path}", f"--storage.path={folder}", f"--web.listen-address={self.address}"]
        self.process = Process(
            [find_program("prometheus-alertmanager"), *flags, "--cluster.listen-address="], f"{path}.log"
        )
        wait_until(lambda: is_listening(self.port) or not self.process.running)
        assert self.process.running, self.process.log

    def alerts(self, *flags):
        """What `amtool alert query` lists: the active alerts, or with "--inhibited" those."""
        command = [find_program("amtool"), f"--alertmanager.url=http://{self.address}", "--output=json"]
        done = subprocess.run([*command, "alert", "query", *flags], capture_output=True, check=True)
        return json.loads(done.stdout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
