"""Crashes counted for each image, whatever its spelling."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from podcourier.cloud.queries.crashes.listing import select_newest_crashes, with_no_log
from podcourier.cloud.queries.fetching.paging import Page, Window, page_of_rows
from podcourier.cloud.queries.fetching.rows import NamedRow, RowDict, fetch_all
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.schema import views
from podcourier_schemas.health.images import Image, parse_image

_crash = views.crashes.c
_SEARCHED_FOR_LINES = 20


def _example(connection: Connection, wanted: Filter, spellings: set[str]) -> RowDict:
    """The newest crash that has its last lines, since not every site sends them. Else the newest."""
    query = select_newest_crashes(wanted, limit=_SEARCHED_FOR_LINES)
    newest = fetch_all(connection, query.where(func.coalesce(_crash.image, "").in_(spellings)))
    return min(map(with_no_log, newest), key=lambda crash: crash["no_log"] is not None)


def _summary(connection: Connection, wanted: Filter, rows: Sequence[NamedRow]) -> RowDict:
    return {
        "image": rows[0].image,
        "crashes": sum(int(row.crashes) for row in rows),
        "nodes": len({row.node for row in rows}),
        "last_at": rows[0].last_at,
        "example": _example(connection, wanted, {row.image or "" for row in rows}),
    }


def _key(rows: Sequence[NamedRow]) -> tuple[int, str]:
    return -round(rows[0].last_at.timestamp()), rows[0].image or ""


def page(connection: Connection, wanted: Filter, window: Window) -> Page:
    """The image that crashed last comes first."""
    last_at = func.max(_crash.happened_at).label("last_at")
    query = select(_crash.image, _crash.node, func.sum(_crash.times).label("crashes"), last_at)
    query = query.where(*wanted.by_pod(views.crashes)).group_by(_crash.image, _crash.node)
    by_image: dict[Image, list[NamedRow]] = defaultdict(list)
    for row in connection.execute(query.order_by(last_at.desc())):
        by_image[parse_image(row.image or "")].append(row)
    found = page_of_rows(by_image.values(), _key, [int, str], window)
    return found.of(_summary(connection, wanted, rows) for rows in found.items)
