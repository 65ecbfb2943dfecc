"""Pods that are gone, as far as history still has them."""

from sqlalchemy import Connection, func, select, text

from podcourier.cloud.queries.fetching.paging import Page, Window, page_newest_first
from podcourier.cloud.queries.pods.history import previous_change, previous_images
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.selection.search import finds_pod
from podcourier.cloud.store.schema.tables import IS_REMOVAL, history_rows, pod_rows

_row, _later = history_rows.c, history_rows.alias().c


def page(connection: Connection, wanted: Filter, window: Window) -> Page:
    """The last to be removed comes first. A pod that came back under its UID is not listed."""
    has_later_row = select(_later.id).where(
        _later.node == _row.node, _later.uid == _row.uid, _later.id > _row.id
    )
    is_live = select(pod_rows.c.uid).filter_by(node=_row.node, uid=_row.uid)
    query = select(
        *_row["id", "node", "uid", "namespace", "name", "workload"],
        func.coalesce(_row.happened_at, _row.received_at).label("removed_at"),
        previous_images(history_rows).label("images"),
    ).where(
        text(IS_REMOVAL),
        *wanted.by_pod(history_rows),
        finds_pod(
            wanted.name_contains or "", _row.name, _row.uid, previous_change(history_rows, "status_json")
        ),
        ~has_later_row.exists(),
        ~is_live.exists(),
    )
    found = page_newest_first(connection, query, [_row.id], window)
    return found.of(pod | {"images": pod["images"] or []} for pod in found.items)
