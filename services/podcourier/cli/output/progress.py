"""A line on stderr that shows a long read going on."""

import os
import stat
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

_Item = TypeVar("_Item")
_QUIET_S = 1.0
_REDRAW_S = 0.2


def _output_is_a_file() -> bool:
    return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)


class Progress:
    """Drawn only on a terminal, and never beside a pipe, whose reader may be using that terminal."""

    def __init__(self) -> None:
        self._rows = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and (sys.stdout.isatty() or _output_is_a_file()):
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def counting(self, rows: Iterable[_Item]) -> Iterator[_Item]:
        """On a terminal the line gives way to the first row."""
        gives_way = sys.stdout.isatty()
        for row in rows:
            if gives_way and not self._rows:
                self._erase()
            self._rows += 1
            yield row
        self._erase()

    def _erase(self) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _draw(self) -> None:
        started = time.monotonic()
        if self._done.wait(_QUIET_S):
            return
        while not self._done.is_set():
            line = f"Reading the store: {self._rows:,} rows, {time.monotonic() - started:.0f}s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            self._done.wait(_REDRAW_S)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
