"""The outbox of notifications. A `receiver` is the hash of its URL, which holds secrets and is never stored."""

from typing import NamedTuple

from sqlalchemy import Index

from podcourier.cloud.store.schema.declaring import Millis, table_of


class AnnouncedRow(NamedTuple):
    """An open incident whose start should be told, also to a receiver that is added later."""

    incident_id: int


class ReceiverRow(NamedTuple):
    receiver: str
    name: str
    problem: str | None = None  # It stands until the receiver accepts a message.
    not_before: Millis | None = None  # From its last Retry-After.


class RoutedRow(NamedTuple):
    """An incident whose start was queued for a receiver."""

    receiver: str
    incident_id: int
    incident_json: str  # As it was queued, for a receiver that needs repeats.
    accepted: bool = False


class QueuedRow(NamedTuple):
    """A start or an end that waits for its receiver, and is in no message yet."""

    receiver: str
    incident_id: int
    kind: str
    event: str
    occasion: str | None
    incident_json: str  # The incident's row may change or go before the receiver is back.
    queued_at: Millis


class MessageRow(NamedTuple):
    """It is stored before its first attempt, so that every repeat is the same."""

    receiver: str
    message_json: str
    incidents: int
    queued_at: Millis


announced_rows = table_of("announced_rows", AnnouncedRow, key=("incident_id",))
receiver_rows = table_of("receiver_rows", ReceiverRow, key=("receiver",))
routed_rows = table_of("routed_rows", RoutedRow, key=("receiver", "incident_id"))
queued_rows = table_of(
    "queued_rows", QueuedRow, Index("queued_rows_receiver", "receiver", "id"), sqlite_autoincrement=True
)
message_rows = table_of("message_rows", MessageRow, sqlite_autoincrement=True)
