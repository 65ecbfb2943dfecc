"""Containers that crash while the link is down, followed to SQL, `podcourier logs` and `kubectl logs`."""

import json
from contextlib import closing
from pathlib import Path
from sqlite3 import connect

from podcourier_schemas import decode
from tests.edge.sources.samples import CANARY
from tests.support.network.ports import free_port
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.scripted import ask

CAPTURE = ["--crash-logs", "--redact", r"card=\d+", "--source-timeout=60s"]
LAST_WORDS = "echo login $DB_PASSWORD card=1234; echo database disk image is malformed; exit 3"
LOG = "login [redacted] [redacted]\ndatabase disk image is malformed"


class Outage:
    """Two agents read one machine: `shop` with --crash-logs through a link that is cut, and `plain` without."""

    def __init__(self, start, broker, relay, wire, control_plane, folder):
        self._start, self._broker, self._relay, self._wire = start, broker, relay, wire
        self._plane, self._folder, self._db = control_plane, folder, str(folder / "store.db")
        mirrors = ["--kubeconfig", control_plane.kubeconfig, "--create-nodes"]
        serving = ["--serve-logs", f"127.0.0.1:{free_port()}"]
        self._cloud = start("cloud", "--broker", broker.url, "--db", self._db, *mirrors, *serving)

    def _start_edge(self, node, broker_url, *flags):
        state = ["--node", node, "--state-dir", self._folder / node, "--broker", broker_url]
        return self._start("edge", *state, *self._sources, "--interval=200ms", "--log-level=debug", *flags)

    def _start_shop(self):
        self._shop = self._start_edge("shop", self._relay.url, *CAPTURE)

    def _status(self, node="shop"):
        done = podcourier("status", "--state-dir", self._folder / node, "-o", "json", check=False)
        return json.loads(done.stdout or '{"logs": []}')

    def _crashes(self, node):
        return ask(self._db, f"SELECT pod, log FROM crashes WHERE node = '{node}' ORDER BY pod")

    def begin(self, sources, running):
        """Cut the link once both agents have reported these pods."""
        self._sources = [f"--source={source}" for source in sources]
        self._cloud.wait_for_log("listening")
        self._start_shop()
        self._start_edge("plain", self._broker.url)
        query = "SELECT name FROM pods WHERE status = 'Running'"
        wait_until(lambda: all(ask(self._db, query).count((name,)) == 2 for name in running), 120)
        self._relay.cut()

    def wait_for_logs(self, count, node="shop"):
        wait_for_value(lambda: [each["log"] for each in self._status(node)["logs"]], [LOG] * count, 120)

    def end(self, removed, kept):
        """Kill the agent, start it again, restore the link, and check what everyone is shown."""
        wait_until(lambda: not {pod["name"] for pod in self._status()["pods"]} & set(removed), 120)
        self._shop.kill()
        assert CANARY not in self._on_disk("shop")
        self._relay.restore()
        self._start_shop()
        wait_for_value(lambda: self._crashes("shop"), [(name, LOG) for name in sorted([*removed, kept])], 120)
        assert podcourier("logs", removed[0], "--node", "shop", "--db", self._db).stdout == f"{LOG}\n"
        wait_for_value(lambda: self._kubectl_logs(kept), f"{LOG}\n", 120)

        wait_until(lambda: kept in dict(self._crashes("plain")))
        assert "malformed" not in self._on_disk("plain") + self._on_wire("plain")
        assert "malformed" in self._on_wire("shop")
        with closing(connect(self._db)) as store:
            stored = "\n".join(store.iterdump())
        logged = "".join(path.read_text() for path in self._folder.glob("*.log"))
        assert CANARY not in self._on_disk("shop") + self._on_wire("shop") + stored + logged

    def _kubectl_logs(self, name):
        mirrors = self._plane.call("GET", "/api/v1/pods?fieldSelector=spec.nodeName=shop")["items"]
        for metadata in (each["metadata"] for each in mirrors if each["metadata"]["name"].startswith(name)):
            return self._plane.kubectl("-n", metadata["namespace"], "logs", metadata["name"], check=False)
        return None

    def _on_disk(self, node):
        content = b"".join(map(Path.read_bytes, (self._folder / node).iterdir())).decode(errors="replace")
        assert "phase" in content, "there is nothing to search"
        return content

    def _on_wire(self, node):
        self._wire.catch_up()
        return str([decode(each.payload) for each in self._wire.messages if each.topic.endswith(f"/{node}")])
