"""Rewrites the end of docs/reference/commands.md, from its heading "Commands" on, from the CLI itself."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from podcourier.cli.main import COMMANDS, podcourier
from podcourier.cli.options.common import broker_options, log_options
from podcourier.cli.options.forward import forward_options
from podcourier.cli.options.read import filter_options, output_options
from podcourier.cli.options.source import reading_options
from podcourier.cli.options.web import web_options

PAGE = Path(__file__).parents[1] / "docs" / "reference/commands.md"
_HEADING = "## Commands\n"
_OPENING = (
    "`podcourier COMMAND --help` adds examples, and `podcourier --version` prints the release.\n"
    "`scripts/write_reference.py` writes the rest of this page from the commands themselves."
)
_SHARED = {
    "Broker": broker_options,
    "Source": reading_options,
    "Forwarding": forward_options,
    "Dashboard": web_options,
    "Filter": filter_options,
    "Output": output_options,
    "Log": log_options,
}
_TABLE_HEAD = ("| flag | variable | default | meaning |", "|---|---|---|---|")
_ROOT = click.Context(podcourier, **podcourier.context_settings)


def _row(flag: click.Option) -> str:
    meaning, _, described = (flag.help or "").partition("  [default: ")
    names = ", ".join([*flag.opts, *flag.secondary_opts])
    usage = names if flag.is_flag else f"{names} {flag.make_metavar(_ROOT).strip('[]')}"
    default = described.removesuffix("]")
    if flag.required:
        default = "required"
    elif isinstance(flag.default, str | int | float) and not flag.is_flag:
        default = f"`{flag.default}`"
    cells = (f"`{usage}`", f"`{flag.envvar}`" if flag.envvar else "", default, meaning)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _rows(command: click.Command) -> list[str]:
    return [_row(flag) for flag in command.params if isinstance(flag, click.Option)]


def _section(name: str, shared: dict[str, list[str]]) -> Iterator[str]:
    command = podcourier.get_command(_ROOT, name)
    assert command is not None
    arguments = command.collect_usage_pieces(click.Context(command, _ROOT))[1:]
    description = inspect.cleandoc(command.help or "").partition("\b")[0].strip()
    yield f"### `{' '.join([name, *arguments])}`\n\n{description}"
    rows = _rows(command)
    groups = [title for title, members in shared.items() if set(members) <= set(rows)]
    if own := [row for row in rows if not any(row in shared[title] for title in groups)]:
        yield "\n".join([*_TABLE_HEAD, *own])
    if groups:
        links = ", ".join(f"[{title.lower()}](#{title.lower()}-flags)" for title in groups)
        yield f"It takes the {re.sub(', (?!.*, )', ' and ', links)} flags{' too' if own else ''}."


def page() -> str:
    shared = {title: _rows(click.command()(add(lambda: None))) for title, add in _SHARED.items()}
    parts = [_OPENING, *(part for name in COMMANDS for part in _section(name, shared))]
    parts.append("## Shared flags")
    parts += ["\n".join([f"### {title} flags\n", *_TABLE_HEAD, *rows]) for title, rows in shared.items()]
    return f"{PAGE.read_text().partition(_HEADING)[0]}{_HEADING}\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
