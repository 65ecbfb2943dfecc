"""What is wrong with the forwarder now, for the log and /healthz."""

import logging

from podcourier.cloud.process.stats import Stats
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)


class Problems:
    """Parts often fail together, as in an outage, so only the oldest problem is told."""

    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._problems: dict[object, str] = {}
        self._trouble = FaultLog(log)
        self._publish()

    def report(self, part: object, problem: str) -> None:
        self._problems[part] = problem
        self._publish()

    def clear(self, part: object) -> None:
        if self._problems.pop(part, None) is not None:
            self._publish()

    def _publish(self) -> None:
        problem = self._stats.problems["forwarder"] = next(iter(self._problems.values()), None)
        if problem is None:
            self._trouble.clear("Forwarding works again.")
        else:
            self._trouble.report(f"Forwarding is held up. {problem}")
