"""A real edge, broker and cloud behind a source, seen through SQL."""

import json

from podcourier_schemas import decode
from tests.edge.sources.samples import CANARY
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.scripted import ask


class Pipeline:
    def __init__(self, start, broker, wire, folder):
        self._start, self._wire = start, wire
        self._db, self._state_dir = str(folder / "store.db"), folder / "state"
        self._flags = ["--node", "edge-1", "--broker", broker.url, "--state-dir", self._state_dir]
        self._logs = folder
        start("cloud", "--broker", broker.url, "--db", self._db, "--no-feed").wait_for_log("listening")

    def start_edge(self, *sources, interval="200ms", timeout="10s"):
        self._flags += [flag for source in sources for flag in ("--source", source)]
        self._flags += ["--source-timeout", timeout, "--log-level", "debug"]
        self.edge = self._start("edge", *self._flags, "--interval", interval)

    def ask(self, query):
        return ask(self._db, query)

    def shows(self, columns, *rows):
        """Wait until these are all the rows of `pods`."""
        wait_for_value(lambda: self.ask(f"SELECT {columns} FROM pods ORDER BY name"), list(rows), timeout=120)

    def wait_for_rows(self, query):
        return wait_until(lambda: self.ask(query), timeout=120, what=query)

    def status_history(self, name):
        """The pod's STATUS values in order, without consecutive repeats."""
        rows = self.ask(f"SELECT removed, status FROM history WHERE name = '{name}' ORDER BY id")
        statuses = ["removed" if removed else status for removed, status in rows]
        return [
            status for status, before in zip(statuses, [None, *statuses], strict=False) if status != before
        ]

    def source_error(self):
        return self.wait_for_rows("SELECT source_error FROM nodes WHERE source_error IS NOT NULL")[0][0]

    def history_of_a_restart(self):
        """Restart the edge, and return the history that this adds. No pod may change meanwhile."""
        [(last,)] = self.ask("SELECT max(id) FROM history")
        assert self.edge.stop() == 0
        podcourier("edge", *self._flags, "--once", "--timeout", "100s")
        return self.ask(f"SELECT name, status_json FROM history WHERE id > {last}")

    def leaks(self):
        """Which of the reports, the state folder and the logs contain the canary secret."""
        self._wire.catch_up()
        reports = [decode(message.payload) for message in self._wire.messages]
        places = {"reports": json.dumps(reports).encode()}
        places["state"] = b"".join(path.read_bytes() for path in self._state_dir.iterdir())
        assert all(b"phase" in content for content in places.values()), "there is nothing to search"
        places["logs"] = b"".join(path.read_bytes() for path in self._logs.glob("*.log"))
        return [place for place, content in places.items() if CANARY.encode() in content]
