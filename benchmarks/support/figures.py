"""A benchmark's results, and writing them into the manual's tables."""

import platform
import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

MB, GB = 1e6, 1e9
TIMES = "{:.1f} times"


class Figure(NamedTuple):
    """One cell of a table. Figures with the same `what` share a row."""

    what: str
    value: str
    column: str = "measured"
    target: str = ""
    met: bool = True
    table: str | None = None  # Defaults to the benchmark's name.

    @property
    def cell(self) -> str:
        return self.value if self.met else f"{self.value}, **missed**"

    def __str__(self) -> str:
        verdict = f"  [{self.target}: {'met' if self.met else 'MISSED'}]" if self.target else ""
        column = "" if self.column == "measured" else f" ({self.column})"
        return f"{self.what}{column}: {self.value}{verdict}"


def at_least(what: str, value: float, bound: float, form: str, column: str = "measured") -> Figure:
    return Figure(what, form.format(value), column, f"at least {form.format(bound)}", value >= bound)


def at_most(what: str, value: float, bound: float | None, form: str, column: str = "measured") -> Figure:
    if bound is None:
        return Figure(what, form.format(value), column)
    return Figure(what, form.format(value), column, f"at most {form.format(bound)}", value <= bound)


def markdown(figures: Sequence[Figure]) -> str:
    columns = list(dict.fromkeys(figure.column for figure in figures))
    if any(figure.target for figure in figures):
        columns.append("target")
    rows: dict[str, dict[str, str]] = {}
    for figure in figures:
        row = rows.setdefault(figure.what, {})
        row |= {figure.column: figure.cell, "target": figure.target or row.get("target", "")}
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[what, *(row.get(column, "") for column in columns)] for what, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def rewrite(page: Path, name: str, content: str) -> None:
    """Replace the text between <!-- figures: NAME --> and <!-- end -->."""
    before, opening, rest = page.read_text().partition(f"<!-- figures: {name} -->")
    _, closing, after = rest.partition("<!-- end -->")
    if not closing:
        raise LookupError(f"{page} has no <!-- figures: {name} --> to put the figures under.")
    page.write_text(f"{before}{opening}\n\n{content}\n\n{closing}{after}")


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{psutil.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / GB:.0f} GB of memory, Linux, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )
