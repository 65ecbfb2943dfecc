"""When the feed compares its nodes with the broker again, though the store has not changed.

A round takes the nodes one by one, with a rest after each. The first round comes soon after connecting. The pause
between rounds then doubles up to a limit. A larger feed pauses longer, since a broker may charge by the message.
"""

from collections.abc import Iterable

_FIRST_PAUSE_S = 5.0
_SMALL_FEED_PAUSE_S = 30.0
_LONGEST_PAUSE_S = 3600.0
# How many topics are read in a second, on average: while the pause still doubles, and from then on.
_MOST_TOPICS_PER_S, _USUAL_TOPICS_PER_S = 50, 2
_REST_FACTOR = 20  # A rest is this many times as long as the work before it.


class Audit:
    def __init__(self, now: float) -> None:
        self._pause_s = _FIRST_PAUSE_S
        self._nodes: list[str] = []
        self.rounds = 0
        self.due_at = now + _FIRST_PAUSE_S

    @property
    def is_between_rounds(self) -> bool:
        return not self._nodes

    def begin_round(self, nodes: Iterable[str], topics: int, now: float) -> None:
        doubled = max(self._pause_s * 2, topics / _MOST_TOPICS_PER_S)
        usual = max(_SMALL_FEED_PAUSE_S, topics / _USUAL_TOPICS_PER_S)
        self._pause_s = min(doubled, usual, _LONGEST_PAUSE_S)
        self._nodes = sorted(nodes, reverse=True)
        self.rounds += 1
        self.rest(0, now)

    def next_node(self) -> str:
        return self._nodes.pop()

    def rest(self, worked_s: float, now: float) -> None:
        self.due_at = now + (worked_s * _REST_FACTOR if self._nodes else self._pause_s)
