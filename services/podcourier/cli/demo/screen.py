"""Where the story is told: on a terminal with live tables, in a pipe as plain lines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from podcourier.cli.output.tables import cell_text, print_table


class Line(NamedTuple):
    cells: Sequence[object]
    is_well: bool


class Board(NamedTuple):
    headers: Sequence[str]
    lines: Sequence[Line]


class PlainScreen:
    def say(self, text: str) -> None:
        print(text, flush=True)

    def show(self, boards: Sequence[Board]) -> None:
        """Called several times a second. Only a terminal can redraw."""

    def keep(self, board: Board) -> None:
        """Leave the table in the output, as it is now."""
        print_table(board.headers, (line.cells for line in board.lines))
        self.say("")

    def mark(self, boards: Sequence[Board]) -> None:
        """A moment that a reader who sees no live table should not miss."""
        for board in boards:
            self.keep(board)


def _drawn(board: Board) -> RenderableType:
    table = Table(*board.headers, box=None, pad_edge=False, padding=(0, 3, 0, 0))
    for line in board.lines:
        cells = (Text(cell_text(cell), no_wrap=True, overflow="ellipsis") for cell in line.cells)
        table.add_row(*cells, style="green" if line.is_well else "yellow")
    return table


class LiveScreen(PlainScreen):
    def __init__(self, live: Live) -> None:
        self._live = live

    def say(self, text: str) -> None:
        # The terminal wraps a long line, so that a command can be copied whole.
        self._live.console.print(Text(text), soft_wrap=True)

    def show(self, boards: Sequence[Board]) -> None:
        spaced = [part for board in boards if board.lines for part in ("", _drawn(board))]
        self._live.update(Group(*spaced[1:]), refresh=True)

    def keep(self, board: Board) -> None:
        self._live.console.print(Group(_drawn(board), ""))

    def mark(self, boards: Sequence[Board]) -> None:
        self.show(boards)


@contextmanager
def screen_for(output: TextIO) -> Iterator[PlainScreen]:
    console = Console(file=output)
    if output.isatty() and console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield LiveScreen(live)
    else:
        yield PlainScreen()
