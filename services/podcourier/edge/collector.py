"""Reads every source, each on a thread of its own, and says what the site runs now."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from types import MappingProxyType

from podcourier.edge.pods.registry import Change, Registry
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import Reading, Source, SourceError
from podcourier.edge.sources.specs import open_source
from podcourier.logs import FaultLog
from podcourier.terminal import printable
from podcourier_schemas.kubernetes import Json

log = logging.getLogger(__name__)

_LONGEST_RETRY_S = 5.0
_PROBLEMS_SHOWN = 3
_PROBLEM_LENGTH = 600
# Each call to a source has a deadline. This many of them bound a whole read, even of a dead disk.
_TIMEOUTS_IN_A_READ = 6


@dataclass(frozen=True)
class Snapshot:
    records: Mapping[str, Json]
    """Every pod by UID. A record that has not changed is the same object as in the last Snapshot."""
    whole: bool
    """Every source has been read whole since the start."""
    error: str | None


@dataclass
class _Reader:
    index: int
    source: Source
    reading: Reading | None = None
    busy_since: float | None = None


def _one_line(problems: list[str]) -> str | None:
    shown = [printable(problem[:_PROBLEM_LENGTH]) for problem in problems[:_PROBLEMS_SHOWN]]
    if hidden := len(problems) - len(shown):
        shown.append(f"and {hidden} more")
    return "; ".join(shown) or None


class Collector:
    def __init__(self, settings: SourceSettings, known: Mapping[str, Json] = MappingProxyType({})) -> None:
        """`known` are the records from before this start. They stand until every source is read whole."""
        specs = settings.specs
        if not specs:
            from podcourier.edge.sources.discovery import discover

            specs = discover(settings, known.values())
            log.info("no --source given; found %s", ", ".join(specs))
        sources = [open_source(spec, settings) for spec in dict.fromkeys(specs)]
        self._settings = settings
        self._readers = [_Reader(index, source) for index, source in enumerate(sources)]
        reports_manifests = not any(source.sees_static_pods for source in sources)
        self._registry = Registry(len(sources), dict(known), reports_manifests)
        self._turn = threading.Condition()
        self._deliver: Callable[[Snapshot], None] | None = None
        self._delivered: Snapshot | None = None
        self._trouble = FaultLog(log)

    def read_once(self) -> Snapshot:
        """Read all sources at the same time. The caller says what `error` holds; it is not logged."""
        threads = [_spawn(self._read_and_close, reader) for reader in self._readers]
        deadline = time.monotonic() + self._settings.timeout * _TIMEOUTS_IN_A_READ
        for reader, thread in zip(self._readers, threads, strict=True):
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                self._overdue(reader)
        with self._turn:
            return self._snapshot()

    @contextlib.contextmanager
    def watching(self, deliver: Callable[[Snapshot], None]) -> Iterator[None]:
        """`deliver` gets the first Snapshot and each that differs, in order, on the sources' threads."""
        stop = threading.Event()
        for reader in self._readers:
            _spawn(self._keep_reading, reader, stop)
        _spawn(self._supervise, deliver, stop)
        try:
            yield
        finally:
            stop.set()
            self._deliver = None

    def _read(self, reader: _Reader) -> bool:
        reader.busy_since = time.monotonic()
        try:
            reading = reader.source.read()
        except SourceError as error:
            self._fail(reader, str(error))
            return False
        finally:
            reader.busy_since = None
        self._accept(reader, reading)
        return True

    def _read_and_close(self, reader: _Reader) -> None:
        with self._closing(reader):
            self._read(reader)

    def _keep_reading(self, reader: _Reader, stop: threading.Event) -> None:
        pause = min(self._settings.interval, _LONGEST_RETRY_S)
        with self._closing(reader):
            while not stop.is_set():
                if not self._read(reader):
                    stop.wait(pause)
                    continue
                try:
                    for reading in reader.source.follow(stop):
                        self._accept(reader, reading)
                except SourceError as error:  # The full read that follows tells whether this lasts.
                    log.debug("%s: %s", reader.source.label, error)
                    stop.wait(pause)

    @contextlib.contextmanager
    def _closing(self, reader: _Reader) -> Iterator[None]:
        """A bug ends the source's thread, loudly. Its pods must not look fresh after that."""
        try:
            yield
        except Exception as error:
            self._fail(reader, f"its reader stopped on a bug ({type(error).__name__}). See the agent's log")
            raise
        finally:
            reader.source.close()

    def _supervise(self, deliver: Callable[[Snapshot], None], stop: threading.Event) -> None:
        """Holds back the first Snapshot until all have answered, and then notices reads that hang."""
        timeout = self._settings.timeout
        with self._turn:
            self._turn.wait_for(lambda: all(reader.reading for reader in self._readers), timeout + 1)
            for reader in self._readers:
                if reader.reading is None:
                    self._overdue(reader)
            if not stop.is_set():
                self._deliver = deliver
                self._publish()
        while not stop.wait(timeout):
            for reader in self._readers:
                with self._turn:
                    if (since := reader.busy_since) and time.monotonic() - since > timeout * 2:
                        self._overdue(reader)

    def _overdue(self, reader: _Reader) -> None:
        self._fail(reader, "reading it takes too long. Check that it answers, or raise --source-timeout")

    def _fail(self, reader: _Reader, problem: str) -> None:
        if (failure := Reading({}, (problem,))) != reader.reading:
            self._accept(reader, failure)

    def _accept(self, reader: _Reader, reading: Reading) -> None:
        if reading is reader.reading:
            return
        with self._turn:
            warned = set(reader.reading.warnings if reader.reading else ())
            for warning in [each for each in reading.warnings if each not in warned][:_PROBLEMS_SHOWN]:
                log.warning("%s: %s", reader.source.label, warning)
            reader.reading = reading
            apply = self._registry.update if reading.problems else self._registry.replace
            for uid, change in apply(reader.index, reading.pods).items():
                if change is not Change.UNCHANGED:
                    log.debug("%s: pod %s is %s", reader.source.label, uid, change.name.lower())
            self._turn.notify_all()
            self._publish()

    def _snapshot(self) -> Snapshot:
        self._registry.merge(datetime.now(UTC))
        problems = [
            f"{reader.source.label}: {problem}"
            for reader in self._readers
            for problem in (reader.reading.problems if reader.reading else ())
        ]
        return Snapshot(
            self._registry.records, self._registry.whole, _one_line(problems + self._registry.faults)
        )

    def _publish(self) -> None:
        if (deliver := self._deliver) is None:
            return
        snapshot = self._snapshot()
        if snapshot.error:
            self._trouble.report(snapshot.error)
        else:
            self._trouble.clear("every source can be read again")
        if snapshot != self._delivered:
            self._delivered = snapshot
            deliver(snapshot)


def _spawn(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="source", daemon=True)
    thread.start()
    return thread
