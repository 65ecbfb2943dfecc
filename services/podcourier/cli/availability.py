"""`podcourier availability`."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from podcourier.cli.options import read
from podcourier.cli.output import layouts
from podcourier.cli.output.listing import Listing
from podcourier.cli.output.progress import Progress

if TYPE_CHECKING:
    from podcourier.cloud.queries.selection.filters import Filter


@click.command(short_help="Say how long workloads were up and down.")
@click.option("--since", type=read.TIME, required=True, help="From this time: 30d, or 2026-03-01.")
@click.option("--until", type=read.TIME, help="Up to this time.  [default: now]")
@click.option(
    "--by",
    metavar="workload|node|day|LABEL",
    help="Add up by workload, by node, by day in UTC, or by a label of sites.  [default: each workload at each node]",
)
@read.node_options
@read.workload_option
@read.output_options
def command(
    since: datetime,
    until: datetime | None,
    by: str | None,
    wanted: "Filter",
    workload: str | None,
    db: str | None,
    output: str,
    no_headers: bool,
) -> None:
    """Say for how many seconds workloads were up, down, unknown, and closed or in a planned silence.

    PERCENT is the time up, out of the time up or down. Degraded counts as up, and missing as down. A time
    is UTC unless it names a zone, and a date means the start of that day.

    \b
    Examples:
      podcourier availability --since 30d --workload till
      podcourier availability --since 2026-03-01 --until 2026-04-01 --by region -o csv
    """
    from podcourier.cloud.queries.availability.report import GROUPS, availability, columns_of, grouping

    if since >= (until or datetime.now(UTC)):
        raise click.UsageError(f"--since must be earlier than {'--until' if until else 'now'}.")
    by, wanted = grouping(by), replace(wanted, workload=workload or None)
    database, columns = read.open_database(db, wanted.nodes, wanted.node_selector), columns_of(by)
    listing = Listing(output, columns, layouts.plain(*columns), no_headers)
    with Progress() as progress:
        with database.reading() as connection:
            rows = availability(connection, wanted, since, until, by).rows
        listing.print(rows, "Nothing is known of that time.\n", progress)
    if by and by not in GROUPS and [row[columns[0]] for row in rows] == [None]:
        click.echo(
            f"No site has the label {by}. `podcourier get nodes --show-labels` lists labels.", err=True
        )
