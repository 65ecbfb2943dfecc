"""Rewrites the end of docs/reference/commands.md, from its heading "Commands" on, from the CLI itself.

Each flag is described once: in its group of shared flags, or else under the first command that has it.
"""

import inspect
from collections.abc import Iterator
from pathlib import Path

import click

from podcourier.cli.main import COMMANDS, podcourier
from podcourier.cli.options.broker import broker_options
from podcourier.cli.options.common import log_options
from podcourier.cli.options.forward import forward_options
from podcourier.cli.options.read import filter_options, output_options
from podcourier.cli.options.source import reading_options
from podcourier.cli.options.web import web_options

PAGE = Path(__file__).parents[1] / "docs" / "reference/commands.md"
_HEADING = "## Commands\n"
_OPENING = "<!-- scripts/write_reference.py writes the rest of this page. -->"
_SHARED = {
    "broker": broker_options,
    "source": reading_options,
    "forwarding": forward_options,
    "dashboard": web_options,
    "filter": filter_options,
    "output": output_options,
    "log": log_options,
}
_ROOT = click.Context(podcourier, **podcourier.context_settings)


def _entry(flag: click.Option) -> str:
    meaning, _, described = (flag.help or "").partition("  [default: ")
    names = ", ".join([*flag.opts, *flag.secondary_opts])
    usage = names if flag.is_flag else f"{names} {flag.make_metavar(_ROOT).strip('[]')}"
    default = described.removesuffix("]")
    if flag.required:
        default = "required"
    elif isinstance(flag.default, str | int | float) and not flag.is_flag:
        default = f"`{flag.default}`"
    return f"- `{usage}`{'' if flag.envvar else '†'}{f' ({default})' if default else ''}: {meaning}"


def _entries(command: click.Command) -> dict[str, str]:
    """Each flag's line on the page, and its long name."""
    return {
        _entry(flag): max(flag.opts, key=len) for flag in command.params if isinstance(flag, click.Option)
    }


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _section(name: str, shared: dict[str, dict[str, str]], anchors: dict[str, str]) -> Iterator[str]:
    """`anchors` says where each entry is described, and gains this command's own."""
    command = podcourier.get_command(_ROOT, name)
    assert command is not None
    summary = " ".join(inspect.cleandoc(command.help or "").partition("\n\n")[0].split())
    arguments = command.collect_usage_pieces(click.Context(command, _ROOT))[1:]
    yield f"### `{name}`"
    yield f"`{' '.join([name, *arguments])}`: {summary}" if arguments else summary

    entries = _entries(command)
    groups = [title for title, members in shared.items() if members.keys() <= entries.keys()]
    rest = [entry for entry in entries if not any(entry in shared[title] for title in groups)]
    own = [entry for entry in rest if entry not in anchors]
    links = [f"[`{entries[entry]}`](#{anchors[entry]})" for entry in rest if entry in anchors]
    if groups:
        links.append(f"the {_listed([f'[{title}](#{title}-flags)' for title in groups])} flags")
    anchors |= dict.fromkeys(own, name)
    if own:
        yield "\n".join(own)
    if links:
        yield f"It {'also ' if own else ''}takes {_listed(links)}."


def page() -> str:
    shared = {title: _entries(click.command()(add(lambda: None))) for title, add in _SHARED.items()}
    anchors = {entry: f"{title}-flags" for title, entries in shared.items() for entry in entries}
    parts = [_OPENING, *(part for name in COMMANDS for part in _section(name, shared, anchors))]
    parts.append("## Shared flags")
    parts += ["\n".join([f"### {title.title()} flags\n", *entries]) for title, entries in shared.items()]
    return f"{PAGE.read_text().partition(_HEADING)[0]}{_HEADING}\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
