"""The demo's output: live tables on a terminal, plain lines in a pipe."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from podcourier.cli.output.tables import cell_text, print_table


class DemoRow(NamedTuple):
    cells: Sequence[object]
    is_healthy: bool


class DemoTable(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[DemoRow]


class PlainScreen:
    def say(self, text: str) -> None:
        print(text, flush=True)

    def stop_scrolling(self) -> None:
        """From here on, each text replaces the one before, so what was printed can be copied. A pipe gets all."""

    def redraw(self, tables: Sequence[DemoTable]) -> None:
        """Update the live tables. Plain output has none."""

    def print_table(self, table: DemoTable) -> None:
        """Print the table permanently."""
        print_table(table.headers, (row.cells for row in table.rows))
        self.say("")

    def checkpoint(self, tables: Sequence[DemoTable]) -> None:
        """Show the tables at an important step. Plain output prints them, since it has no live view."""
        for table in tables:
            self.print_table(table)


def _render(table: DemoTable) -> RenderableType:
    rendered = Table(*table.headers, box=None, pad_edge=False, padding=(0, 3, 0, 0))
    for row in table.rows:
        cells = (Text(cell_text(cell), no_wrap=True, overflow="ellipsis") for cell in row.cells)
        rendered.add_row(*cells, style="green" if row.is_healthy else "yellow")
    return rendered


class LiveScreen(PlainScreen):
    def __init__(self, live: Live) -> None:
        self._live = live
        self._caption: list[Text] | None = None

    def say(self, text: str) -> None:
        if self._caption is None:
            # The terminal wraps a long line, so that a command can be copied whole.
            self._live.console.print(Text(text), soft_wrap=True)
        else:
            self._caption = [Text(text)]

    def stop_scrolling(self) -> None:
        self._caption = []

    def redraw(self, tables: Sequence[DemoTable]) -> None:
        spaced = [part for table in tables if table.rows for part in ("", _render(table))]
        self._live.update(Group(*(self._caption or ()), *spaced[1:]), refresh=True)

    def print_table(self, table: DemoTable) -> None:
        if self._caption is None:
            self._live.console.print(Group(_render(table), ""))

    def checkpoint(self, tables: Sequence[DemoTable]) -> None:
        self.redraw(tables)


@contextmanager
def screen_for(output: TextIO) -> Iterator[PlainScreen]:
    console = Console(file=output)
    if output.isatty() and console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield LiveScreen(live)
    else:
        yield PlainScreen()
