"""How the edge is doing, for `status` and for monitoring."""

from dataclasses import dataclass
from typing import Literal

LinkState = Literal["online", "connecting", "unanswered", "refused", "offline"]


@dataclass(frozen=True)
class EdgeCondition:
    """Times are Unix seconds."""

    node: str
    link: LinkState
    source_error: str | None
    disk_error: str | None
    pods: int
    backlog: int
    backlog_bytes: int
    oldest_at: float | None
    dropped: int
    last_ack_at: float | None
