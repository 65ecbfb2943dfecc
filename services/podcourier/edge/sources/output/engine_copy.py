"""Follows the output of one run of a Docker or Podman container, and keeps its end in memory.

All of an engine's copies share a tenth of a core. The engine reads from a file, so a container never waits for its
copy, and the copy of one that prints quickly falls behind. Docker's then skips ahead. Podman cannot be asked for
the last lines, so its copy catches up when the run ends, for as long as a read may take.
"""

import functools
import itertools
import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from podcourier.edge.sources.calls.http_client import HttpReply
from podcourier.edge.sources.docker.api import EngineApi
from podcourier.edge.sources.output.engine_log import LONGEST_START_S, Window, frames
from podcourier.edge.sources.output.reader import LINES_READ, TOO_SLOW, NoLog, Tail, time_left
from podcourier.edge.sources.source import SourceError

_AWAIT_START_S, _AWAIT_START_STEP_S = 5.0, 0.05
_CPU_SHARE, _CPU_BURST_S, _CPU_SLICE_S = 0.1, 1.0, 0.01
_FRAMES_BEFORE_A_SKIP = (
    4 * LINES_READ
)  # A skip reads the last lines again, which must not cause the next one.
_PODMAN_SINCE_S = 3600.0  # How far back a copy starts, since Podman's `tail` is of no use.


class CpuBudget:
    def __init__(self) -> None:
        self._lock, self._paid_until = threading.Lock(), -math.inf

    def pause_for(self, used: float, now: float) -> float:
        """How long a thread must pause after using that many seconds of CPU time."""
        with self._lock:
            self._paid_until = max(self._paid_until, now - _CPU_BURST_S / _CPU_SHARE) + used / _CPU_SHARE
            return max(self._paid_until - now, 0)


class OutputCopy:
    def __init__(
        self, api: EngineApi, budget: CpuBudget, container_id: str, is_raw: bool, window: Window
    ) -> None:
        """With no end to its window, it follows the run until that ends."""
        self._since, self._until = since, until = window
        tail: int | None = LINES_READ
        if api.engine == "podman":
            since, tail = max(since or 0, time.time() - _PODMAN_SINCE_S), None
        self._open = functools.partial(
            api.logs, container_id, api.timeout, follow=int(not until), since=since, until=until, tail=tail
        )
        self._budget, self._timeout, self._can_skip = budget, api.timeout, tail is not None
        self._is_raw, self._tail = is_raw, Tail()
        self._reply: HttpReply | None = None
        self._is_whole, self._give_up_at = False, math.inf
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
            self._until = self._until or time.time()
            self.ended_at = time.monotonic()
            self._done.set()

    def _copy(self) -> None:
        self._is_whole = False
        self._reply = self._open()
        self._reply.drop_deadline()
        output, count, cpu = frames(self._reply, self._is_raw), 0, time.thread_time()
        while frame := next(output, None):
            self._tail.add(*frame)
            count += 1
            if (used := time.thread_time() - cpu) < _CPU_SLICE_S:
                continue
            cpu += used
            if time.monotonic() > self._give_up_at:
                raise NoLog(TOO_SLOW)
            pause = 0 if self._is_wanted.is_set() else self._budget.pause_for(used, time.monotonic())
            if pause and not self._is_wanted.wait(pause) and self._can_skip and count > _FRAMES_BEFORE_A_SKIP:
                output, count = self._skip_ahead() or output, 0
        self._is_whole = True

    def _skip_ahead(self) -> Iterator[tuple[int, bytes]] | None:
        """Starts again from the last lines. None if the container has gone, and only the old reply has them."""
        with suppress(SourceError):
            reply = self._open()
            output = frames(reply, self._is_raw)
            if first := next(output, None):
                reply.drop_deadline()
                self._reply, self._tail = reply, Tail()
                return itertools.chain([first], output)
        return None

    def may_be_of_run(self, finished_at: float) -> bool:
        """Whether it was copying when that run ended. The time is a Unix time."""
        return (self._since or 0) <= finished_at <= (self._until or math.inf) + LONGEST_START_S

    def hurry(self) -> None:
        self._give_up_at = min(self._give_up_at, time.monotonic() + self._timeout)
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
