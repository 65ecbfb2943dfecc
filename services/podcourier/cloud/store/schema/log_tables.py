"""Crashes' logs. Ingest writes them and the view `crashes` joins them, so a log and its crash may come in any order."""

from typing import NamedTuple

from sqlalchemy import Index

from podcourier.cloud.store.schema.declaring import Millis, table_of


class CrashLogRow(NamedTuple):
    node: str
    uid: str
    container: str
    run: str  # As in `crash_rows`.
    digest: str | None  # Of its row in `log_text_rows`.
    note: str | None  # Stands in for a text that the site did not send.
    received_at: Millis


class LogTextRow(NamedTuple):
    """A text is stored once for each node, however many crashes repeat it."""

    node: str
    digest: str
    text: str
    used_at: Millis  # When the last log that refers to it was received.


crash_log_rows = table_of(
    "crash_log_rows",
    CrashLogRow,
    Index("crash_log_rows_received_at", "received_at"),
    key=("node", "uid", "container", "run"),
)
log_text_rows = table_of(
    "log_text_rows", LogTextRow, Index("log_text_rows_used_at", "used_at"), key=("node", "digest")
)
