"""What the JSON and YAML readers give: one object at a time, so that a long list is never held whole."""

from typing import Any, NamedTuple


class Entry(NamedTuple):
    """A list's items come first. Then comes the list itself, with `items` emptied."""

    value: Any
    line: int
    in_list: bool


BARE_LIST = {"kind": "List", "items": None}
