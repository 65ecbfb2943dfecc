"""Holds what was captured until the outbox takes it, and the output of each check for as long as that fails."""

from collections import deque
from collections.abc import Iterable

from podcourier.edge.pods.captured import Captured, CrashLog
from podcourier.edge.state.counters import Counters
from podcourier_schemas.crash_logs import last_lines
from podcourier_schemas.health.cause import failing_checks, one_line
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import CHECK_OUTPUT_LENGTH, NAME_LENGTH
from podcourier_schemas.records import clean_text

_MOST_UNWRITTEN = 2000  # Only an outbox that refuses writes lets so many wait. The oldest are then dropped.
_REMOVALS_REMEMBERED = 256


class LogBuffer:
    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._unwritten: deque[Json] = deque(maxlen=_MOST_UNWRITTEN)
        self._checks: dict[str, dict[str, Json]] = {}  # By UID and container.
        self._removals: deque[Json] = deque(maxlen=_REMOVALS_REMEMBERED)  # A log can come after its pod went.

    def note_changes(self, changes: Iterable[Json]) -> None:
        for change in changes:
            if change.get("Removed"):
                self._removals.append(change)
            if checks := self._checks.pop(change["UID"], None):
                failing = failing_checks(change.get("Status") or {})
                if kept := {name: checks[name] for name in failing if name in checks}:
                    self._checks[change["UID"]] = kept

    def add(self, captured: Captured, pod: Json | None, at: int) -> None:
        """`pod` is its pod's record, if that still exists."""
        uid, container = captured.uid, captured.container
        if not 0 < len(container) <= NAME_LENGTH:  # The cloud would reject it.
            return
        named = pod or next((each for each in self._removals if each["UID"] == uid), {})
        log: Json = {"UID": uid, "Container": container}
        log |= {"Namespace": named.get("Namespace"), "Name": named.get("Name"), "At": at}
        if isinstance(captured, CrashLog):
            text = captured.text and clean_text(last_lines(captured.text))
            why = captured.why_missing or "it printed nothing"
            self._unwritten.append(
                log | {"Run": captured.run} | ({"Text": text} if text else {"Missing": why})
            )
        elif pod and container in failing_checks(pod["Status"]):
            log["Text"] = clean_text(one_line(captured.text, CHECK_OUTPUT_LENGTH))
            checks = self._checks.setdefault(uid, {})
            if container not in checks or checks[container]["Text"] != log["Text"]:
                checks[container] = log
                self._unwritten.append(log)

    def _must_resend_checks(self, counters: Counters) -> bool:
        """A restatement has no output of a check, and a cloud that needs one may have lost those too."""
        return bool(self._checks) and counters.stream != self._stream and not counters.daily

    def has_work(self, counters: Counters) -> bool:
        return bool(self._unwritten) or self._must_resend_checks(counters)

    def unwritten(self, counters: Counters) -> list[Json]:
        logs = list(self._unwritten)
        if self._must_resend_checks(counters):
            logs += [log for checks in self._checks.values() for log in checks.values() if log not in logs]
        return logs

    def note_written(self, counters: Counters) -> None:
        self._stream = counters.stream
        self._unwritten.clear()
