"""When a receiver's waiting starts and ends become a message. There is no I/O here, and times are seconds.

Each start or end belongs to a stream, such as the sites that go silent. A stream is due once it has been quiet
for a while, or has waited for its limit, and then everything that waits goes with it. Messages of one stream that
follow each other closely are a wave. A wave's later messages wait longer, so that the failure of a region's
uplink, whose sites are found silent over minutes, is at most three messages.

| message of a wave | quiet for | at most |
|---|---|---|
| first | --alert-after, from 2 s to 8 s; up to 9 s if its items come slowly | 30 s |
| second | the same | 60 s |
| later, of whole sites | as long as ends a wave: --alert-after, from 9 s to 90 s | 180 s |
| later, of the rest | as the first | 60 s |
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_SHORTEST_QUIET_S, _LONE_QUIET_S, _LONGEST_QUIET_S = 2.0, 8.0, 9.0
_GAP_FACTOR = 4  # The quiet is this many times the longest gap between the items so far.
_LONGEST_WAVE_GAP_S = 90.0
_FIRST_LIMIT_S, _LATER_LIMIT_S, _SITES_LIMIT_S = 30.0, 60.0, 180.0
_OF_SITES = ("silent", "back", "summary")


class Waiting(NamedTuple):
    kind: str
    event: str
    occasion: str | None
    at: float

    @property
    def stream(self) -> str:
        if self.occasion:
            return "back" if self.occasion == "return" else "summary"
        if self.kind == "node-offline":
            return "silent" if self.event == "opened" else "back"
        return "cloud" if self.kind == "cloud" else "other"


class _Wave(NamedTuple):
    messages: int
    last_item_at: float


def _times_by_stream(waiting: Sequence[Waiting]) -> dict[str, list[float]]:
    times = defaultdict(list)
    for item in waiting:
        times[item.stream].append(item.at)
    return {stream: sorted(each) for stream, each in times.items()}


class Gathering:
    def __init__(self, alert_after: float) -> None:
        self._lone_quiet_s = min(max(alert_after, _SHORTEST_QUIET_S), _LONE_QUIET_S)
        self._wave_gap_s = min(max(alert_after, _LONGEST_QUIET_S), _LONGEST_WAVE_GAP_S)
        self._waves: dict[str, _Wave] = {}

    def wait_s(self, waiting: Sequence[Waiting], now: float) -> float:
        """How much longer to gather, unless more come. It is 0 when the message is due."""
        if any(item.at > now + _LONGEST_QUIET_S for item in waiting):  # The clock was set back.
            return 0
        return max(min(self._due_at(*each) for each in _times_by_stream(waiting).items()) - now, 0)

    def note_message(self, items: Sequence[Waiting]) -> None:
        for stream, times in _times_by_stream(items).items():
            self._waves[stream] = _Wave(self._wave(stream, times[0]).messages + 1, times[-1])

    def _wave(self, stream: str, first_item_at: float) -> _Wave:
        wave = self._waves.get(stream)
        if wave and 0 <= first_item_at - wave.last_item_at <= self._wave_gap_s:
            return wave
        return _Wave(0, first_item_at)

    def _due_at(self, stream: str, times: list[float]) -> float:
        wave = self._wave(stream, times[0])
        if wave.messages >= 2 and stream in _OF_SITES:
            return min(times[-1] + self._wave_gap_s, times[0] + _SITES_LIMIT_S)
        before = wave.last_item_at if stream in _OF_SITES else times[0]
        gap_s = max(later - earlier for earlier, later in pairwise([before, *times]))
        quiet_s = min(max(gap_s * _GAP_FACTOR, self._lone_quiet_s), _LONGEST_QUIET_S)
        return min(times[-1] + quiet_s, times[0] + (_LATER_LIMIT_S if wave.messages else _FIRST_LIMIT_S))
