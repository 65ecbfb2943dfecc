"""A cache of responses, so that any number of viewers cost one read of the store."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from sqlalchemy import Connection

from podcourier.cloud.store.database import Database
from podcourier.cloud.store.drivers.sqlite import WAL_LIMIT, wal_size
from podcourier.cloud.store.errors import StoreError
from podcourier.errors import PodcourierError
from podcourier.logs import FaultLog

Read = Callable[[Connection], bytes]

_THREADS = 4
_MAX_PENDING = 64
_MAX_CACHED = 256
_MIN_TTL_S = 1.0
_TTL_PER_SECOND_OF_WORK = 10  # A request that is repeated constantly then costs a tenth of a core.
_SLOW_READ_S = 0.3
_MAX_AGE_S = 60.0
_CHECKPOINT_WAIT_S = 1.0


class StoreBusy(PodcourierError):
    pass


class _CachedBody(NamedTuple):
    body: bytes
    read_at: float
    cost_s: float


class CachingReader:
    """Identical requests share one read, on threads and connections that ingest never uses."""

    def __init__(self, database: Database, wal_limit: float = WAL_LIMIT) -> None:
        self._database, self._wal_limit = database, wal_limit
        self._one_at_a_time, self._fault = threading.Lock(), FaultLog(logging.getLogger(__name__))
        self._threads = ThreadPoolExecutor(_THREADS, "web-reader")
        self._failed_key: Hashable = None
        self._cache: dict[Hashable, _CachedBody] = {}
        self._pending: dict[Hashable, asyncio.Future[_CachedBody]] = {}

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._database.close()

    async def get(self, key: Hashable, read: Read, timeout_s: float, max_age_s: float = _MAX_AGE_S) -> bytes:
        if (cached := self._cache.get(key)) and time.monotonic() - cached.read_at < max_age_s:
            age = time.monotonic() - cached.read_at
            if age < min(max(_MIN_TTL_S, cached.cost_s * _TTL_PER_SECOND_OF_WORK), _MAX_AGE_S / 2):
                return cached.body
            if cached.cost_s > _SLOW_READ_S:
                self._refresh(key, read)  # Serve the expired body, and refresh it in the background.
                return cached.body
        future = self._refresh(key, read)
        await asyncio.wait([future], timeout=timeout_s)
        if not future.done():
            raise StoreBusy(f"The store took over {timeout_s:g} s. Narrow the search, or try again.")
        return future.result().body

    def _refresh(self, key: Hashable, read: Read) -> asyncio.Future[_CachedBody]:
        if key not in self._pending:
            if len(self._pending) >= _MAX_PENDING:
                raise StoreBusy(f"{_MAX_PENDING} requests are waiting for the store. Try again shortly.")
            self._pending[key] = asyncio.get_running_loop().run_in_executor(self._threads, self._run, read)
            self._pending[key].add_done_callback(lambda done: self._cache_result(key, done))
        return self._pending[key]

    def _run(self, read: Read) -> _CachedBody:
        """Reads that always overlap would keep SQLite from ever emptying its write-ahead log. So leave a gap."""
        if not self._wal_is_too_long():
            return self._read(read)
        with self._one_at_a_time:
            deadline = time.monotonic() + _CHECKPOINT_WAIT_S
            while self._wal_is_too_long() and time.monotonic() < deadline:
                time.sleep(_CHECKPOINT_WAIT_S / 20)
            return self._read(read)

    def _wal_is_too_long(self) -> bool:
        return self._database.is_sqlite and wal_size(str(self._database)) > self._wal_limit

    def _read(self, read: Read) -> _CachedBody:
        started = time.monotonic()
        with self._database.reading(snapshot=True) as connection:
            body = read(connection)
        ended = time.monotonic()
        return _CachedBody(body, ended, ended - started)

    def _cache_result(self, key: Hashable, done: asyncio.Future[_CachedBody]) -> None:
        del self._pending[key]
        self._cache.pop(key, None)
        if done.cancelled():
            return
        if isinstance(error := done.exception(), StoreError):
            self._fault.report(f"The web server cannot read the store. {error}")
            self._failed_key = key
        elif error is None:
            if key == self._failed_key:
                self._fault.clear("The web server reads the store again.")
            self._cache[key] = done.result()
            if len(self._cache) > _MAX_CACHED:
                del self._cache[next(iter(self._cache))]
