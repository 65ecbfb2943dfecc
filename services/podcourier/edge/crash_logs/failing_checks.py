"""Decides when a failing health check's output is read, and whether it is news. No I/O.

It is read when the check starts to fail, and then every minute. Output that differs only in its numbers, such as
a time, is no news. Each piece of news doubles the pause, so a check that never repeats itself costs little.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from podcourier.edge.pods.captured import CheckOutput
from podcourier.edge.sources.output.reader import Run

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 65.0, 3600.0
_RETRY_S = 15.0
_NUMBER = re.compile(r"\d+")


@dataclass
class _Check:
    run: Run
    due_at: float = 0.0
    pause: float = _FIRST_PAUSE_S / 2
    words: str | None = None


class FailingChecks:
    def __init__(self) -> None:
        self._checks: dict[str, dict[str, _Check]] = {}  # By UID and container.

    def update(self, uid: str, failing: Iterable[Run]) -> None:
        """`failing` has every container of that pod that fails its check."""
        before = {check.run: check for check in self._checks.pop(uid, {}).values()}
        if checks := {run.container: before.get(run) or _Check(run) for run in failing}:
            self._checks[uid] = checks

    def take_due(self, now: float) -> list[tuple[str, Run]]:
        due = [
            (uid, each) for uid, pod in self._checks.items() for each in pod.values() if each.due_at <= now
        ]
        for _, check in due:
            check.due_at = now + (_RETRY_S if check.words is None else check.pause)
        return [(uid, check.run) for uid, check in due]

    def is_news(self, output: CheckOutput, now: float) -> bool:
        check, words = self._checks.get(output.uid, {}).get(output.container), _NUMBER.sub("0", output.text)
        if check is None or words == check.words:
            return False
        check.words, check.pause = words, min(2 * check.pause, _LONGEST_PAUSE_S)
        check.due_at = now + check.pause
        return bool(output.text)
