"""When the feed compares its nodes with the broker again, though the store has not changed.

A round takes the nodes one by one, in a small share of the feed's time. The first rounds of a connection follow
each other closely, and then the pause grows with the number of topics, since a broker may charge by the message.
"""

from collections.abc import Iterable

_FIRST_PAUSE_S = 5.0
_LONGEST_PAUSE_S = 30.0, 3600.0  # For the smallest feed, and for the largest.
_TOPICS_PER_S = 2
_REST_FACTOR = 20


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
        least, most = _LONGEST_PAUSE_S
        self._pause_s = min(self._pause_s * 2, max(topics / _TOPICS_PER_S, least), most)
        self._nodes = sorted(nodes, reverse=True)
        self.rounds += 1
        self.rest(0, now)

    def next_node(self) -> str:
        return self._nodes.pop()

    def rest(self, worked_s: float, now: float) -> None:
        self.due_at = now + (worked_s * _REST_FACTOR if self._nodes else self._pause_s)
