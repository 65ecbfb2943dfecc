"""Follows the output of one run of a Docker or Podman container, and keeps its end in memory."""

import functools
import threading
import time
from contextlib import suppress

from podcourier.edge.sources.docker.api import EngineApi
from podcourier.edge.sources.http_client import HttpReply
from podcourier.edge.sources.output.engine_log import Window, frames
from podcourier.edge.sources.output.reader import LINES_READ, TOO_SLOW, NoLog, Tail, time_left
from podcourier.edge.sources.source import SourceError

_AWAIT_START_S, _AWAIT_START_STEP_S = 5.0, 0.05
_CPU_SHARE, _CPU_BURST_S, _CPU_SLICE_S = 0.1, 1.0, 0.01
_PODMAN_SINCE_S = 3600.0  # How far back a copy starts, since Podman's `tail` is of no use.


class OutputCopy:
    def __init__(self, api: EngineApi, container_id: str, is_raw: bool, window: Window) -> None:
        """With no end to its window, it follows the run until that ends."""
        self.since, until = window
        since = self.since
        tail: int | None = LINES_READ
        if api.engine == "podman":
            since, tail = max(since or 0, time.time() - _PODMAN_SINCE_S), None
        self._open = functools.partial(
            api.logs, container_id, api.timeout, follow=int(not until), since=since, until=until, tail=tail
        )
        self._is_raw, self._tail = is_raw, Tail()
        self._reply: HttpReply | None = None
        self._is_whole = False
        self._is_wanted, self._done = threading.Event(), threading.Event()
        self.ended_at: float | None = None

    def start(self, awaits_start: bool) -> None:
        until = time.monotonic() + (_AWAIT_START_S if awaits_start else 0)
        threading.Thread(target=self._follow, args=(until,), name="output", daemon=True).start()

    def _follow(self, retry_until: float) -> None:
        """An engine does not follow a container that has yet to start, and its `start` event may come too late."""
        try:
            with suppress(SourceError):
                self._copy()
                while not self._tail.data and time.monotonic() < retry_until:
                    if self._is_wanted.wait(_AWAIT_START_STEP_S):
                        retry_until = 0
                    self._copy()
        finally:
            self.ended_at = time.monotonic()
            self._done.set()

    def _copy(self) -> None:
        """It throttles itself until the run ends. The engine reads from a file, so the container never waits."""
        self._is_whole = False
        self._reply = reply = self._open()
        reply.drop_deadline()
        cpu, paid_until = time.thread_time(), 0.0
        for frame in frames(reply, self._is_raw):
            self._tail.add(*frame)
            if (used := time.thread_time() - cpu) > _CPU_SLICE_S:
                now = time.monotonic()
                cpu, paid_until = (
                    cpu + used,
                    max(paid_until, now - _CPU_BURST_S / _CPU_SHARE) + used / _CPU_SHARE,
                )
                self._is_wanted.wait(max(paid_until - now, 0))
        self._is_whole = True

    def hurry(self) -> None:
        self._is_wanted.set()

    def result(self, deadline: float) -> bytes:
        """Empty if it did not get to the end of the run."""
        self.hurry()
        if not self._done.wait(time_left(deadline)):
            raise NoLog(TOO_SLOW)
        return self._tail.data if self._is_whole else b""

    def close(self) -> None:
        self.hurry()
        if self._reply:
            self._reply.close()
