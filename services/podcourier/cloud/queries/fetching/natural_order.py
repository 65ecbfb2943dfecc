"""The order in which people expect names: shop-1, shop-2, shop-10."""

import re

_NUMBER = re.compile("0*([0-9]+)")
PREFIX_LENGTH = 8


def _with_length(number: re.Match[str]) -> str:
    """A longer number then sorts later."""
    return f"{len(number[1]):04}{number[1]}"


def natural(name: str) -> str:
    """A sort key. Case and leading zeros only break ties, so no two names have one key."""
    return f"{_NUMBER.sub(_with_length, name.casefold())}\0{name}"


def key_prefix(name: str) -> str:
    """As much of a name's sort key as its first `PREFIX_LENGTH` characters decide.

    It stops at the first number, which may go on. Names with one prefix are neighbours in the natural order.
    """
    key = natural(name[:PREFIX_LENGTH])
    return key[: min(key.index("\0") + 1, key.find("0") + 1 or PREFIX_LENGTH, PREFIX_LENGTH)]
