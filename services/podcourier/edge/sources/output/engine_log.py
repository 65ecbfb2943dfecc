"""Finds one run's lines in the log of a Docker or Podman container, which spans all its restarts.

The engine picks lines by time, and the run's bounds are its own `die` event and the one before. Neither engine
can simply be asked for the last lines between two times:

- Docker applies `tail` first. So later runs can fill the tail, and then a longer one is tried. A tail that reaches
  back to the NUL bytes of a power cut, or to a step of the clock, stops there, and then shorter ones are tried.
- Podman's `tail` joins the parts of a line to the wrong lines, which would split a secret. So it is asked for ever
  longer times instead.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from podcourier.edge.sources.http_client import HttpReply
from podcourier.edge.sources.output.reader import BYTES_READ, LINES_READ, NoLog, Tail, is_enough

AFTER_EXIT_S = 0.01  # No engine starts the next run this soon.
LONGEST_START_S = 2.0  # An engine dates a start once the process runs, so its first lines may be earlier.
_USUAL_START_S = 0.25
_LONGER_TAILS = (4096, 65_536, "all")
_LAST_SECONDS = (0.1, 2.0, 120.0)
_HEADER = struct.Struct(">B3xI")
_ENGINE_ERROR = 3  # The stream of a frame that the engine wrote itself.
_DOCKER_ERROR = b"Error grabbing logs: "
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


def frames(reply: HttpReply, has_tty: bool) -> Iterator[tuple[int, bytes]]:
    """Yields each piece of a log with its stream. Only the log of a container with no TTY has headers."""
    with closing(reply):
        if has_tty:
            for piece in reply.pieces(BYTES_READ):
                own, is_error, _ = piece.partition(_DOCKER_ERROR)
                yield 1, own
                if is_error:
                    yield _ENGINE_ERROR, b""
            return
        while len(header := reply.read(_HEADER.size)) == _HEADER.size:
            stream, left = _HEADER.unpack(header)
            while left and (piece := reply.read(min(left, BYTES_READ))):
                left -= len(piece)
                yield min(stream, _ENGINE_ERROR), piece


def add_frame(tail: Tail, stream: int, piece: bytes) -> bool:
    """Returns False if the engine could read no further."""
    if stream != _ENGINE_ERROR:
        tail.add(stream, piece)
    return stream != _ENGINE_ERROR


class EngineLog:
    def __init__(self, open_log: Callable[..., HttpReply], has_tty: bool, window: Window) -> None:
        """`open_log` takes the parameters of the engine's `logs` call."""
        self._open, self._has_tty, self._window = open_log, has_tty, window

    def _read(self, **query: object) -> bytes | None:
        """None if the engine met damage on the way."""
        tail = Tail()
        pieces = frames(self._open(**self._window._asdict() | query), self._has_tty)
        return tail.data if all(add_frame(tail, *each) for each in pieces) else None

    def from_podman(self, finished_at: float) -> bytes:
        for seconds in _LAST_SECONDS:
            if finished_at - seconds <= (self._window.since or 0):
                break
            if (data := self._read(since=finished_at - seconds)) and is_enough(data):
                return data
        return self._read() or b""

    def from_docker(self, has_run_again: Callable[[], bool]) -> bytes:
        data = self._read(tail=LINES_READ)
        if data is not None and not is_enough(data) and has_run_again():
            tail: int | str = LINES_READ
            for longer in _LONGER_TAILS:
                if is_enough(data) or self._reaches_earlier_run(tail):
                    break
                tail = longer
                data = self._read(tail=tail) or data
        if data:
            return data
        if (found := self._after_damage()) or data is not None:
            return found
        raise NoLog(_DAMAGED)

    def _reaches_earlier_run(self, tail: int | str) -> bool:
        if self._window.since is None:
            return False
        with closing(self._open(tail=tail, until=self._window.since)) as reply:
            return bool(reply.read(1))

    def _after_damage(self) -> bytes:
        """Bisects for the longest tail that can be read."""
        longest, works, fails = b"", 0, LINES_READ
        while fails - works > 1:
            tail = (works + fails) // 2
            data = self._read(tail=tail)
            # An empty answer is too short a tail, unless the lines that it starts with are later than the run.
            if data or (data is not None and not longest and not self._starts_in_the_future(tail)):
                longest, works = data, tail
            else:
                fails = tail
        return longest

    def _starts_in_the_future(self, tail: int) -> bool:
        return self._read(tail=tail, until=None) != b""
