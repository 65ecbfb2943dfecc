"""Reading the store for any number of viewers at the cost of one."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection

from podcourier.cloud.store.database import Database
from podcourier.errors import PodcourierError

Read = Callable[[Connection, datetime], bytes]

_THREADS = 4
_MOST_WAITING = 64
_MOST_KEPT = 256
_SHORTEST_REST_S = 1.0
_REST_PER_SECOND_OF_WORK = 10  # A question that is asked without end then takes a tenth of a core.
_SLOW_S = 0.3
_OLDEST_S = 60.0


class Busy(PodcourierError):
    pass


@dataclass(frozen=True)
class _Answer:
    body: bytes
    made_at: float
    cost_s: float


class Reader:
    """Shares each answer among all who ask the same, on threads and connections that ingest never uses."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._threads = ThreadPoolExecutor(_THREADS, "web-reader")
        self._kept: dict[Hashable, _Answer] = {}
        self._reading: dict[Hashable, asyncio.Future[_Answer]] = {}

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._database.close()

    async def answer(self, key: Hashable, read: Read, patience_s: float) -> bytes:
        if kept := self._kept.get(key):
            age = time.monotonic() - kept.made_at
            if age < min(max(_SHORTEST_REST_S, kept.cost_s * _REST_PER_SECOND_OF_WORK), _OLDEST_S / 2):
                return kept.body
            if kept.cost_s > _SLOW_S and age < _OLDEST_S:
                self._refresh(key, read)  # For whoever asks next.
                return kept.body
        reading = self._refresh(key, read)
        await asyncio.wait([reading], timeout=patience_s)
        if not reading.done():
            raise Busy(f"The store took over {patience_s:g} s to answer. Narrow the search, or try again.")
        return reading.result().body

    def _refresh(self, key: Hashable, read: Read) -> asyncio.Future[_Answer]:
        if key not in self._reading:
            if len(self._reading) >= _MOST_WAITING:
                raise Busy(f"{_MOST_WAITING} questions are waiting for the store already. Try again shortly.")
            self._reading[key] = asyncio.get_running_loop().run_in_executor(self._threads, self._run, read)
            self._reading[key].add_done_callback(lambda done: self._keep(key, done))
        return self._reading[key]

    def _run(self, read: Read) -> _Answer:
        started = time.monotonic()
        with self._database.reading() as connection:
            body = read(connection, datetime.now(UTC))
        ended = time.monotonic()
        return _Answer(body, ended, ended - started)

    def _keep(self, key: Hashable, done: asyncio.Future[_Answer]) -> None:
        del self._reading[key]
        self._kept.pop(key, None)
        if not done.cancelled() and done.exception() is None:
            self._kept[key] = done.result()
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
