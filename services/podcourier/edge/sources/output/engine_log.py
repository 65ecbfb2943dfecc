"""Finds one run's lines in the log of a Docker or Podman container, which spans all its restarts.

The engine picks lines by time, and the run's bounds are its own `die` event and the one before. Neither engine
can simply be asked for the last lines between two times:

- Docker applies `tail` first. So later runs can fill the tail, and then a longer one is tried. A tail that reaches
  back to the NUL bytes of a power cut, or to a step of the clock, stops there with no error, and then
  shorter ones are tried.
- Podman's `tail` joins the parts of a line to the wrong lines, which would split a secret. So it is asked for ever
  longer times instead.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from podcourier.edge.sources.calls.http_client import HttpReply
from podcourier.edge.sources.output.reader import BYTES_READ, LINES_READ, NoLog, Tail, is_enough

AFTER_EXIT_S = 0.01  # No engine starts the next run this soon.
LONGEST_START_S = 2.0  # An engine dates a start once the process runs, so its first lines may be earlier.
_USUAL_START_S = 0.25
_LONGER_TAILS = (4096, 65_536, 2**20)
_LAST_SECONDS = (0.1, 2.0, 120.0)
_HEADER = struct.Struct(">B3xI")
_ENGINE_ERROR = 3  # The stream of a frame that the engine wrote itself.
_DAMAGED = "its log is damaged, as by a power cut"


class Window(NamedTuple):
    """In Unix seconds. None is no bound."""

    since: float | None
    until: float | None


def window_of(
    started_at: float | None, finished_at: float, exits: Sequence[float], next_start: float | None
) -> Window:
    """`exits` are the times of the container's `die` events, as far as its engine remembers them."""
    own = min((at for at in exits if at >= finished_at - AFTER_EXIT_S), default=None)
    if own is not None and (next_start is None or own < next_start):
        until: float | None = own + AFTER_EXIT_S
    else:
        until = None if next_start is None else (finished_at + next_start) / 2
    bounds = [at + AFTER_EXIT_S for at in exits if at < finished_at - AFTER_EXIT_S]
    if started_at is not None:
        lead = _USUAL_START_S if own is None else LONGEST_START_S
        bounds.append(min(started_at, finished_at) - lead)
    return Window(max(bounds, default=None), until)


def frames(reply: HttpReply, is_raw: bool) -> Iterator[tuple[int, bytes]]:
    """Yields each piece of a log with its stream. Docker's log of a TTY is raw, with no headers."""
    with closing(reply):
        if is_raw:
            yield from ((1, piece) for piece in reply.pieces(BYTES_READ))
            return
        while len(header := reply.read(_HEADER.size)) == _HEADER.size:
            stream, left = _HEADER.unpack(header)
            if stream >= _ENGINE_ERROR:
                return
            while left and (piece := reply.read(min(left, BYTES_READ))):
                left -= len(piece)
                yield stream, piece


class EngineLog:
    def __init__(self, open_log: Callable[..., HttpReply], is_raw: bool, window: Window) -> None:
        """`open_log` takes the parameters of the engine's `logs` call."""
        self._open, self._is_raw, self._window = open_log, is_raw, window

    def _read(self, **query: object) -> bytes:
        tail = Tail()
        for frame in frames(self._open(**self._window._asdict() | query), self._is_raw):
            tail.add(*frame)
        return tail.data

    def from_podman(self, finished_at: float) -> bytes:
        for seconds in _LAST_SECONDS:
            if finished_at - seconds <= (self._window.since or 0):
                break
            if is_enough(data := self._read(since=finished_at - seconds)):
                return data
        return self._read()

    def from_docker(self, has_run_again: Callable[[], bool]) -> bytes:
        data = self._read(tail=LINES_READ)
        if has_run_again():
            return self._before_later_runs(data)
        if newest := self._read(tail=1):
            if newest in data:
                return data
            return self._longest_tail(LINES_READ, lambda tail: newest in self._read(tail=tail))
        if not data and self._has_lines(tail=LINES_READ) and not self._has_lines(tail=1):
            raise NoLog(_DAMAGED)
        return data

    def _before_later_runs(self, data: bytes) -> bytes:
        tail, since = LINES_READ, self._window.since
        for longer in _LONGER_TAILS:
            if is_enough(data) or (since and self._has_lines(tail=tail, until=since)):
                break
            tail = longer
            data = self._read(tail=tail) or data
        return data or self._longest_tail(tail, lambda shorter: self._has_lines(tail=shorter, since=since))

    def _has_lines(self, **query: object) -> bool:
        """Of any run, unless the query has bounds."""
        with closing(self._open(**query)) as reply:
            return bool(reply.read(1))

    def _longest_tail(self, fails: int, reaches_the_end: Callable[[int], bool]) -> bytes:
        """Bisects for the longest tail in which Docker meets no damage, and reads it."""
        works = 0
        while fails - works > 1:
            tail = (works + fails) // 2
            works, fails = (tail, fails) if reaches_the_end(tail) else (works, tail)
        return self._read(tail=works) if works else b""
