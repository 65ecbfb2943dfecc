"""Writes the table of rejected messages and records, and caps its size."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, select, true

from podcourier.cloud.store import bulk
from podcourier.cloud.store.schema.tables import RejectRow, reject_rows

KEPT_PER_NODE = 1000
_KEPT_IN_TOTAL = 100_000


def _keep_newest(connection: Connection, among: ColumnElement[bool], count: int) -> None:
    newest_first = select(reject_rows.c.id).where(among).order_by(reject_rows.c.id.desc())
    if (first_dropped := connection.scalar(newest_first.offset(count).limit(1))) is not None:
        # Another consumer may be trimming too: waiting for its rows could deadlock.
        dropped = select(reject_rows.c.id).where(among, reject_rows.c.id <= first_dropped)
        unlocked = dropped.with_for_update(skip_locked=True)
        connection.execute(reject_rows.delete().where(reject_rows.c.id.in_(unlocked)))


def add(connection: Connection, node: str, rows: Sequence[RejectRow]) -> None:
    """A noisy node evicts only its own rows."""
    bulk.insert(connection, reject_rows, rows[-KEPT_PER_NODE:])
    _keep_newest(connection, reject_rows.c.node == node, KEPT_PER_NODE)


def trim(connection: Connection) -> None:
    """Cap the whole table too: on a broker with no ACL, one client can use any number of node names."""
    _keep_newest(connection, true(), _KEPT_IN_TOTAL)
