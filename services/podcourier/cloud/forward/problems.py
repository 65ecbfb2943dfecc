"""What is wrong with the forwarder at present, for the log and /healthz."""

import logging
import math
import time

from podcourier.cloud.forward.plan.failures import ApiError
from podcourier.cloud.process.stats import Stats
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)
_REPEAT_S = 60


class Problems:
    """Parts often fail together, as in an outage, so only the oldest problem is shown."""

    def __init__(self, stats: Stats) -> None:
        self._stats, self._log = stats, FaultLog(log)
        self._by_part: dict[object, str] = {}
        self._logged_at: dict[tuple[str, int], float] = {}
        stats.problems["forwarder"] = None

    def request_failed(self, action: str, name: str, error: ApiError, is_news: bool = False) -> None:
        """Count the error and log it, so that the alert on the count always has its cause in the log.

        Unless it `is_news`, it is logged once a minute for each action and HTTP status.
        """
        self._stats.forward_errors += 1
        kind, now = (action, error.code), time.monotonic()
        if is_news or now - self._logged_at.get(kind, -math.inf) >= _REPEAT_S:
            self._logged_at[kind] = now
            log.warning("The forwarder cannot %s %s, and will try again: %s", action, name, error)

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
