"""`podcourier silence`."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from podcourier.cli.options import read
from podcourier.cli.options.values import DURATION
from podcourier.cli.output import layouts
from podcourier.cli.output.listing import Listing
from podcourier.cli.output.progress import Progress
from podcourier.text.terminal import counted, printable
from podcourier_schemas.names import NODE_RULE, is_node_name
from podcourier_schemas.times import format_time

if TYPE_CHECKING:
    from podcourier.cloud.queries.selection.filters import Filter
    from podcourier.cloud.store.database import Database

_MAX_REASON = 1000


def _scope(nodes: tuple[str, ...], node_selector: str | None, workload: str | None) -> "Filter":
    from podcourier.cloud.queries.selection.filters import Filter

    names = tuple(dict.fromkeys(read.node_names(nodes)))
    given = [("--node", each.replace(",", "")) for each in nodes]
    for flag, value in (*given, ("--node-selector", node_selector), ("--workload", workload)):
        if value is not None and not value.strip():  # A script's unset variable must not widen the silence.
            raise click.UsageError(f"{flag} is empty. Give it a value, or leave it out.")
    if names and node_selector:
        raise click.UsageError("Give either --node or --node-selector.")
    for name in names:
        if not is_node_name(name):
            raise click.UsageError(
                f"{name[:80]!r} cannot be a node's name, which is {NODE_RULE}. For the whole fleet, leave out --node."
            )
    return Filter(nodes=names, node_selector=node_selector, workload=workload)


def _open_for_writing(db: str | None) -> "Database":
    from podcourier.cloud.store.database import Database, read_store

    read_store(db).close()  # A mistyped --db must not make a new store.
    return click.get_current_context().with_resource(closing(Database(db)))


def _start(
    db: str | None, scope: "Filter", seconds: float, reason: str | None, planned: bool, output: str
) -> list[int]:
    from podcourier.cloud.silencing import start_silence

    if len(reason or "") > _MAX_REASON:
        raise click.UsageError(f"--reason is longer than {_MAX_REASON:,} characters. Shorten it.")
    started = start_silence(_open_for_writing(db), scope, seconds, reason or None, planned)
    if output == "table":
        what = f"{scope.workload} at " if scope.workload else ""
        chosen = f"{started.matching_sites:,} of {counted(started.all_sites, 'site')}"
        if not (scope.node_selector or scope.workload):
            chosen = "the whole fleet, and the cloud's own incidents,"
        until = f"until {format_time(started.until)}{', as planned time' if planned else ''}"
        for number, sites in zip(started.ids, scope.nodes or [chosen], strict=True):
            click.echo(printable(f"Silence {number} mutes {what}{sites} {until}."))
    for warning in started.warnings:
        click.echo(printable(f"{warning} The silence is stored all the same."), err=True)
    return started.ids


def _end(db: str | None, silence_id: int, output: str) -> list[int]:
    from podcourier.cloud.silencing import end_silence

    earlier = end_silence(_open_for_writing(db), silence_id)
    if output == "table":
        ended = f"had ended at {format_time(earlier)}" if earlier else "has ended"
        click.echo(f"Silence {silence_id} {ended}.")
    return [silence_id]


def _list(db: str | None, output: str, no_headers: bool, only: list[int] | None = None) -> None:
    from podcourier.cloud.queries.fetching.rows import stream
    from podcourier.cloud.queries.incidents.silences import select_silences

    query = select_silences(only)
    listing = Listing(output, query.selected_columns.keys(), layouts.SILENCES, no_headers)
    with Progress() as progress:
        listing.print(stream(read.open_database(db), query), "No silence is in force.\n", progress)


@click.command(short_help="Mute the incidents of sites or workloads for a time.")
@click.option(
    "--node",
    "nodes",
    type=read.NAME,
    multiple=True,
    shell_complete=read.complete_names,
    help="Only this site. For several, repeat it or use commas.",
)
@read.node_selector_option
@click.option("--workload", type=read.NAME, help="Only this workload, in any namespace. It may hold *.")
@click.option("--for", "seconds", type=DURATION, help="For how long, from now.")
@click.option("--reason", type=read.NAME, metavar="TEXT", help="Why, for those who read --list.")
@click.option("--planned", is_flag=True, help="Also leave this time out of availability.")
@click.option("--list", "lists", is_flag=True, help="List the silences that are in force.")
@click.option("--end", type=click.IntRange(1, 2**63 - 1), metavar="ID", help="End this silence now.")
@read.output_options
def command(
    nodes: tuple[str, ...],
    node_selector: str | None,
    workload: str | None,
    seconds: float | None,
    reason: str | None,
    planned: bool,
    lists: bool,
    end: int | None,
    db: str | None,
    output: str,
    no_headers: bool,
) -> None:
    """Mute the incidents of sites, of one workload or of the whole fleet, for a time.

    They are still recorded. A trouble that outlasts the silence is told after it. With no site and no
    workload, the cloud's own incidents are muted too. A site or a workload need not exist yet.

    \b
    Examples:
      podcourier silence --node shop-17 --for 2h --reason "new router" --planned
      podcourier silence --node-selector region=north --workload till --for 30m
      podcourier silence --for 15m --reason "new broker"
      podcourier silence --list
      podcourier silence --end 3
    """
    starts = (
        planned or bool(nodes) or any(flag is not None for flag in (node_selector, workload, seconds, reason))
    )
    if starts + lists + (end is not None) > 1:
        raise click.UsageError("--list and --end go alone. Leave out the other flags.")
    if lists:
        return _list(db, output, no_headers)
    if end is not None:
        ids = _end(db, end, output)
    elif seconds is None:
        raise click.UsageError("Say for how long, like --node shop-17 --for 2h, or give --list or --end ID.")
    else:
        ids = _start(db, _scope(nodes, node_selector, workload), seconds, reason, planned, output)
    if output != "table":
        _list(db, output, no_headers, ids)
