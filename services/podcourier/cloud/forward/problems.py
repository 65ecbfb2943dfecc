"""What is wrong with the forwarder at present, for the log and /healthz."""

import logging

from podcourier.cloud.process.stats import Stats
from podcourier.logs import FaultLog


class Problems:
    """Parts often fail together, as in an outage, so only the oldest problem is shown."""

    def __init__(self, stats: Stats) -> None:
        self._stats, self._log = stats, FaultLog(logging.getLogger(__name__))
        self._by_part: dict[object, str] = {}
        stats.problems["forwarder"] = None

    def update(self, part: object, problem: str | None) -> None:
        """None means that the part works."""
        if problem is not None:
            self._by_part[part] = problem
        elif self._by_part.pop(part, None) is None:
            return
        oldest = self._stats.problems["forwarder"] = next(iter(self._by_part.values()), None)
        if oldest is None:
            self._log.clear("Forwarding works again.")
        else:
            self._log.report(f"Forwarding is held up. {oldest}")
