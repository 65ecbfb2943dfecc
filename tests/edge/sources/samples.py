"""Sample pods, a test web server, and helpers that read sources."""

import contextlib
import http.server
import json
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

from podcourier.edge.collector import Collector, SiteSnapshot
from podcourier.edge.sources.settings import SourceSettings
from podcourier_schemas.columns import kubectl_columns
from tests.support.programs import ROOT, wait_until

RECORDINGS = ROOT / "tests" / "recordings"
CANARY = "canary-4471"  # A secret in the samples, which must never show in a report, an error or a log.


def recording(path):
    return json.loads((RECORDINGS / f"{path}.json").read_text())


def pod(name="web", phase="Running", **status):
    container = {"name": "app", "image": "nginx", "env": [{"name": "DB_PASSWORD", "value": CANARY}]}
    running = {"running": {"startedAt": "2026-03-01T10:00:00Z"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "uid": f"uid-{name}", "labels": {"app": name}},
        "spec": {"containers": [container]},
        "status": {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": "app", "ready": True, "restartCount": 2, "state": running}],
            **status,
        },
    }


def pod_list(*pods):
    return {"apiVersion": "v1", "items": list(pods), "kind": "List"}


def write_kubeconfig(folder, server_url):
    config = {
        "clusters": [{"name": "site", "cluster": {"server": server_url}}],
        "contexts": [{"name": "site", "context": {"cluster": "site"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


def read(*specs, known=None, **settings):
    return Collector(SourceSettings(specs, **settings), known or {}).read_once()


def capture_once(*specs, known=None, logged=(), **settings):
    """What `edge --once --crash-logs` captures."""
    collector = Collector(SourceSettings(specs, crash_logs=True, **settings), known or {}, logged)
    collector.read_once()
    return collector.take_captured(wait=60)


def columns(record):
    """READY, STATUS and RESTARTS."""
    found = kubectl_columns(record["Status"], record.get("Pod"))
    return found.ready_of_total, found.status, found.restarts


def words(snapshot):
    """Each pod's STATUS column, by name."""
    return {record["Name"]: columns(record)[1] for record in snapshot.records.values()}


class Snapshots(list):
    """The whole site after each of a collector's updates."""

    def __init__(self, known):
        self.captured, self._known = [], known

    def add(self, update):
        records = {**(self[-1].records if self else self._known), **update.changed}
        self.append(
            SiteSnapshot(**vars(update), records={uid: each for uid, each in records.items() if each})
        )

    def until(self, condition):
        """The newest, once it meets the condition."""
        [newest] = wait_until(
            lambda: list(filter(condition, self[-1:])), what="a snapshot that meets the condition"
        )
        return newest


@contextlib.contextmanager
def watching(*specs, known=None, interval=0.02, **settings):
    """Merge on a background thread, as the agent does on its loop."""
    collector = Collector(SourceSettings(specs, interval=interval, **settings), known or {})
    snapshots, has_readings, stop = Snapshots(known or {}), threading.Event(), threading.Event()

    def keep_merging():
        while not stop.is_set():
            has_readings.wait(0.1)
            has_readings.clear()
            for update in collector.merge_queued():
                snapshots.add(update)
            snapshots.captured += collector.take_captured()

    with collector.watching(has_readings.set), ThreadPoolExecutor() as pool:
        merging = pool.submit(keep_merging)
        try:
            yield snapshots
        finally:
            stop.set()
            merging.result()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        with contextlib.suppress(OSError):
            self.server.answer(self)

    def reply(self, body, status=200, length=None):
        """In one write, so that the client needs the same number of reads each time."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.wfile.write(
            f"HTTP/1.0 {status} \r\nContent-Length: {length or len(body)}\r\n\r\n".encode() + body
        )

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server(answer, socket_path=None, tls=None):
    """`answer(request)` writes each reply, and may be replaced."""
    if socket_path:
        server = socketserver.ThreadingUnixStreamServer(str(socket_path), _Handler)
        server.daemon_threads = True
    else:
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.url = f"http://127.0.0.1:{server.server_port}"
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with server:
        server.answer, server.requests = answer, []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
