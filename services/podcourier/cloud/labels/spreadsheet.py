"""Reads labels from a CSV file, as spreadsheets save it.

The header decides the delimiter: it is the row that, split by one of them, best looks like a column of nodes
beside columns of labels. Whatever stands above it is a title. An empty cell removes that label.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise, zip_longest
from typing import NamedTuple

from podcourier.cloud.labels.edits import MAX_LABELS, Edit, checked_node, checked_value
from podcourier.cloud.store.label_keys import checked_key, is_key
from podcourier.errors import UsageError
from podcourier.text.saved_text import decode_saved
from podcourier_schemas.limits import MIB

MAX_BYTES = 16 * MIB
_DELIMITERS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=([^\w"\r\n])', re.IGNORECASE)
_NODE_HEADING = re.compile("nodes?|node[-_ ]?name", re.IGNORECASE)
# Further right, one of these is more likely a label.
_FIRST_HEADING = re.compile("(?:site|host|shop|store)(?:s|[-_ ]?name)?|name", re.IGNORECASE)
_TOTAL = re.compile("(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_INVISIBLE = "\ufeff\u200b\x1a"
_MAX_TITLE_ROWS = 50
_MAX_NAMED_ROWS = 5


class _Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]
    node_column: int

    @property
    def keys(self) -> list[str]:
        return [cell for column, cell in enumerate(self.cells) if cell and column != self.node_column]

    def likelihood(self) -> tuple[bool, bool, int, int]:
        says_node = _NODE_HEADING.fullmatch(self.cells[self.node_column]) is not None
        return says_node, all(map(is_key, self.keys)), len(self.keys), -self.line


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with the line on which it starts."""
    # The reader's strict mode also refuses a space after a quote. Only an open quote takes in this last line.
    reader = csv.reader(chain(io.StringIO(text), ["\0"]), delimiter=delimiter, skipinitialspace=True)
    line = 1
    with suppress(csv.Error):
        for row in reader:
            if row == ["\0"]:
                return
            if row and row[-1].endswith("\0"):
                break
            if any(cells := [cell.strip().strip(_INVISIBLE).strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    raise UsageError(f"line {line}: A quote is never closed, or a cell is far too long. Mend that cell.")


def _possible_headers(text: str, delimiter: str) -> Iterator[_Header]:
    with suppress(UsageError):  # This may be the wrong delimiter.
        for line, cells in islice(_rows(text, delimiter), _MAX_TITLE_ROWS):
            filled = [column for column, cell in enumerate(cells) if cell]
            named = [column for column in filled if _NODE_HEADING.fullmatch(cells[column])]
            if len(filled) > 1 and (named or _FIRST_HEADING.fullmatch(cells[filled[0]])):
                yield _Header(delimiter, line, cells, (named or filled)[0])


def _find_header(text: str) -> _Header:
    stated = _SEPARATOR_LINE.match(text)
    found = [
        each for mark in (stated[1] if stated else _DELIMITERS) for each in _possible_headers(text, mark)
    ]
    if not found:
        raise UsageError(
            "line 1: There is no header. Add a row with `node` above the nodes' names and each label's key "
            "above its values, like node,region,kind."
        )
    header = max(found, key=_Header.likelihood)
    try:
        if len(keys := header.keys) > MAX_LABELS:
            raise UsageError(f"There are {len(keys):,} labels, and the limit is {MAX_LABELS}. Remove some.")
        for key in keys:
            if keys.count(checked_key(key)) > 1:
                raise UsageError(f"Two columns are named {key}. Rename or remove one.")
    except UsageError as error:
        raise UsageError(f"line {header.line}: {error}") from None
    return header


def _node_and_edit(header: _Header, cells: list[str]) -> tuple[str, Edit]:
    node, edit = "", {}
    for column, (key, cell) in enumerate(zip_longest(header.cells, cells, fillvalue="")):
        if column == header.node_column:
            node = cell
        elif key:
            edit[key] = checked_value(key, cell) or None
        elif cell:
            raise UsageError(
                f"{cell[:80]!r} is in a column with no heading. Name the column, or put a value that holds "
                f"{header.delimiter!r} in quotes."
            )
    if not node:
        raise UsageError("The row names no node. Fill that in, or remove the row.")
    return checked_node(node), edit


def _is_total(header: _Header, cells: list[str]) -> bool:
    name, *numbers = cells[header.node_column :] or [""]
    return _TOTAL.fullmatch(name) is not None and not any(map(str.isalpha, "".join(numbers)))


def _edits(text: str) -> dict[str, Edit]:
    header = _find_header(text)
    edits: dict[str, Edit] = {}
    first_lines: dict[str, int] = {}
    problems: list[str] = []
    for (line, cells), following in pairwise(chain(_rows(text, header.delimiter), [(0, list[str]())])):
        if not following[1] and _is_total(header, cells):
            break
        if line <= header.line or cells == header.cells:  # Files that were joined repeat the header.
            continue
        try:
            node, edit = _node_and_edit(header, cells)
            first_line = first_lines.setdefault(node, line)
            if edits.setdefault(node, edit) != edit:
                raise UsageError(f"{node} has other labels on line {first_line}. Keep one of the rows.")
        except UsageError as error:
            problems.append(f"line {line}: {error}")
            if len(problems) == _MAX_NAMED_ROWS:
                break
    if problems or not edits:
        raise UsageError(" ".join(problems) or f"line {header.line}: No row follows the header. Add some.")
    return edits


def read_spreadsheet(saved: bytes, name: str) -> dict[str, Edit]:
    """Each node's edit. A bad file raises UsageError, which starts with `name`."""
    if len(saved) > MAX_BYTES:
        raise UsageError(f"{name} is over the limit of 16 MiB for labels. Split it into several files.")
    if saved.startswith(_WORKBOOKS):
        raise UsageError(f"{name} is a workbook. Save its sheet as CSV.")
    text = re.sub("\r\r?\n|\r", "\n", decode_saved(saved))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(
            f"{name}, line {line}: It holds a NUL, which is not text. Save the file again as CSV."
        )
    try:
        return _edits(text if text.endswith("\n") else f"{text}\n")
    except UsageError as error:
        raise UsageError(f"{name}, {error} No label was changed.") from None
