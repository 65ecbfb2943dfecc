"""The requests that wait for a decision, and the limits on their rate. No I/O.

Each sender has a queue and a token bucket of its own, and the queues are served in turn, so a flood costs only
its sender. A sender is a site, which the broker's ACL vouches for, or an invitation, whose id only its holders
know. Boxes with one invitation share its limit: any holder can make keys, so nothing tells them apart. Requests
that name no invitation of ours share one sender. A request past a limit gets no answer.
"""

from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from podcourier.link.identity.messages import REQUEST_BYTES


class Limit(NamedTuple):
    per_second: float
    at_once: int


INVITATION_LIMIT = Limit(100, 1000)
SITE_LIMIT = Limit(1, 10)
UNKNOWN_LIMIT = Limit(10, 50)
_UNKNOWN = "unknown invitations"


class Request(NamedTuple):
    payload: bytes
    site: str | None = None  # For a renewal, the name in its topic.


@dataclass
class _Bucket:
    tokens: float
    filled_at: float

    def take(self, limit: Limit, now: float) -> bool:
        self.tokens = min(limit.at_once, self.tokens + (now - self.filled_at) * limit.per_second)
        self.filled_at = now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True


def _claimed_invitation(payload: bytes) -> str:
    try:
        claimed = orjson.loads(orjson.loads(payload)["body"])["invitation"]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return ""
    return claimed if isinstance(claimed, str) else ""


@dataclass
class Inbox:
    dropped: dict[str, int] = field(default_factory=dict)  # By sender. Whoever logs it clears it.
    _buckets: dict[str, _Bucket] = field(default_factory=dict)
    _queues: dict[str, deque[Request]] = field(default_factory=dict)
    _waiting: set[Request] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self._waiting)

    def has_joins(self) -> bool:
        return any(queue[0].site is None for queue in self._queues.values())

    def add(self, request: Request, invitations: Container[str], now: float) -> None:
        """`now` is monotonic."""
        if request in self._waiting:
            return
        fits = len(request.payload) <= REQUEST_BYTES
        if request.site is not None:
            sender, limit = f"site {request.site}", SITE_LIMIT
        elif fits and (claimed := _claimed_invitation(request.payload)) in invitations:
            sender, limit = f"invitation {claimed}", INVITATION_LIMIT
        else:
            sender, limit = _UNKNOWN, UNKNOWN_LIMIT
        bucket = self._buckets.setdefault(sender, _Bucket(limit.at_once, now))
        if fits and len(self._queues.get(sender, ())) < limit.at_once and bucket.take(limit, now):
            self._queues.setdefault(sender, deque()).append(request)
            self._waiting.add(request)
        else:
            self.dropped[sender] = self.dropped.get(sender, 0) + 1

    def take(self, most: int) -> list[Request]:
        taken: list[Request] = []
        while self._queues and len(taken) < most:
            sender = next(iter(self._queues))
            queue = self._queues.pop(sender)
            taken.append(queue.popleft())
            if queue:
                self._queues[sender] = queue
        self._waiting.difference_update(taken)
        return taken
