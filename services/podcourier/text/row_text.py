"""Rows of the store as JSON or CSV that is safe in a terminal and in a spreadsheet."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, TextIO

import orjson

from podcourier.text.terminal import printable
from podcourier_schemas.times import format_precise_time

# JSON allows these unescaped, but a terminal would act on them: DEL, C1 controls, line and direction marks.
_TERMINAL_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# Spreadsheets skip leading blanks and quotes, read full-width signs, and in many locales split at semicolons.
_FORMULA = re.compile('(?:^|(?<=;))(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def _jsonable(value: object) -> Any:
    """Convert a value from the database to a type that JSON has."""
    if value is None or isinstance(value, str | int | float | dict):
        return value
    if isinstance(value, datetime):
        return format_precise_time(value)
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, Decimal):
        is_integer = value.is_finite() and value == value.to_integral_value() and abs(value) < 2**63
        return int(value) if is_integer else float(value)
    return value.hex() if isinstance(value, bytes) else str(value)


def json_text(value: object, *, indent: bool = False) -> str:
    flags = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_NON_STR_KEYS | (orjson.OPT_INDENT_2 if indent else 0)
    text = orjson.dumps(value, default=_jsonable, option=flags).decode()
    return _TERMINAL_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def cell_value(value: object) -> Any:
    """A value for one table cell. An object or a list becomes JSON text."""
    simple = _jsonable(value)
    return json_text(simple) if isinstance(simple, dict | list) else simple


def _csv_cell(value: object) -> object:
    cell = _jsonable(value)
    if isinstance(cell, dict | list):  # Use JSON's escapes, so that the cell is still valid JSON.
        return json.dumps(orjson.loads(json_text(cell)), separators=(",", ":")).replace(";", "\\u003b")
    if isinstance(cell, str):
        return _FORMULA.sub("'", printable(cell))
    return str(cell).lower() if isinstance(cell, bool) else cell


def write_csv(file: TextIO, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a ' before it. Numbers stay numbers."""
    writer = csv.writer(file, lineterminator="\n")
    if headers:
        writer.writerow(map(_csv_cell, headers))
    writer.writerows(map(_csv_cell, row) for row in rows)
