"""Crashes of containers, and their logs.

`log` holds a crash's last lines, or `(no log: WHY)` if its site had none to send. It is null if nothing has come.
The lines are a site's text, so whoever shows them must escape them.
"""

from sqlalchemy import Connection, select

from podcourier.cloud.queries.fetching.paging import Page, Window, page_newest_first
from podcourier.cloud.queries.fetching.rows import Query, RowDict
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier_schemas.crash_logs import why_missing

_crash = views.crashes.c
_NOTHING_CAME = "none has arrived, and only an edge with --crash-logs sends one"


def select_crashes(wanted: Filter, for_table: bool = False) -> Query:
    """Oldest first. A name in the filter is a pod's or a workload's. `for_table` leaves out the logs."""
    columns = (column for column in _crash if not (for_table and column is _crash.log))
    query = select(*columns).where(*wanted.by_pod(views.crashes))
    if wanted.names:
        query = query.where(among(_crash.pod, wanted.names) | among(_crash.workload, wanted.names))
    return query.order_by(_crash.happened_at, _crash.id)


def select_newest_crashes(wanted: Filter, container: str | None = None, limit: int = 1) -> Query:
    """As `select_crashes`, but newest first."""
    query = select_crashes(wanted)
    if container is not None:
        query = query.where(_crash.container == container)
    return query.order_by(None).order_by(_crash.happened_at.desc(), _crash.id.desc()).limit(limit)


def crashed_with(exit_code: int | None, reason: str | None) -> str:
    """Such as `crashed with code 2 (Error)`."""
    code = "" if exit_code is None else f" with code {exit_code}"
    return f"crashed{code} ({reason})" if reason else f"crashed{code}"


def why_no_log(log: str | None) -> str | None:
    """Of a row's `log`: a clause that says why it holds no lines, or None if it does."""
    return _NOTHING_CAME if log is None else why_missing(log)


def with_no_log(crash: RowDict) -> RowDict:
    return crash | {"no_log": why_no_log(crash["log"])}


def page(connection: Connection, wanted: Filter, window: Window) -> Page:
    query = select_crashes(wanted).order_by(None)
    found = page_newest_first(connection, query, [_crash.happened_at, _crash.id], window)
    return found.of(map(with_no_log, found.items))
