"""Chooses the logs of a report, and takes the cloud's answer to them.

Logs go only to a cloud that has named the feature, and count as delivered only if the report's ack has `lacks`.
They never hold up a record: they fill what room the records leave, or half of a full report, and else go alone.
A log that keeps being lost when it goes alone may be over the broker's size limit, so logs are cut shorter for a while.
An agent without --crash-logs sends none of the text that an earlier run left in the outbox.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from podcourier.backoff import backoff
from podcourier.edge.state.outbox import Outbox
from podcourier_schemas.crash_logs import last_lines
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import LOG_BYTES, REPORT_LOGS

_LOSSES_BEFORE_CUTTING = 5
_SHORTEST_TEXT = 128
_CUT_FOR_S = 3600
_LONGEST_RETRY_S = 30
_WITHHELD = "--crash-logs was turned off before it was delivered"


class ChosenLog(NamedTuple):
    id: int
    log: Json

    @property
    def size(self) -> int:
        return sum(len(key) + len(value) + 4 for key, value in self.log.items())


def _without_text(log: Json) -> Json:
    rest = {key: value for key, value in log.items() if key != "Text"}
    return rest | {"Missing": _WITHHELD} if "Run" in log else rest


class LogSender:
    def __init__(self, outbox: Outbox, heartbeat: float, rng: random.Random, sends_output: bool) -> None:
        self._sends_output = sends_output
        self._outbox, self._heartbeat, self._rng = outbox, heartbeat, rng
        self.retry_at = -math.inf  # No report of logs alone goes before this.
        self._losses = 0  # In a row.
        self._most_bytes, self._cut_until = LOG_BYTES, 0.0

    def choose(self, room: int, at_least: int) -> list[ChosenLog]:
        """The oldest that fit in `room` bytes."""
        chosen: list[ChosenLog] = []
        included: set[str | None] = set()
        for each in self._outbox.oldest_logs(REPORT_LOGS):
            log = each.on_the_wire(is_repeat=each.is_known or each.digest in included)
            if "Text" in log and not self._sends_output:
                log = _without_text(log)
            if "Text" in log and self._most_bytes < LOG_BYTES:
                log["Text"] = last_lines(log["Text"], self._most_bytes)
            room -= (next_one := ChosenLog(each.id, log)).size
            if room < 0 and len(chosen) >= at_least:
                break
            chosen.append(next_one)
            if each.digest and "Text" in log:
                included.add(each.digest)
        return chosen

    def note_stored(self, logs: Sequence[ChosenLog], lacks: list[str], now: float, wall: float) -> None:
        referred_to = {each.log["Repeats"] for each in logs if "Repeats" in each.log}
        self._outbox.confirm_logs(logs, sorted(referred_to.intersection(lacks)), wall)
        self._losses, self.retry_at = 0, now
        if now >= self._cut_until:
            self._most_bytes = LOG_BYTES

    def note_lost_alone(self, now: float) -> None:
        self._losses += 1
        self.retry_at = now + backoff(self._losses - 1, 1, min(self._heartbeat, _LONGEST_RETRY_S), self._rng)
        if self._losses >= _LOSSES_BEFORE_CUTTING:
            self._most_bytes, self._cut_until = max(self._most_bytes // 2, _SHORTEST_TEXT), now + _CUT_FOR_S
