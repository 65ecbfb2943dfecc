"""`podcourier history`."""

import re
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

import click

from podcourier.cli.options import read
from podcourier.cli.options.common import option
from podcourier.cli.output import layouts
from podcourier.cli.output.listing import TABLES, Listing
from podcourier.cli.output.progress import Progress

if TYPE_CHECKING:
    from podcourier.cloud.queries.selection.filters import Filter


@click.command(short_help="List what happened to pods, or what ran at a given time.")
@click.argument("names", metavar="[NAME]...", nargs=-1, type=read.NAME, shell_complete=read.complete_names)
@read.filter_options
@option("--since", type=read.TIME, help="Only changes from this time on.")
@option("--at", type=read.TIME, help="In place of the changes, each pod as it was at this time.")
@read.output_options
def command(
    names: tuple[str, ...],
    wanted: "Filter",
    watch: bool,
    since: datetime | None,
    at: datetime | None,
    db: str | None,
    output: str,
    no_headers: bool,
) -> None:
    """List each change of the pods with that NAME, or of all pods, in each node's order.

    TIME is when the change happened, by the cloud's clock, and DELAY is how much later the cloud received
    it. Give a time as how long ago (90m, 2d), or as 2026-03-01T14:30, which is UTC unless it names a zone.
    `-o wide` adds the images and the cause. With --at, a pod reads PoweredOff if its machine was off then,
    and Unknown if its site has been silent since before then.

    \b
    Examples:
      podcourier history pos-0 --node shop-17
      podcourier history --node shop-17 --since 2h
      podcourier history --node shop-17 --at 2026-03-01T14:30+01:00
    """
    from podcourier.cloud.queries.fetching.rows import stream
    from podcourier.cloud.queries.fetching.tailing import tail_history
    from podcourier.cloud.queries.pods import history

    if at and (since or watch):
        raise click.UsageError("--at shows one moment, so it goes with neither --since nor --watch.")
    wanted = replace(wanted, since=since, names=tuple(re.sub("^(po|pods?)/", "", name) for name in names))
    layout = layouts.HISTORY | (layouts.WIDE["history"] if output == "wide" else {})
    with_status = output not in TABLES

    database = read.open_database(db, wanted.nodes, wanted.node_selector)
    changes = partial(history.select_changes, with_status=with_status)
    query = history.select_pods_at(wanted, at, with_status) if at else changes(wanted)
    listing = Listing(output, query.selected_columns.keys(), layout, no_headers)
    if watch:
        listing.watch(tail_history(database, changes, wanted))
    hint = " NAME is a pod's whole name; for a service or Deployment, use --workload." if names else ""
    with Progress() as progress:
        listing.print(stream(database, query), f"No history found.{hint}\n", progress)
