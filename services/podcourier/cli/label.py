"""`podcourier label`."""

import sys
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from podcourier.cli.options.common import db_option
from podcourier.cli.options.values import PATH
from podcourier.errors import UsageError
from podcourier.text.terminal import counted, some_of

if TYPE_CHECKING:
    from podcourier.cloud.labels.edits import Edit


def _from_words(words: tuple[str, ...]) -> dict[str, "Edit"]:
    from podcourier.cloud.labels.edits import checked_node, parse_edit

    changes = [word for word in words if "=" in word or word.endswith("-")]
    nodes = " ".join(word for word in words if word not in changes).replace(",", " ").split()
    if not nodes or not changes:
        raise click.UsageError("Give nodes and labels, like shop-17 region=north pilot-, or give -f FILE.")
    if list(words[-len(changes) :]) != changes:
        raise click.UsageError("Give the nodes first, then the labels. Put a value with a space in quotes.")
    if len(nodes) > 1 and nodes[0] in ("node", "nodes"):  # kubectl's habit would add a site of that name.
        raise click.UsageError(f"Only sites have labels here, so leave out the word {nodes[0]!r}.")
    return dict.fromkeys(map(checked_node, nodes), parse_edit(changes))


def _from_file(path: Path) -> dict[str, "Edit"]:
    from podcourier.cloud.labels.spreadsheet import MAX_BYTES, read_spreadsheet

    is_stdin = str(path) == "-"
    try:
        with nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as file:
            saved = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give -f a CSV file.") from None
    return read_spreadsheet(saved, "The input" if is_stdin else str(path))


@click.command(short_help="Set and remove sites' labels.")
@click.argument("words", metavar="[NODE... KEY=VALUE... KEY-...]", nargs=-1)
@click.option(
    "-f", "--file", type=PATH, help="A CSV with a column `node` and one for each label, or - for stdin."
)
@db_option
def command(words: tuple[str, ...], file: Path | None, db: str | None) -> None:
    """Set and remove sites' labels, which --node-selector and the rules choose sites by.

    KEY- removes a label, as does an empty cell of the CSV. Other labels stay. A site that has not reported
    yet is added as `unseen`. If anything is wrong, nothing is changed.

    \b
    Examples:
      podcourier label shop-17 shop-18 kind=shop region=north
      podcourier label shop-17 pilot-
      podcourier label -f sites.csv
    """
    from podcourier.cloud.labels.writing import label_sites
    from podcourier.cloud.store.database import open_store

    if file and words:
        raise click.UsageError("Give either -f FILE, or nodes and labels.")
    edits = _from_file(file) if file else _from_words(words)
    with closing(open_store(db)) as database:
        outcome = label_sites(database, edits)
    click.echo(f"Changed the labels of {len(outcome.changed):,} of {counted(len(edits), 'site')}.")
    if outcome.added:
        click.echo(
            f"New in {database}: {some_of(outcome.added)}. `podcourier forget` removes a mistyped one."
        )
    if outcome.unknown:
        unknown = some_of(outcome.unknown)
        click.echo(f"The fleet has no node {unknown}. `podcourier get nodes` lists those it has.", err=True)
