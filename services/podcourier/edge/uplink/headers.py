"""What a report says besides its records."""

import secrets
from typing import NamedTuple

from podcourier.edge.state.counters import Counters
from podcourier.edge.state.recorder import clock_milliseconds
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.messages import STUCK_SOURCE_ERROR

_CLOCK_JUMP_S = 2.0


class Header(NamedTuple):
    n: int
    at: float
    wall: float
    live: bool
    node: Json
    sends_node: bool  # False if the cloud already has this `node`.
    sends_runs: bool
    has_records: bool

    def has_same_clock(self, now: float, wall: float) -> bool:
        return abs(self.wall - self.at - wall + now) < _CLOCK_JUMP_S

    def keys(self, counters: Counters, conn: int | None, uptime: list[int] | None) -> Json:
        """As it goes on the wire."""
        keys: Json = position(counters, conn) | {"n": self.n}
        if counters.replaces:
            keys["replaces"] = counters.replaces
        if self.live:
            keys["live"] = True
        if (self.sends_runs or self.has_records) and uptime:
            keys["uptime"] = uptime
        if self.sends_node:
            keys["node"] = self.node | {"clock": clock_milliseconds(self.wall)}
            if not self.sends_runs:
                keys["node"].pop("runs", None)
            if counters.daily and not counters.acked:
                keys["node"]["daily"] = True
        return keys


def new_conn() -> int:
    """A connection's id is in every heartbeat and ack, and a number is shorter there than text."""
    return secrets.randbits(32)


def position(counters: Counters, conn: int | None) -> Json:
    return {"stream": counters.stream, "after": counters.acked, "conn": conn}


def node_keys(facts: Json) -> Json:
    """Empty values are left out. Any fault is also a `source_error`, the only kind that a 0.1.0 cloud knows."""
    other_fault = STUCK_SOURCE_ERROR if facts.get("stuck") else facts.get("disk_error")
    node = facts | {"source_error": facts.get("source_error") or other_fault}
    return {key: value for key, value in node.items() if value}
