"""Reads every source, and merges the readings into updates of the site.

Each source has a thread, because reading blocks. That thread only appends readings and events to one queue. The
caller's thread (the agent's event loop) takes them in order and merges them, so the registry needs no lock.
"""

import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from podcourier.edge.pods.captured import Captured
from podcourier.edge.pods.diff import Changed
from podcourier.edge.pods.registry import Registry
from podcourier.edge.sources.finding.specs import open_source
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import Amendment, Reading, Source, SourceError
from podcourier.text.terminal import printable
from podcourier_schemas.health.own import why_unreadable
from podcourier_schemas.kubernetes import Json

if TYPE_CHECKING:
    from podcourier.edge.crash_logs.capture import Capture

log = logging.getLogger(__name__)

MAX_QUEUED_PER_SOURCE = 16
_MAX_RETRY_S = 5.0
_PROBLEMS_SHOWN = 3
_PROBLEM_LENGTH = 600
_TIMEOUTS_PER_READ = 6  # How long `read_once` waits, in source timeouts. One read makes several calls.
_TOO_SLOW = Reading({}, ("reading it takes too long. Check that it answers, or raise --source-timeout",))
# The float is the Unix time at which it was read.
_QueuedReading = tuple["_SourceReader", Reading | Amendment, float]


@dataclass(frozen=True)
class SiteUpdate:
    changed: Changed = field(compare=False)
    whole: bool  # Every source has given a complete reading since the start.
    error: str | None
    read_at: float = field(compare=False)


@dataclass(frozen=True)
class SiteSnapshot(SiteUpdate):
    records: Mapping[str, Json]  # All of them, by UID.

    @property
    def any_error(self) -> str | None:
        """`error`, else why single pods cannot be read. Those are no failure of the site."""
        whys = (why_unreadable(record.get("Status") or {}) for record in self.records.values())
        return self.error or _summarize(sorted(filter(None, whys)))


class _BugLog:
    """Logs each traceback once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def log(self, activity: str, bug: Exception) -> None:
        if (stack := "".join(traceback.format_tb(bug.__traceback__))) not in self._logged:
            self._logged.add(stack)
            log.error("%s hit a bug in podcourier. Please report it.", activity, exc_info=bug)


class _SourceReader:
    """The part that runs on a source's thread."""

    def __init__(self, source: Source, queue: deque[_QueuedReading], stop: threading.Event) -> None:
        self.source, self._queue, self._stop = source, queue, stop
        self.wake: Callable[[], None] = lambda: None
        self.free_slots = threading.Semaphore(MAX_QUEUED_PER_SOURCE - 1)
        self.last_queued: Reading | Amendment | None = None
        self.busy_since: float | None = None
        self._bugs = _BugLog()

    def start(self, work: Callable[[], object]) -> threading.Thread:
        def run() -> None:
            with closing(self.source):
                work()

        thread = threading.Thread(target=run, name="source", daemon=True)
        thread.start()
        return thread

    def read(self) -> bool:
        self.busy_since = time.monotonic()
        try:
            self._enqueue(self.source.read())
        except SourceError as error:
            self._fail(str(error))
            return False
        except Exception as error:  # noqa: BLE001 - the source shows as failing, and is read again.
            self._fail_on_bug(error)
            return False
        return True

    def keep_reading(self) -> None:
        retry_after = min(self.source.settings.interval, _MAX_RETRY_S)
        while not self._stop.is_set():
            if not self.read():
                self._stop.wait(retry_after)
                continue
            try:
                for amendment in self.source.follow(self._stop):
                    self._enqueue(amendment)
            except SourceError as error:  # Only logged: the next full read shows whether the source is down.
                log.debug("%s: %s", self.source.label, error)
                self._stop.wait(retry_after)
            except Exception as error:  # noqa: BLE001 - as in `read`.
                self._fail_on_bug(error)
                self._stop.wait(retry_after)

    def _fail_on_bug(self, bug: Exception) -> None:
        """The error's message may quote a pod, so only its type leaves the site."""
        self._bugs.log(f"Reading {self.source.label}", bug)
        self.source.close()
        self._fail(f"reading it hit a bug in podcourier ({type(bug).__name__}). See the agent's log")

    def _fail(self, problem: str) -> None:
        failure, last = Reading({}, (problem,)), self.last_queued
        self._enqueue(last if last == failure else failure)  # A repeated failure is not merged again.

    def _enqueue(self, reading: Reading | Amendment) -> None:
        self.busy_since = None
        if reading is not self.last_queued and not self._stop.is_set():
            self.last_queued = reading
            self._queue.append((self, reading, time.time()))
            self.wake()
            self.free_slots.acquire()  # Backpressure. Waiting before the append would reorder readings.


