import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from podcourier.cloud.feed import Feed
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.watch import poll
from podcourier.link.broker import Broker


class Leader:
    """The feed of one cloud process."""

    def __init__(self, database, broker):
        self.stats, self._changes = Stats(), Changes()
        self._database, self._stop = database, threading.Event()
        self.notice_changes()
        thread = ThreadPoolExecutor(1)
        self._ended = thread.submit(Feed(broker, database, self._changes, self.stats).run, self._stop)
        thread.shutdown(wait=False)

    def notice_changes(self):
        poll(self._database, self._changes)

    def close(self):
        self._stop.set()
        self._ended.result(60)


@pytest.fixture
def lead(sqlite_database, cleanup):
    def start(via, database=sqlite_database, **settings):
        leader = Leader(database, replace(Broker.parse(via.url), **settings))
        cleanup.callback(leader.close)
        return leader

    return start
