"""Standard output that does not wait for its reader.

Rows are printed while their query is open. If a pager stopped reading, the query would stay open: SQLite's
write-ahead log would grow without limit, and Postgres could not vacuum. So the output goes to a temporary
file, from which a thread copies it at the reader's pace.
"""

import io
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, BinaryIO

from podcourier.errors import PodcourierError

_IN_MEMORY = 2**20
_CAPACITY = 2**30
_CHUNK = 2**16
_STALL_S = 10.0


class Spool(io.RawIOBase):
    """A ring buffer in front of a file descriptor. Once it is full, a write waits, but not for a stalled reader."""

    def __init__(self, target: int, capacity: int = _CAPACITY, stall_s: float = _STALL_S) -> None:
        self._target, self._capacity, self._stall_s = target, capacity, stall_s
        self._memory = io.BytesIO()  # The start of the buffer, so that a short output needs no file.
        self._file: BinaryIO | None = None
        self._changed = threading.Condition()
        self._written = self._sent = 0  # In bytes, since the buffer was last empty.
        self._error: OSError | None = None
        self._is_ended = False
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return os.isatty(self._target)

    def write(self, data: Any) -> int:
        with self._changed:
            while not self._is_ended:
                if self._error:
                    raise self._error
                if count := self._append(data):
                    self._changed.notify_all()
                    return count
                if not self._changed.wait(self._stall_s):
                    self._is_ended = True
                    raise StalledReader(
                        f"Nothing has read the output for {self._stall_s:g} s, and there is no room to hold more "
                        f"than {(self._written - self._sent) >> 20} MiB of it. Narrow the query, or write to a file."
                    )
            return len(data)

    def _seek(self, offset: int) -> tuple[BinaryIO, int]:
        """Where the buffer keeps that byte, and how many it keeps there from it on."""
        position = offset % self._capacity
        if position < _IN_MEMORY:
            self._memory.seek(position)
            return self._memory, min(_IN_MEMORY, self._capacity) - position
        file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - `_send` closes it.
        file.seek(position - _IN_MEMORY)
        return file, self._capacity - position

    def _append(self, data: bytes) -> int:
        try:
            place, room = self._seek(self._written)
            count = place.write(data[: min(room, self._capacity - (self._written - self._sent))])
        except OSError:  # The temporary folder is full, or cannot be written: wait for the reader.
            return 0
        self._written += count
        return count

    def _send(self) -> None:
        try:
            while chunk := self._next_chunk():
                count = os.write(self._target, chunk)
                with self._changed:
                    self._sent += count
                    if self._sent == self._written:
                        self._written = self._sent = 0
                    self._changed.notify_all()
        except OSError as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
        finally:
            if self._file:
                self._file.close()

    def _next_chunk(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._written or self._is_ended)
            place, length = self._seek(self._sent)
            return place.read(min(self._written - self._sent, length, _CHUNK))

    def end(self) -> None:
        """Discard any later write."""
        with self._changed:
            self._is_ended = True
            self._changed.notify_all()

    def drain(self) -> None:
        """Wait until the reader has it all, however long that takes."""
        self.end()
        self._thread.join()
        if self._error:
            raise self._error


class StalledReader(PodcourierError):
    pass


def _may_block(stream: Any) -> bool:
    try:
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except io.UnsupportedOperation:  # It is in memory, or is a spool already.
        return False


@contextmanager
def spooled_stdout() -> Iterator[None]:
    """Leaving the block waits for the reader, so the query must be closed by then."""
    real = sys.stdout
    if not _may_block(real):
        yield
        return
    real.flush()
    spool = Spool(real.fileno())
    buffer = io.BufferedWriter(spool)
    text = io.TextIOWrapper(buffer, real.encoding, real.errors, line_buffering=real.isatty())
    try:
        with redirect_stdout(text):
            yield
        text.flush()
        spool.drain()
    except StalledReader:
        raise
    except PodcourierError:  # The query failed. The rows before that are still printed.
        text.flush()
        spool.drain()
        raise
    finally:
        spool.end()
