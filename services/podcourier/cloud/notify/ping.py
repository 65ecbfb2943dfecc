"""Calls a dead man's switch for as long as this process is well, so that its silence is the alarm."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from podcourier.cloud.notify.destinations import Destination, failures_that_are_told
from podcourier.cloud.process.stats import Stats
from podcourier.errors import UsageError
from podcourier.logs import FaultLog
from podcourier.tasks import run_unless_stopped

log = logging.getLogger(__name__)

_PART = "ping"
_SHORTEST_S, _LONGEST_S = 1.0, 30.0


def why_unwell(stats: Stats, destinations: Sequence[Destination], now: float) -> str | None:
    """`now` is monotonic. A receiver's failure counts only if no other receiver can tell of it."""
    problems = dict(stats.problems)
    harmless = {_PART, *failures_that_are_told(destinations, problems)}
    failing = [f"{part} fails" for part, problem in problems.items() if problem and part not in harmless]
    hung = [f"the thread {name} hangs" for name in stats.watchdog.hung(now)]
    return ", ".join(sorted(failing + hung)) or None


class Ping:
    def __init__(
        self, url: str, alert_after: float, stats: Stats, destinations: Callable[[], Sequence[Destination]]
    ) -> None:
        from podcourier.cloud.notify.receivers.http import Endpoint  # Slow to import.

        try:
            self._endpoint, self._stats = Endpoint(url), stats
        except UsageError as error:
            raise UsageError(f"--ping-url cannot be used. {error}") from None
        self._destinations = destinations
        self._every_s = min(max(alert_after / 2, _SHORTEST_S), _LONGEST_S)
        self._fault, self._pause = FaultLog(log), FaultLog(log)

    def run(self, stop: threading.Event) -> None:
        has_called, wait_s = False, _SHORTEST_S
        while not stop.wait(wait_s):
            if reason := why_unwell(self._stats, self._destinations(), time.monotonic()):
                if has_called:  # A cloud that is starting is not well yet, which is no news.
                    self._pause.report(f"--ping-url is not called while {reason}.")
                wait_s = _SHORTEST_S
            else:
                self._pause.clear("--ping-url is called again")
                run_unless_stopped(stop, self._call)
                has_called, wait_s = True, self._every_s

    def _call(self) -> None:
        attempt = self._endpoint.request("GET")
        if attempt.outcome == "delivered":
            self._fault.clear("--ping-url answers again")
        else:
            self._fault.report(f"Cannot call --ping-url. {attempt.problem}")
        self._stats.problems[_PART] = self._fault.current
