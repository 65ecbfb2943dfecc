"""Runs the reads of logs and of health checks on threads, so that none delays a status.

The collector's thread calls every method here. It hands in each merge's pods, and later takes the results. Each crash
gets exactly one: its log, or why there is none, at the latest when the read's deadline has passed.
"""

import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from podcourier.edge.crash_logs.crashed_runs import CrashedRuns
from podcourier.edge.crash_logs.failing_checks import FailingChecks
from podcourier.edge.crash_logs.site_output import Readers, read_check_output, read_crash_log
from podcourier.edge.pods.captured import Captured, CheckOutput, CrashLog
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.output.reader import TOO_SLOW, Run
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import Source, SourceError
from podcourier.text.terminal import printable
from podcourier_schemas.health.cause import FAILS_CHECK
from podcourier_schemas.kubernetes import Json

log = logging.getLogger(__name__)

_MOST_THREADS = 8


@dataclass
class _Read:
    uid: str
    run: Run
    crash: str | None  # None for a health check.
    readers: Readers
    deadline: float
    text: str | None = None
    why_missing: str = TOO_SLOW
    done: threading.Event = field(default_factory=threading.Event)


class Capture:
    def __init__(
        self,
        settings: SourceSettings,
        sources: Sequence[Source],
        known: Mapping[str, Json],
        logged: Collection[tuple[str, str, str]],
    ) -> None:
        self._settings = settings
        self._readers = [(source.kind, source.output_reader()) for source in sources]
        self._crashes, self._checks = CrashedRuns(known, logged), FailingChecks()
        self._readings: Sequence[Mapping[str, SeenPod]] = ()
        self._reads: list[_Read] = []
        self._waiting: deque[_Read] = deque()
        self._lock, self._threads = threading.Lock(), 0
        self.wake: Callable[[], None] = lambda: None

    def _readers_of(self, uid: str) -> Readers:
        """Those of the sources whose latest reading has this pod."""
        pairs = zip(self._readers, self._readings, strict=True)
        return [(kind, reader) for (kind, reader), pods in pairs if reader and uid in pods]

    def observe(
        self, uids: Iterable[str], records: Mapping[str, Json], readings: Sequence[Mapping[str, SeenPod]]
    ) -> None:
        """The pods of `uids` may have changed. `records` were merged from `readings`, each source's latest pods."""
        self._readings = readings
        for uid in uids:
            record, views = records.get(uid), [pods[uid] for pods in readings if uid in pods]
            crashed = [] if record else self._crashes.forget(uid)
            # A pod that no source shows is one of the previous run's. It waits until its runtime answers.
            if record and views and self._crashes.is_new(record):
                crashed = self._crashes.follow(record, views)
            for run in crashed:
                self._start(uid, run.run, run.name, run.why_missing)
            failing = (
                Run(pod.namespace, pod.name, each.name, each.id, each.started_at)
                for pod in views
                for each in (pod.runtime.containers if pod.runtime else ())
                if each.why_unready == FAILS_CHECK
            )
            self._checks.update(uid, failing)

    def take(self, wait: float) -> list[Captured]:
        """The results so far, after waiting up to that long for the reads in progress."""
        for uid, run in self._checks.take_due(time.monotonic()):
            self._start(uid, run, None)
        until = time.monotonic() + wait
        captured: list[Captured] = []
        reads, self._reads = self._reads, []
        for read in reads:
            if read.done.wait(max(until - time.monotonic(), 0)):
                captured += self._results(read)
            elif time.monotonic() < read.deadline:
                self._reads.append(read)
            else:
                captured += self._results(_Read(read.uid, read.run, read.crash, (), 0))
        return captured

    def _results(self, read: _Read) -> list[Captured]:
        uid, container = read.uid, read.run.container
        if read.crash is not None:
            why = None if read.text else printable(read.why_missing)
            return [CrashLog(uid, container, read.crash, read.text, why)]
        output = CheckOutput(uid, container, read.text or "")
        return [output] if read.text is not None and self._checks.is_news(output, time.monotonic()) else []

    def _start(self, uid: str, run: Run, crash: str | None, why_missing: str | None = None) -> None:
        read = _Read(uid, run, crash, self._readers_of(uid), time.monotonic() + self._settings.timeout)
        self._reads.append(read)
        if why_missing:
            read.why_missing = why_missing
            read.done.set()
            return
        with self._lock:
            self._waiting.append(read)
            if self._threads < _MOST_THREADS:
                self._threads += 1
                threading.Thread(target=self._work, name="crash-logs", daemon=True).start()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                read = self._waiting.popleft()
            self._perform(read)
            read.done.set()
            self.wake()

    def _perform(self, read: _Read) -> None:
        read_text = read_check_output if read.crash is None else read_crash_log
        try:
            read.text = read_text(read.readers, read.run, self._settings.redact, read.deadline)
        except SourceError as error:
            read.why_missing = str(error)
        except Exception as error:  # noqa: BLE001 - one odd log must not stop the reads of all the others.
            # Its message may quote the output, so it is neither sent nor logged.
            read.why_missing = f"reading it hit a bug in podcourier ({type(error).__name__})"
            stack = "".join(traceback.format_tb(error.__traceback__))
            log.error("A container's log: %s. Please report it.\n%s", read.why_missing, stack)

    def close(self) -> None:
        for _, reader in self._readers:
            if reader:
                reader.close()
