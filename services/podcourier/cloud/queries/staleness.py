"""Whether a node's rows are current, as SQL expressions on `node_rows`.

A row is stale unless its node is online, on time with its heartbeats, not stuck, and able to read its sources, and the
cloud is listening: it hears the broker, and can store what arrives.
The views have the same rule as stored SQL, and a test keeps `IS_STALE` equal to their `stale`.
"""

from datetime import datetime

from sqlalchemy import ColumnElement, Connection, case, func, select, type_coerce

from podcourier.cloud.store.schema.tables import node_rows
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier.cloud.store.schema.views import IS_LEASE_EXPIRED, NOW

_node = node_rows.c
# Only a running cloud marks a node offline, so readers check the deadline too.
_IS_OVERDUE = _node.overdue_at < NOW


def _stale_reason(is_overdue: ColumnElement[bool]) -> ColumnElement[str]:
    return case(
        (_node.state != "online", _node.state),
        (is_overdue, "overdue"),
        (_node.stuck_since.is_not(None), "stuck"),
        (_node.source_error.is_not(None), "source-failing"),
    )


# NULL while the rows are current.
STALE_REASON = _stale_reason(_IS_OVERDUE | IS_LEASE_EXPIRED)
# For the forwarder, which waits for missed heartbeats: a restart of the broker must not turn every Node NotReady.
OWN_STALE_REASON = _stale_reason(_IS_OVERDUE)
IS_STALE = STALE_REASON.is_not(None)
SILENT_REASONS = ("offline", "overdue")
STALE_SINCE = case(
    (STALE_REASON.in_(SILENT_REASONS), func.coalesce(_node.last_seen, _node.state_since)),
    (STALE_REASON == "stuck", _node.stuck_since),
    (STALE_REASON == "source-failing", _node.source_failing_since),
    (IS_STALE, _node.state_since),
)
# The store has every pod of the site, as of its last report.
IS_COMPLETE = _node.was_live & _node.source_error.is_(None) & (_node.backlog == 0)


def store_time(connection: Connection) -> datetime:
    return connection.execute(select(type_coerce(NOW, Timestamp))).scalar_one()


def is_reporting(present: bool, overdue_at: float, now: float) -> bool:
    """Whether heartbeats arrive on time. They may do so in a conflict, or while a source fails."""
    return present and overdue_at > now


def is_listening(connection: Connection) -> bool:
    return not connection.scalar(select(IS_LEASE_EXPIRED))
