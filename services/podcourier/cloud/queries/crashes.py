"""Crashes of containers."""

from sqlalchemy import select

from podcourier.cloud.queries.fetching.rows import Query
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views

_crash = views.crashes.c


def select_crashes(wanted: Filter) -> Query:
    """Oldest first. A name in the filter is a pod's or a workload's."""
    query = select(views.crashes).where(*wanted.by_pod(views.crashes))
    if wanted.names:
        query = query.where(among(_crash.pod, wanted.names) | among(_crash.workload, wanted.names))
    return query.order_by(_crash.happened_at, _crash.id)