class Collector:
    def __init__(
        self,
        settings: SourceSettings,
        known: Mapping[str, Json] | None = None,
        logged: Collection[tuple[str, str, str]] = (),
    ) -> None:
        """`known` are the previous run's records. They are kept until every source has been read in full.

        `logged` are the crashes whose logs that run recorded, each as its UID, container and run.
        """
        specs, known = settings.specs, dict(known or {})
        if not specs:
            from podcourier.edge.sources.finding.discovery import discover

            specs = discover(settings, known.values())
            log.info("no --source given; found %s", ", ".join(specs))
        sources = [open_source(spec, settings) for spec in dict.fromkeys(specs)]
        self._timeout = settings.timeout
        self._queue: deque[_QueuedReading] = deque()
        self._stop = threading.Event()
        self._readers = [_SourceReader(source, self._queue, self._stop) for source in sources]
        self._readings: dict[_SourceReader, Reading] = {}
        reports_manifests = not any(source.sees_static_pods for source in sources)
        self._registry = Registry(len(sources), known, reports_manifests)
        self._last: SiteUpdate | None = None
        self._bugs = _BugLog()
        self._capture: Capture | None = None
        if settings.crash_logs:
            from podcourier.edge.crash_logs import capture

            self._capture = capture.Capture(settings, sources, known, logged)

    def take_captured(self, wait: float = 0.0) -> list[Captured]:
        """The logs and health checks' output that are ready. Call it on a timer too.

        With `wait` it blocks for up to that long. No read outlasts the sources' time-out.
        """
        return self._capture.take(wait) if self._capture else []

    def read_once(self) -> SiteSnapshot:
        """Read all sources in parallel, and block until they have answered or timed out."""
        deadline = time.monotonic() + self._timeout * _TIMEOUTS_PER_READ
        for thread in [reader.start(reader.read) for reader in self._readers]:
            thread.join(max(deadline - time.monotonic(), 0))
        answers = {reader: reading for reader, reading, _ in self._queue.copy()}
        for reader in self._readers:
            self._apply(reader, answers.get(reader, _TOO_SLOW))
        return SiteSnapshot(**vars(self._merge(time.time())), records=self._registry.records)

    @contextmanager
    def watching(self, wake: Callable[[], None]) -> Iterator[None]:
        """Run the sources' threads. They call `wake` whenever there is work for `merge_queued`."""
        if self._capture:
            self._capture.wake = wake
        for reader in self._readers:
            reader.wake = wake
            reader.start(reader.keep_reading)
        try:
            yield
        finally:
            self._stop.set()
            for reader in self._readers:
                reader.free_slots.release()
            if self._capture:
                self._capture.close()

    def merge_queued(self) -> Iterator[SiteUpdate]:
        """Yield an update for each reading that changes anything. Call it on a timer too, to detect hung reads."""
        for reader, reading, read_at in self._take_readings():
            self._apply(reader, reading)
            if len(self._readings) < len(self._readers):
                continue  # Wait until each source has answered or timed out: several may describe one pod.
            if (update := self._merge(read_at)).changed or update != self._last:
                self._last = update
                yield update

    def _take_readings(self) -> Iterator[_QueuedReading]:
        """The queued readings, and then a failure for each read that hangs."""
        for _ in range(len(self._queue)):  # Only those queued so far: a busy source keeps adding more.
            reader, reading, read_at = self._queue.popleft()
            reader.free_slots.release()
            yield reader, reading, read_at
        for reader in self._readers:
            limit = self._timeout * 2 if reader in self._readings else self._timeout + 1
            if (since := reader.busy_since) and time.monotonic() - since > limit:
                reader.last_queued = None  # Its next reading ends the failure, even if it is unchanged.
                if self._readings.get(reader) is not _TOO_SLOW:
                    yield reader, _TOO_SLOW, time.time()

    def _apply(self, reader: _SourceReader, reading: Reading | Amendment) -> None:
        source = self._readers.index(reader)
        if isinstance(reading, Amendment):
            self._registry.amend(source, reading.pods)
            return
        label, logged = reader.source.label, set(self._readings.get(reader, Reading({})).warnings)
        for warning in [each for each in reading.warnings if each not in logged][:_PROBLEMS_SHOWN]:
            log.warning("%s: %s", label, warning)
        self._readings[reader] = reading
        apply = self._registry.update if reading.problems else self._registry.replace
        apply(source, reading.pods)
        log.debug("%s: pods read: %d, problems: %d", label, len(reading.pods), len(reading.problems))

    def _merge(self, read_at: float) -> SiteUpdate:
        registry = self._registry
        changed = registry.merge(datetime.fromtimestamp(read_at, UTC))
        for bug in registry.bugs:
            self._bugs.log("Merging a pod", bug)
        if self._capture:
            self._capture.observe(registry.visited, registry.records, registry.fresh_pods)
        problems = [
            f"{reader.source.label}: {problem}"
            for reader in self._readers
            for problem in self._readings[reader].problems
        ]
        return SiteUpdate(changed, registry.whole, _summarize(problems + registry.errors), read_at)


def _summarize(problems: list[str]) -> str | None:
    shown = [printable(problem[:_PROBLEM_LENGTH]) for problem in problems[:_PROBLEMS_SHOWN]]
    if hidden := len(problems) - len(shown):
        shown.append(f"and {hidden} more")
    return "; ".join(shown) or None
