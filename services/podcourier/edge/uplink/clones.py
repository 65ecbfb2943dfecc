"""Detects another machine that runs on a copy of this edge's state.

A clone shares our stream, so the cloud cannot tell the two apart until one of them starts a new stream.
"""

from podcourier_schemas import Ack

# Acks for another connection may be late ones of our own, which come in one burst. A clone's keep coming.
_INTERVALS_THAT_SHOW_A_CLONE = 3
_MOST_CONNECTIONS = 100


class CloneDetector:
    def __init__(self, heartbeat: float) -> None:
        self._heartbeat = heartbeat
        # By `conn` and `n`: the heartbeat interval in which the ack first came.
        self._intervals: dict[str | int, dict[int | None, float]] = {}

    def note(self, ack: Ack, now: float) -> None:
        """Take an ack that has our stream and another connection's id."""
        if ack.conn is not None:
            if len(self._intervals) > _MOST_CONNECTIONS:
                self._intervals.clear()
            self._intervals.setdefault(ack.conn, {}).setdefault(ack.n, now // self._heartbeat)

    def has_found_clone(self) -> bool:
        return any(len({*acks.values()}) >= _INTERVALS_THAT_SHOW_A_CLONE for acks in self._intervals.values())
