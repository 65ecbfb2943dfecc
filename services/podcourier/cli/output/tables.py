"""Tables and ages as kubectl prints them."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

from podcourier.text.terminal import printable

_GAP = "   "
_BATCH_ROWS = 5000
_MINUTE, _HOUR, _DAY, _YEAR = 60, 3600, 86_400, 365 * 86_400
_UNITS = {"s": 1, "m": _MINUTE, "h": _HOUR, "d": _DAY, "y": _YEAR}
# Below each bound, the units that kubectl shows.
_AGE_UNITS = (
    *((2 * _MINUTE, "s"), (10 * _MINUTE, "ms"), (3 * _HOUR, "m"), (8 * _HOUR, "hm")),
    *((2 * _DAY, "h"), (8 * _DAY, "dh"), (2 * _YEAR, "d"), (8 * _YEAR, "yd")),
)


def age(seconds: float) -> str:
    """Such as 45s, 5m30s or 3d4h. A time in the future, from a clock that is ahead, gives 0s."""
    left = max(0, int(seconds))
    text = ""
    for unit in next((units for bound, units in _AGE_UNITS if left < bound), "y"):
        count, left = divmod(left, _UNITS[unit])
        if count or not text:
            text += f"{count}{unit}"
    return text


def cell_text(value: object) -> str:
    if value is None:
        return "<none>"
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


class TextTable:
    """Prints rows in batches, to bound memory. A later batch can widen a column, but never narrows one."""

    def __init__(self, headers: Sequence[str]) -> None:
        self._unprinted_headers: list[Sequence[object]] = [headers] if headers else []
        self._widths: list[int] = []

    def print(self, rows: Iterable[Sequence[object]]) -> None:
        remaining = iter(rows)
        while batch := [*self._unprinted_headers, *islice(remaining, _BATCH_ROWS)]:
            self._unprinted_headers = []
            sys.stdout.write(self._aligned([[cell_text(value) for value in row] for row in batch]))

    def _aligned(self, rows: list[list[str]]) -> str:
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        self._widths = list(map(max, widths, self._widths or widths))
        lines = (
            _GAP.join(
                cell + " " * (width - _width(cell)) for cell, width in zip(row, self._widths, strict=True)
            )
            for row in rows
        )
        return "".join(f"{line.rstrip()}\n" for line in lines)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None prints as <none>, and control characters are escaped. With no headers there is no header line."""
    TextTable(headers).print(rows)
