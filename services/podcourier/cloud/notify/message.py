"""What the outbox hands to a receiver, and what it gets back."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

# A row of the view `incidents` as JSON, with `labels`, `log` and `url`.
Incident = dict[str, Any]


@dataclass(frozen=True)
class Message:
    id: str  # The same in every attempt.
    timestamp: str  # When it was written, in RFC 3339.
    incidents: list[Incident]
    # "return" is a site's return, and "summary" the troubles that were there before anyone could be told.
    occasion: Literal["changes", "return", "summary", "test"] = "changes"


class Attempt(NamedTuple):
    outcome: Literal["delivered", "failed", "refused"]  # Only a failed one is retried.
    problem: str | None = None  # It holds no secret.
    retry_after_s: float | None = None


class Receiver(Protocol):
    name: str  # For people. It holds no secret.
    repeat_s: float | None  # If set, it must be sent the open incidents this often.

    def send(self, message: Message) -> Attempt:
        """Blocks, with a deadline."""
