"""Conditions on a list of any length. SQLite before 3.32 takes 999 variables in a statement, and Postgres 65,535."""

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import orjson
from sqlalchemy import ARRAY, BigInteger, ColumnElement, Text, any_, func, literal, select

from podcourier.cloud.store.schema.views import PerDialect

_Value = TypeVar("_Value")
_CHUNK = 900
_SHORT = 50  # Up to this many values are a variable each, which tells the planner more.


def in_chunks(values: Iterable[_Value]) -> list[list[_Value]]:
    """For a statement that is built once, with an expanding parameter, and run for each chunk."""
    listed = list(values)
    return [listed[start : start + _CHUNK] for start in range(0, len(listed), _CHUNK)]


def among(column: ColumnElement[Any], values: Collection[str] | Collection[int]) -> ColumnElement[bool]:
    """Like `column.in_(values)`, but a long list is one variable."""
    listed = list(values)
    if len(listed) <= _SHORT:
        return column.in_(listed)
    items = func.json_each(orjson.dumps(listed).decode()).table_valued("value")
    array = literal(listed, ARRAY(Text if isinstance(listed[0], str) else BigInteger))
    return PerDialect(column.in_(select(items.c.value)), column == any_(array))
