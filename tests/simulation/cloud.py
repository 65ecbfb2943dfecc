"""Consumers: the real inbox and ingest, on a real SQLite store."""

import sqlite3
from collections import Counter
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from podcourier.cloud.ingest.receiving.inbox import Inbox
from podcourier.cloud.ingest.receiving.listening_window import ListeningWindow
from podcourier.cloud.ingest.receiving.peers import BEAT_S, PeerWatch
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.database import Database, prepare

_POLL_S = 0.5
_KEEPALIVE_ENDS_S = 25


class _OneConnection(Database):
    """It skips the pool, and does not sync: crashes are simulated, so both would only cost time."""

    def __init__(self, path):
        super().__init__(path)
        self._only = self.engine.connect()
        self._only.connection.execute("PRAGMA synchronous = OFF")

    @contextmanager
    def _connection(self):
        try:
            yield self._only
        finally:
            self._only.rollback()
            self._only.connection.rollback()  # After a kill in the commit, only the driver has a transaction.


class Store:
    """One file serves many seeds."""

    def __init__(self, folder):
        self.database = _OneConnection(str(folder / "store.db"))
        prepare(self.database)
        self._reader = sqlite3.connect(folder / "store.db", isolation_level=None)
        self._reader.execute("PRAGMA synchronous = OFF")
        self.empty = self.back_up()

    def reset(self, wall):
        """Empty the store. Its views get their time from `wall`."""

        def now_as_text(*_):
            return datetime.fromtimestamp(wall(), UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]

        self.restore(self.empty)
        self._reader.create_function("strftime", 2, now_as_text)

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
    """While it is frozen, its messages wait in its socket, until the broker ends its connection."""

    def __init__(self, world):
        self._world, self._timeline, self._rng = world, world.timeline, world.rng
        self._wall = world.cloud_wall
        self._ingest = Ingest(world.store.database)
        self._window = ListeningWindow(self._wall(), self._timeline.now)
        self.peers = PeerWatch()
        self.pause = 0.01
        self.kill_chance = 0.0
        self.decoding_s = self._cpu_s = 0.0
        self.handled = Counter()  # Messages, by node.
        self.frozen_at, self._socket = None, []
        self._has_work_planned = False
        self.kill()
        world.broker.consumers.append(self)

    def _cpu_clock(self):
        """The inbox reads it before and after it decodes a message."""
        self._cpu_s += self.decoding_s
        return self._cpu_s

    @property
    def is_connected(self):
        return self.frozen_at is None or self._timeline.now < self.frozen_at + _KEEPALIVE_ENDS_S

    def kill(self):
        self.inbox = Inbox(self._cpu_clock)
        self._window.restart(self._wall())

    def _dies_here(self):
        if dies := self._rng.random() < self.kill_chance:
            self.kill()
        return dies

    def receive(self, node, payload):
        if self.frozen_at is not None:
            self._socket.append((node, payload))
        else:
            self.inbox.add(node, payload, self._wall())
            self._plan_work(self._rng.uniform(0, self.pause))

    def _plan_work(self, delay):
        if not self._has_work_planned:
            self._has_work_planned = True
            self._timeline.after(delay, self._work)

    def _work(self):
        self._has_work_planned = False
        if self.frozen_at is not None:
            return
        self.inbox.resume(self._timeline.now)
        if self.inbox and not self._dies_here():
            self._plan_work(self._store_batch() * self.decoding_s)
        elif self.inbox.waiting_since():
            self._plan_work(_POLL_S)

    def _store_batch(self):
        messages = self.inbox.take_batch()
        outcome = self._ingest.store(messages, self._wall())
        self.inbox.settle(outcome, self._timeline.now)
        self.handled.update(message.node for message in messages)
        if outcome.changed:
            self._world.after_commit()
        for node, ack in outcome.acks:
            if self._dies_here():
                break
            self._world.broker.down(node, ack)
        return len(messages)

    def expire(self):
        if self.frozen_at is None:
            self._window.check_clock(self._wall(), self._timeline.now)
            self._ingest.expire(self._window.since, self._wall(), self._wall(), self.inbox.waiting_since())

    def freeze(self):
        """The heartbeats of a group are simulated only from here until the thaw, since they cost time."""
        if all(each.frozen_at is None for each in self._world.consumers):
            self._beat_all()
            self.frozen_at = self._timeline.now
            if self.inbox and self._rng.random() < 0.5:
                self.inbox.take_batch()  # It is in a transaction, which will be ended.
            self._keep_beating(self.frozen_at)

    def _beat_all(self):
        now, members = self._timeline.now, self._world.consumers
        silences = {each: 0 if each.frozen_at is None else now - each.frozen_at for each in members}
        for member in members:
            if member.frozen_at is None:
                member.peers.beat([silences[each] for each in members if each is not member], now)

    def _keep_beating(self, frozen_at):
        if self.frozen_at == frozen_at:
            self._beat_all()
            self._timeline.after(BEAT_S, self._keep_beating, frozen_at)

    def thaw(self):
        if self.frozen_at is None:
            return
        self.frozen_at, unread, self._socket = None, self._socket, []
        self._window.restart(self._wall())
        self._beat_all()
        for message in unread:
            self.receive(*message)
        if self.peers.took_our_share(self._timeline.now):
            self.kill()
        for member in self._world.consumers:
            member.peers.beat([], self._timeline.now)
        self._plan_work(0)
