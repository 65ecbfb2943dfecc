"""The message that the store fails, and which receivers have it."""

import hashlib
from dataclasses import dataclass, field

from podcourier.cloud.notify.contents import timestamp
from podcourier.cloud.notify.destinations import Destination
from podcourier.cloud.notify.message import Incident, Message


@dataclass
class Notice:
    """The senders' threads share it. A member that takes over from another sends the very same messages."""

    incident: Incident
    written_at: float
    # By receiver: when it accepted the message, or None if it refused.
    settled: dict[str, float | None] = field(default_factory=dict)

    def message_for(self, destination: Destination) -> Message | None:
        if destination.key in self.settled or not destination.wants(self.incident):
            return None
        unique = hashlib.sha256(f"{destination.key} {self.incident['id']} {self.written_at}".encode())
        return Message(f"msg_{unique.hexdigest()[:24]}", timestamp(self.written_at), [self.incident])

    def settle(self, receiver: str, accepted_at: float | None) -> None:
        self.settled = self.settled | {receiver: accepted_at}  # A new dict, since another thread may iterate.

    def accepted_by(self, receiver: str) -> list[Incident]:
        return [self.incident] if self.settled.get(receiver) else []
