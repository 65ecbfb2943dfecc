"""Printing rows of the store, once or as they change."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NoReturn

from podcourier.cli.output.formats import print_csv, print_json, print_yaml
from podcourier.cli.output.layouts import Layout, Row
from podcourier.cli.output.progress import Progress
from podcourier.cli.output.spool import spooled_stdout
from podcourier.cli.output.tables import TextTable
from podcourier.text.row_text import json_text

TABLES = ("table", "wide")
_POLL_S = 0.5


class Listing:
    """Prints rows in one output format. `columns` are a row's keys; `layout` gives the table's columns."""

    def __init__(self, output: str, columns: Sequence[str], layout: Layout, no_headers: bool) -> None:
        self._output, self._layout = output, layout
        self._csv_headers = () if no_headers else columns
        self._table = TextTable(() if no_headers else list(layout))

    def print(self, rows: Iterable[Row], when_empty: str, progress: Progress) -> None:
        found = _none_if_empty(progress.counting(rows))
        if found is None and self._output in TABLES:
            sys.stderr.write(when_empty)
        else:
            with spooled_stdout():
                self._write(found or ())

    def watch(self, polls: Iterator[Iterator[Row]]) -> NoReturn:
        """JSON is printed as one row per line, because a list would never be closed."""
        while True:
            if found := _none_if_empty(next(polls)):
                with spooled_stdout():
                    if self._output == "json":
                        sys.stdout.writelines(f"{json_text(row)}\n" for row in found)
                    else:
                        self._write(found)
            sys.stdout.flush()
            time.sleep(_POLL_S)

    def _write(self, rows: Iterable[Row]) -> None:
        if self._output in TABLES:
            cells = self._layout.values()
            self._table.print([cell(row) for cell in cells] for row in rows)
        elif self._output == "csv":
            print_csv(self._csv_headers, (list(row.values()) for row in rows))
            self._csv_headers = ()
        else:
            (print_json if self._output == "json" else print_yaml)(rows)


def _none_if_empty(rows: Iterator[Row]) -> Iterator[Row] | None:
    first = next(rows, None)
    return None if first is None else chain([first], rows)
