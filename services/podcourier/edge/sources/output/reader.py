"""The interface of a source's reader of output, and the buffer that bounds what it keeps."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from podcourier.edge.sources.source import SourceError
from podcourier_schemas.limits import KIB, LOG_LINES

# Far more is read than is sent, so that a secret which the final cut would split is still found whole.
BYTES_READ = 64 * KIB
LINES_READ = 256
REMOVED = "the container was removed before its log could be read"
TOO_SLOW = "it could not be read in time. Check the runtime, or raise --source-timeout"

Environment = list[tuple[str, str]]


class NoLog(SourceError):
    """Its message is sent in place of the log, so it must quote none of it."""


class Run(NamedTuple):
    """One run of a container. Its times are as exact as its source gives them."""

    namespace: str
    pod: str
    container: str
    instance: str  # As in a status: containerd://4f2a.
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def container_id(self) -> str:
        return self.instance.rpartition("://")[2]


class Output(NamedTuple):
    """It is not redacted yet, so it must stay in memory."""

    data: bytes
    environment: Environment


class OutputReader(ABC):
    """Its methods are called from several threads. A deadline is a time of `time.monotonic`."""

    is_runtime = True
    """A runtime knows every value of the environment, where a pod's spec has only the literal ones."""

    @abstractmethod
    def last_lines(self, run: Run, deadline: float) -> Output:
        """Raises SourceError if there is no log."""

    def check_output(self, run: Run, deadline: float) -> Output | None:
        """What the container's last failed health check printed."""
        return None

    def environment(self, run: Run, deadline: float) -> Environment:
        """For a log that another source has read. Raises SourceError."""
        return []

    def close(self) -> None:  # noqa: B027 (most readers keep no connection)
        pass


def time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise NoLog(TOO_SLOW)
    return left


def parse_environment(assignments: Iterable[object]) -> Environment:
    """From a list of NAME=VALUE."""
    return [each.partition("=")[::2] for each in assignments if isinstance(each, str)]


class Tail:
    """The end of a run's output. A line that arrives in parts stays whole, though the other stream interrupts."""

    def __init__(self) -> None:
        self._lines = bytearray()
        self._unfinished: dict[object, bytearray] = defaultdict(bytearray)

    def add(self, stream: object, data: bytes) -> None:
        unfinished = self._unfinished[stream]
        if end := data.rfind(b"\n") + 1:
            self._lines += unfinished + data[:end]
            unfinished.clear()
            del self._lines[:-BYTES_READ]
        unfinished += data[end:]
        del unfinished[:-BYTES_READ]

    @property
    def data(self) -> bytes:
        unfinished = b"\n".join(filter(None, self._unfinished.values()))
        return bytes(self._lines + unfinished)[-BYTES_READ:]


def is_enough(data: bytes) -> bool:
    """Whether earlier output would add nothing to a log."""
    return len(data) >= BYTES_READ or data.count(b"\n") >= 2 * LOG_LINES
