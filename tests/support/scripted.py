"""A site whose pods follow a script, with its own record of each change to hold the store against."""

import json
import os
import random
import sqlite3
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psycopg

from podcourier.edge.overview import overview
from podcourier.edge.state.database import read_state
from podcourier.edge.state.errors import DiskFault, StateDamaged
from podcourier.edge.state.outbox import read_pods
from tests.support.programs import wait_for_value
from tests.support.samples.sites import pod

_LONG_AGO_S = 3600
# For a test that counts outages or changes of the link: a pause of a busy machine misses no such heartbeat.
SAFE_HEARTBEAT = "5s"


def ask(db, query):
    """Rows from the store, read with the database's own driver."""
    if "://" in db:
        with psycopg.connect(db) as connection:
            return connection.execute(query).fetchall()
    with closing(sqlite3.connect(f"file:{db}?mode=ro", uri=True, timeout=30)) as connection:
        return connection.execute(query).fetchall()


def noise(length):
    """Text that zlib cannot shrink by much."""
    return random.Random(length).randbytes(length // 2).hex()


class Verdict(NamedTuple):
    lost: int = 0
    doubled: int = 0
    invented: int = 0
    out_of_order: int = 0

    @classmethod
    def of(cls, history, changes):
        """The changes of one step happen at once, so they have no order among themselves."""
        rows = set(history)
        steps = [changes[row] for row in history if row in changes]
        return cls(
            lost=len(changes.keys() - rows),
            doubled=len(history) - len(rows),
            invented=len(rows - changes.keys()),
            out_of_order=sum(earlier > later for earlier, later in pairwise(steps)),
        )


class ScriptedSite:
    """Each step rewrites one file. A pod that changes gets the step's number as its restart count."""

    def __init__(self, folder, node):
        self.node = node
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.file, self.state_dir = folder / "pods.json", folder / "state"
        self.pods = {}
        self.steps = 0
        self.changes = {}  # The step of each (name, restart count); the count of a removal is None.
        self._write()

    def edge_arguments(self, broker_url, heartbeat="1s"):
        return [
            *("edge", "--node", self.node, "--source", f"file:{self.file}", "--state-dir", self.state_dir),
            *("--broker", broker_url, "--heartbeat", heartbeat, "--interval", "20ms"),
        ]

    def change(self, *names, remove=(), **status):
        """One step. A name that was removed is not to be used again."""
        self.steps += 1
        for name in remove:
            del self.pods[name]
            self.changes[name, None] = self.steps
        for name in names:
            self.pods[name] = pod(name, restarts=self.steps)
            self.pods[name]["status"] |= status
            self.changes[name, self.steps] = self.steps
        self._write()

    def play(self, *names, **details):
        """A step that the running edge is sure to have seen."""
        self.change(*names, **details)
        wait_for_value(self.recorded, self.present())

    def _write(self):
        draft = self.file.with_suffix(".draft")
        draft.write_text(json.dumps({"kind": "PodList", "items": list(self.pods.values())}))
        os.utime(draft, (time.time() - _LONG_AGO_S,) * 2)  # The edge waits for a fresh file to settle.
        draft.rename(self.file)

    def present(self):
        return {name: _restarts(each["status"]) for name, each in self.pods.items()}

    def recorded(self):
        """The edge's table of pods, which `podcourier status` shows. None while it cannot be read."""
        try:
            with read_state(self.state_dir) as connection:
                return {each["Name"]: _restarts(each["Status"]) for each in read_pods(connection).values()}
        except (DiskFault, StateDamaged):
            return None

    def status(self):
        """What `podcourier status -o json` prints."""
        return overview(self.state_dir)

    def stored(self, db):
        return dict(ask(db, f"SELECT name, restarts FROM pods WHERE node = '{self.node}'"))

    def history(self, db):
        columns = "name, CASE WHEN NOT removed THEN restarts END"
        return ask(db, f"SELECT {columns} FROM history WHERE node = '{self.node}' ORDER BY id")

    def verdict(self, db):
        return Verdict.of(self.history(db), self.changes)

    def converges(self, db):
        wait_for_value(lambda: self.stored(db), self.present(), timeout=120)

    def arrives_whole(self, db):
        """The store comes to equal the site, and has each change once and in order."""
        wait_for_value(lambda: self.verdict(db).lost, 0, timeout=120)
        assert self.verdict(db) == Verdict()
        assert self.stored(db) == self.present()


def _restarts(status):
    return status["containerStatuses"][0]["restartCount"]
