"""Consumers: the real inbox and ingest, on a real SQLite store."""

import sqlite3
from contextlib import closing

from sqlalchemy import event

from podcourier.cloud.ingest.inbox import Inbox
from podcourier.cloud.ingest.listening_window import ListeningWindow
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.database import open_store
from tests.simulation.network import START


class Store:
    """One file serves many seeds. It is not synced: crashes are simulated, so fsync would only cost time."""

    def __init__(self, folder):
        self.database = open_store(str(folder / "store.db"))
        self.database.engine.dispose()
        event.listen(
            self.database.engine, "connect", lambda driver, _: driver.execute("PRAGMA synchronous = OFF")
        )
        self._reader = sqlite3.connect(folder / "store.db", isolation_level=None)
        self._reader.execute("PRAGMA synchronous = OFF")
        self.empty = self.back_up()

    def back_up(self):
        copy = sqlite3.connect(":memory:")
        self._reader.backup(copy)
        return copy

    def restore(self, copy):
        copy.backup(self._reader)

    def rows(self, query, *parameters):
        with closing(self._reader.execute(query, parameters)) as cursor:
            return cursor.fetchall()

    def pods(self, node):
        return dict(self.rows("SELECT uid, restarts FROM pods WHERE node = ?", node))

    def node(self, node, column):
        return next(iter(self.rows(f"SELECT {column} FROM nodes WHERE node = ?", node)), [None])[0]


class Consumer:
    def __init__(self, world):
        self._world, self._timeline, self._rng = world, world.timeline, world.rng
        self._ingest = Ingest(world.store.database)
        self.inbox = Inbox()
        self._window = ListeningWindow(self._wall(), self._timeline.now)
        self.pause = 0.01
        self.kill_chance = 0.0
        world.broker.consumers.append(self)

    def _wall(self):
        return START + self._timeline.now + self._world.cloud_clock_error

    def kill(self):
        self.inbox = Inbox()
        self._window.restart(self._wall())

    def _dies_here(self):
        if dies := self._rng.random() < self.kill_chance:
            self.kill()
        return dies

    def receive(self, node, payload):
        if not self.inbox:
            self._timeline.after(self._rng.uniform(0, self.pause), self._work)
        self.inbox.add(node, payload, self._wall())

    def _work(self):
        while self.inbox and not self._dies_here():
            outcome = self._ingest.store(self.inbox.take_batch(), self._wall())
            if outcome.changed:
                self._world.after_commit()
            for node, ack in outcome.acks:
                if self._dies_here():
                    return
                self._world.broker.down(node, ack)

    def expire(self):
        self._window.check_clock(self._wall(), self._timeline.now)
        self._ingest.expire(self._window.since, self._wall(), self._wall(), self.inbox.waiting_since())
