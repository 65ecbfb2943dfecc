"""The order in which people expect names: shop-1, shop-2, shop-10."""

import re

_NUMBER = re.compile("0*([0-9]+)")


def _with_length(number: re.Match[str]) -> str:
    return f"{len(number[1]):04}{number[1]}"


def natural(name: str) -> str:
    """A sort key. Case and leading zeros only break ties, so no two names have one key."""
    return f"{_NUMBER.sub(_with_length, name.casefold())}\0{name}"
