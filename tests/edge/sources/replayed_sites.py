"""Servers that stand in for Docker and an API server with any number of pods, each a copy of one recording.

Each `change` is an event. The changes go in pairs, a pod at a time: it crashes, and then it runs again.
"""

import contextlib
import hashlib
import json
import queue
import struct
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from tests.edge.sources.samples import recording, web_server, write_kubeconfig

LAST_LINE = "the disk is gone"


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class _Site:
    def __init__(self, count):
        self.count, self.changes, self._events = count, 0, queue.Queue()

    @property
    def recorded(self):
        """How many records an edge should have made so far."""
        return self.count + self.changes

    def change(self):
        index, has_crashed = divmod(self.changes, 2)
        self.changes += 1
        self._events.put(self._event(index % self.count, crashes=not has_crashed))

    def _stream(self, request):
        request.send_response(200)
        request.end_headers()
        while event := self._events.get():
            request.wfile.write(json.dumps(event).encode() + b"\n")

    @contextlib.contextmanager
    def serving(self, socket_path=None):
        with web_server(self._answer, socket_path) as server:
            try:
                yield server
            finally:
                self._events.put(None)


class _Engine(_Site):
    def __init__(self, count):
        super().__init__(count)
        recorded = recording("docker/running")
        [self._row], [self._inspection] = recorded["list"], recorded["inspect"]
        self._ids = [hashlib.sha256(str(index).encode()).hexdigest() for index in range(count)]
        self._states = dict.fromkeys(self._ids, self._inspection["State"])

    def _event(self, index, crashes):
        key = self._ids[index]
        ended = {"Status": "exited", "Running": False, "ExitCode": 1, "FinishedAt": _now()}
        started = {"Status": "running", "Running": True, "ExitCode": 0, "StartedAt": _now()}
        self._states[key] = self._states[key] | (ended if crashes else started)
        actor = {"ID": key, "Attributes": {"exitCode": "1"} if crashes else {}}
        return {"Action": "die" if crashes else "start", "timeNano": time.time_ns(), "Actor": actor}

    def _listed(self, key):
        return self._row | {"Id": key, "Names": [f"/app-{key[:8]}"], "State": self._states[key]["Status"]}

    def _answer(self, request):
        url = urlsplit(request.path)
        match url.path.split("/")[1:]:
            case ["events"] if "until" not in url.query:
                self._stream(request)
            case ["containers", "json"]:
                request.reply(list(map(self._listed, self._ids)))
            case ["containers", key, "json"]:
                own = {"Id": key, "Name": f"/app-{key[:8]}", "State": self._states[key]}
                request.reply(self._inspection | own)
            case ["containers", _, "logs"]:
                request.reply(struct.pack(">B3xI", 1, len(LAST_LINE) + 1) + f"{LAST_LINE}\n".encode())
            case _:
                request.reply(b"")


class _Cluster(_Site):
    def __init__(self, count):
        super().__init__(count)
        running = recording("cri/running")["kubelet"]
        self._pods = {
            f"app-{n}": running | {"metadata": {"name": f"app-{n}", "namespace": "shop", "uid": f"uid-{n}"}}
            for n in range(count)
        }

    def _event(self, index, crashes):
        pod = self._pods[f"app-{index}"]
        [last] = pod["status"]["containerStatuses"]
        if crashes:
            ended = {"exitCode": 1, "finishedAt": _now(), "containerID": last["containerID"]}
            container = last | {"ready": False, "state": {"terminated": last["state"]["running"] | ended}}
        else:
            container = last | {
                "ready": True,
                "state": {"running": {"startedAt": _now()}},
                "lastState": last["state"],
            }
            container |= {
                "restartCount": last["restartCount"] + 1,
                "containerID": f"containerd://{self.changes}",
            }
        pod["status"] = pod["status"] | {"containerStatuses": [container]}
        return {"type": "MODIFIED", "object": dict(pod)}

    def _answer(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        if "watch" in query:
            self._stream(request)
        elif url.path.endswith("/log"):
            request.reply(f"2000-01-01T00:00:00Z {LAST_LINE}\n".encode())
        elif "fieldSelector" in query:
            request.reply({"items": [self._pods[query["fieldSelector"].partition("=")[2]]]})
        else:
            start = int(query.get("continue", 0))
            end = start + int(query["limit"])
            metadata = {"continue": str(end)} if end < self.count else {}
            request.reply(
                {"kind": "PodList", "metadata": metadata, "items": [*self._pods.values()][start:end]}
            )


@contextlib.contextmanager
def replayed_docker(folder, count):
    site = _Engine(count)
    with site.serving(folder / "docker.sock"):
        site.source = f"docker:{folder}/docker.sock"
        yield site


@contextlib.contextmanager
def replayed_cluster(folder, count):
    site = _Cluster(count)
    with site.serving() as server:
        site.source = f"kubernetes:{write_kubeconfig(folder, server.url)}"
        yield site
