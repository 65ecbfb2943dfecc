"""The JSON and YAML readers yield one object at a time, so that a long list is never all in memory."""

from typing import Any, NamedTuple


class ParsedObject(NamedTuple):
    """A list is yielded as its items, and then as the list object itself with `items` set to None."""

    value: Any
    line: int
    in_list: bool


# Stands in for the list object when a file is a plain array.
BARE_LIST = {"kind": "List", "items": None}
