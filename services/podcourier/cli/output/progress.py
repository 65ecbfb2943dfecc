"""A progress line on stderr during a long read."""

import os
import stat
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

_Item = TypeVar("_Item")
_DELAY_S = 1.0
_REDRAW_S = 0.2


class Progress:
    """Drawn only on a terminal, and not when stdout is a pipe: its reader may be using that terminal."""

    def __init__(self) -> None:
        self._rows = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and (
            sys.stdout.isatty() or stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
        ):
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def counting(self, rows: Iterable[_Item]) -> Iterator[_Item]:
        """Count the rows as they pass. If they go to the terminal, erase the line before the first."""
        prints_to_terminal = sys.stdout.isatty()
        for row in rows:
            if prints_to_terminal and not self._rows:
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
        if self._done.wait(_DELAY_S):
            return
        while not self._done.is_set():
            line = f"Reading the store: {self._rows:,} rows, {time.monotonic() - started:.0f}s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            self._done.wait(_REDRAW_S)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
