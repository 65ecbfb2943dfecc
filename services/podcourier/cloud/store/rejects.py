"""The capped table of refused messages and records."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, select, true

from podcourier.cloud.store import bulk
from podcourier.cloud.store.tables import reject_rows

KEPT_FOR_A_NODE = 1000
KEPT_IN_ALL = 100_000


def _keep_newest(connection: Connection, among: ColumnElement[bool], count: int) -> None:
    newest_first = select(reject_rows.c.id).where(among).order_by(reject_rows.c.id.desc())
    if (first_dropped := connection.scalar(newest_first.offset(count).limit(1))) is not None:
        # Another consumer may be trimming too: waiting for its rows could deadlock.
        dropped = select(reject_rows.c.id).where(among, reject_rows.c.id <= first_dropped)
        connection.execute(
            reject_rows.delete().where(reject_rows.c.id.in_(dropped.with_for_update(skip_locked=True)))
        )


def add(connection: Connection, node: str, refusals: Sequence[tuple[str, str]], now: int) -> None:
    """Each refusal is a reason and an excerpt. A noisy node pushes out only its own."""
    bulk.insert(connection, reject_rows, [(node, now, *refusal) for refusal in refusals[-KEPT_FOR_A_NODE:]])
    _keep_newest(connection, reject_rows.c.node == node, KEPT_FOR_A_NODE)


def trim(connection: Connection) -> None:
    """A broker with no ACL lets one client use any number of names."""
    _keep_newest(connection, true(), KEPT_IN_ALL)
