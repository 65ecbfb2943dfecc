"""Lists, a page at a time.

Each list is ordered by a key that no two rows share. A cursor holds the key of the row at a page's edge, and the next
page starts past that key, whether or not the row still exists. So rows that come and go elsewhere in the list make no
page skip or repeat one, as they do with an offset.

Neither database orders names naturally, so lists of names are ordered here, and lists in time by the database.
"""

import base64
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import cache
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import orjson
from sqlalchemy import BigInteger, ColumnElement, Connection, func, literal, literal_column, select, tuple_

from podcourier.cloud.queries.fetching.natural_order import PREFIX_LENGTH, key_prefix, natural
from podcourier.cloud.queries.fetching.rows import Query, RowDict, fetch_all
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema.timestamps import Timestamp
from podcourier.cloud.store.schema.views import PerDialect
from podcourier.errors import UsageError
from podcourier_schemas.times import EPOCH, LAST_MILLISECOND, from_milliseconds

Key = tuple[Any, ...]  # Of integers and names.
_Row = TypeVar("_Row")
_BAD_CURSOR = (
    "That cursor is not from this list. "
    "Give `after` the `next` of one of its pages, or `before` the `previous`, and keep the other parameters."
)


class Window(NamedTuple):
    """Which page is wanted. At most one of `offset`, `after` and `before` is set."""

    limit: int
    offset: int = 0
    after: str | None = None
    before: str | None = None

    def cursor(self, types: Sequence[type]) -> Key | None:
        if not (text := self.after or self.before):
            return None
        try:
            key = orjson.loads(base64.urlsafe_b64decode(text + "=="))
        except ValueError:
            raise UsageError(_BAD_CURSOR) from None
        if not isinstance(key, list) or list(map(type, key)) != list(types):
            raise UsageError(_BAD_CURSOR)
        return tuple(key)

    def span(self, cursor_at: int) -> slice:
        """`cursor_at` counts the rows before the cursor, and for `after` its own row too."""
        if self.before:
            return slice(max(cursor_at - self.limit, 0), cursor_at)
        start = cursor_at if self.after else self.offset
        return slice(start, start + self.limit)


class Page(NamedTuple):
    items: list[Any]
    total: int  # Of all pages.
    offset: int
    previous: str | None
    next: str | None

    def of(self, items: Iterable[RowDict]) -> "Page":
        """The same page, with other items."""
        return self._replace(items=list(items))


def _page(items: list[_Row], key: Callable[[_Row], Key], offset: int, total: int) -> Page:
    def cursor(row: _Row) -> str:
        return base64.urlsafe_b64encode(orjson.dumps(key(row))).decode().rstrip("=")

    previous = cursor(items[0]) if items and offset else None
    following = cursor(items[-1]) if items and offset + len(items) < total else None
    return Page(items, total, offset, previous, following)


def sort_key(key: Sequence[Any]) -> Key:
    return tuple([natural(each) if isinstance(each, str) else each for each in key])


def _count_before(window: Window, ordered: list[Key], cursor: Key | None) -> int:
    """`ordered` and `cursor` hold sort keys, not names."""
    return (bisect_left if window.before else bisect_right)(ordered, cursor) if cursor else 0


def page_of_rows(
    rows: Iterable[_Row], key: Callable[[_Row], Key], types: Sequence[type], window: Window
) -> Page:
    """For a list that is in memory. `types` are those of a key's parts."""
    ordered = sorted(((sort_key(key(row)), row) for row in rows), key=itemgetter(0))
    cursor = window.cursor(types)
    span = window.span(_count_before(window, [each for each, _ in ordered], cursor and sort_key(cursor)))
    return _page([row for _, row in ordered[span]], key, span.start, len(ordered))


def _fetch_packed(connection: Connection, query: Query) -> list[list[Any]]:
    """As one JSON text. The SQLite driver waits for the GIL at each row, which is slow while ingest is busy."""
    columns = query.subquery().c
    packed = PerDialect(
        func.json_group_array(func.json_array(*columns)),
        func.json_agg(func.json_build_array(*columns)).op("#>>")(literal_column("'{}'")),
    )
    found: list[list[Any]] = orjson.loads(connection.scalar(select(packed)) or "[]")
    return found


class _Part(NamedTuple):
    """Neighbouring rows of a list, in any order."""

    keys: list[list[Any]]
    start: int  # How many rows come before them.
    total: int


