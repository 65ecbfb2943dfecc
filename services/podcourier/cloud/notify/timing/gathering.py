"""When a receiver's waiting starts and ends become a message. There is no I/O here, and times are seconds.

Each start or end belongs to a stream, such as the sites that go silent. A stream is due once nothing has come
for 2 to 9 s, or once it has waited for its limit. Everything that waits then goes with it. Messages of one stream
that are less than three minutes apart are a wave.

| message of a wave | also waits for | at most |
|---|---|---|
| first | | 30 s |
| later | | 60 s |
| third and later, of sites that go silent or return | the sites that are known to follow | 180 s |

So the failure of a region's uplink, whose sites are found silent over minutes, is at most three messages. A lone
incident never waits for over 9 s.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

Stream = Literal["silent", "back", "summary", "cloud", "other"]

_SHORTEST_QUIET_S, _LONE_QUIET_S, _LONGEST_QUIET_S = 2.0, 8.0, 9.0
_GAP_FACTOR = 4  # The quiet is this many times the longest gap between the items so far.
_WAVE_GAP_S = 180.0
_FIRST_LIMIT_S, _LATER_LIMIT_S, _SITES_LIMIT_S = 30.0, 60.0, 180.0
_ASK_AGAIN_S = 3.0
_OF_SITES = ("silent", "back")


class Waiting(NamedTuple):
    kind: str
    event: str
    occasion: str | None
    at: float

    @property
    def stream(self) -> Stream:
        if self.occasion:
            return "back" if self.occasion == "return" else "summary"
        if self.kind == "node-offline":
            return "silent" if self.event == "opened" else "back"
        return "cloud" if self.kind == "cloud" else "other"


class _Wave(NamedTuple):
    messages: int
    last_item_at: float


def _times_by_stream(waiting: Sequence[Waiting]) -> dict[Stream, list[float]]:
    times = defaultdict(list)
    for item in waiting:
        times[item.stream].append(item.at)
    return {stream: sorted(each) for stream, each in times.items()}


class Gathering:
    def __init__(self, alert_after: float, more_will_follow: Callable[[Stream, float], bool]) -> None:
        """`more_will_follow` takes "silent" or "back", and the time."""
        self._lone_quiet_s = min(max(alert_after, _SHORTEST_QUIET_S), _LONE_QUIET_S)
        self._more_will_follow = more_will_follow
        self._waves: dict[Stream, _Wave] = {}

    def wait_s(self, waiting: Sequence[Waiting], now: float) -> float:
        """How long until it should be asked again. It is 0 when the message is due."""
        if any(item.at > now + _LONGEST_QUIET_S for item in waiting):  # The clock was set back.
            return 0
        return max(min(self._due_at(*each, now) for each in _times_by_stream(waiting).items()) - now, 0)

    def note_message(self, items: Sequence[Waiting]) -> None:
        for stream, times in _times_by_stream(items).items():
            self._waves[stream] = _Wave(self._wave(stream, times[0]).messages + 1, times[-1])

    def _wave(self, stream: Stream, first_item_at: float) -> _Wave:
        wave = self._waves.get(stream)
        if wave and 0 <= first_item_at - wave.last_item_at <= _WAVE_GAP_S:
            return wave
        return _Wave(0, first_item_at)

    def _due_at(self, stream: Stream, times: list[float], now: float) -> float:
        wave = self._wave(stream, times[0])
        # A gap since the last message shows that a region's sites come slowly. A workload's end does not.
        follows_closely = (
            stream not in ("cloud", "other") and times[0] - wave.last_item_at <= _LONGEST_QUIET_S
        )
        before = wave.last_item_at if follows_closely else times[0]
        gap_s = max(later - earlier for earlier, later in pairwise([before, *times]))
        quiet_at = times[-1] + min(max(gap_s * _GAP_FACTOR, self._lone_quiet_s), _LONGEST_QUIET_S)
        if wave.messages < 2 or stream not in _OF_SITES:
            return min(quiet_at, times[0] + (_LATER_LIMIT_S if wave.messages else _FIRST_LIMIT_S))
        quiet_at = times[-1] + _LONGEST_QUIET_S
        if quiet_at <= now and self._more_will_follow(stream, now):
            quiet_at = now + _ASK_AGAIN_S
        return min(quiet_at, times[0] + _SITES_LIMIT_S)
