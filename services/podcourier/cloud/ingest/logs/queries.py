"""Reading and writing the rows of a batch's logs. A batch that has none sends the database nothing."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam

from podcourier.cloud.ingest.batch import Batch
from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.logs.batch import BatchLogs, CheckedPod
from podcourier.cloud.store import bulk, keyed
from podcourier.cloud.store.schema.log_tables import CrashLogRow, LogTextRow, crash_log_rows, log_text_rows
from podcourier.cloud.store.schema.tables import pod_rows

_OF_CRASH = "node = {0} AND uid = {1} AND container = {2} AND run = {3}"
_SET_CAUSE = pod_rows.update().where(pod_rows.c.node == bindparam("of"), pod_rows.c.uid == bindparam("pod"))


def load(connection: Connection, logs: BatchLogs, messages: Sequence[DecodedMessage]) -> None:
    sent = [(message.node, log) for message in messages for log in message.logs or () if log.run]
    crashes = {(node, log.uid, log.container, log.run) for node, log in sent}
    for row in keyed.rows(connection, crash_log_rows, CrashLogRow, _OF_CRASH, crashes):
        logs.stored[row[:4]] = row
    digests = {(node, log.digest) for node, log in sent if log.digest}
    for text in keyed.rows(connection, log_text_rows, LogTextRow, "node = {0} AND digest = {1}", digests):
        logs.texts[text.node, text.digest] = text.text


def write(connection: Connection, batch: Batch) -> None:
    """Call this once the pods' rows are written."""
    logs = batch.logs
    # A text that is used again is written whole, because retention may have deleted it since it was read.
    bulk.insert(connection, log_text_rows, list(logs.used_texts.values()), if_exists="update")
    bulk.insert(connection, crash_log_rows, list(logs.new_rows.values()), if_exists="update")
    causes = []
    for old in bulk.rows_by_key(connection, pod_rows, CheckedPod, logs.checks.keys()):
        if (new := logs.with_checks(old)) != old:
            causes.append(
                {"of": new.node, "pod": new.uid, "cause": new.cause, "checks_json": new.checks_json}
            )
            node = batch.nodes[new.node]
            node.times_ahead += 1  # No row of history tells the assessor of this cause.
            node.mark_changed(batch.now)
            batch.touched[new.node].add((new.uid, new.namespace, new.name))
    if causes:
        connection.execute(_SET_CAUSE, causes)