def _part_around(connection: Connection, keys: Query, window: Window, cursor: Key | None) -> _Part:
    """Count the rows by rank and by the prefix of their name. Read only the groups that the page reaches."""
    rank, name, *_ = columns = keys.subquery().c
    start_of_name = func.substr(name, literal_column("1"), literal_column(str(PREFIX_LENGTH)))
    counted = _fetch_packed(
        connection, select(rank, start_of_name, func.count()).group_by(rank, start_of_name)
    )
    group_of = {(each_rank, start): (each_rank, key_prefix(start)) for each_rank, start, _ in counted}
    sizes: Counter[Key] = Counter()
    for each_rank, start, count in counted:
        sizes[group_of[each_rank, start]] += count
    groups = sorted(sizes)
    starts = [0, *accumulate(sizes[each] for each in groups)]
    first, last = window.offset, window.offset + window.limit
    if cursor:  # It may lie anywhere in its group.
        at = bisect_left(groups, (cursor[0], key_prefix(cursor[1])))
        first, last = window.span(starts[at]).start, window.span(starts[min(at + 1, len(groups))]).stop
    low = bisect_right(starts, first) - 1
    reached = set(groups[low : bisect_left(starts, last)])
    near = {each for each, group in group_of.items() if group in reached}
    found = _fetch_packed(
        connection, select(*columns).where(among(start_of_name, {start for _, start in near}))
    )
    return _Part([key for key in found if (key[0], key[1][:PREFIX_LENGTH]) in near], starts[low], starts[-1])


def page_of_keys(connection: Connection, keys: Query, window: Window, sorted_whole: int = 20_000) -> Page:
    """`keys` selects an integer `rank`, a name, and more names that tell its rows apart. The items are its rows.

    Of a list that is longer than `sorted_whole`, only the part around the page is sorted.
    """
    cursor = window.cursor([int, *(str for _ in keys.selected_columns[1:])])
    found = _fetch_packed(connection, keys.limit(sorted_whole + 1))
    part = _Part(found, 0, len(found))
    if part.total > sorted_whole:
        part = _part_around(connection, keys, window, cursor)
    cached = cache(natural)  # A fleet repeats its names at every site.

    def sorts_by(key: Sequence[Any]) -> Key:
        return key[0], *map(cached, key[1:3]), *key[3:]  # What follows the second name only breaks ties.

    ordered = sorted((sorts_by(key), tuple(key)) for key in part.keys)
    before = _count_before(window, [each for each, _ in ordered], cursor and sorts_by(cursor))
    span = window.span(part.start + before)
    on_page = ordered[span.start - part.start : span.stop - part.start]
    return _page([key for _, key in on_page], tuple, span.start, part.total)


def _bound(column: ColumnElement[Any], number: int) -> ColumnElement[Any]:
    if not 0 <= number <= (LAST_MILLISECOND if isinstance(column.type, Timestamp) else 2**63 - 1):
        raise UsageError(_BAD_CURSOR)
    if isinstance(column.type, Timestamp):
        return literal(from_milliseconds(number), Timestamp())
    return literal(number, BigInteger())


def _as_integer(value: int | datetime) -> int:
    return (value - EPOCH) // timedelta(milliseconds=1) if isinstance(value, datetime) else value


def page_newest_first(
    connection: Connection, query: Query, order: Sequence[ColumnElement[Any]], window: Window
) -> Page:
    """`order` has times and integers, and ends with the rows' id. `query` has that as `id`."""
    counts: list[ColumnElement[int]] = [func.count()]
    if cursor := window.cursor([int] * len(order)):
        key, edge = tuple_(*order), tuple_(*map(_bound, order, cursor))
        counts.append(func.count().filter(key > edge if window.before else key >= edge))
    counted = connection.execute(query.with_only_columns(*counts, maintain_column_froms=True)).one()
    span = window.span(counted[-1])
    keys_only = query.with_only_columns(*order, maintain_column_froms=True)
    newest = keys_only.order_by(*(each.desc() for each in order)).slice(span.start, span.stop)
    keys = [tuple(map(_as_integer, row)) for row in connection.execute(newest)]
    on_page = query.where(among(query.selected_columns.id, [key[-1] for key in keys]))
    rows = {row["id"]: row for row in fetch_all(connection, on_page)}
    return _page(keys, tuple, span.start, counted[0]).of(rows[key[-1]] for key in keys)
