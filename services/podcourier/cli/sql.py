"""`podcourier sql`."""

import sys
from collections.abc import Sequence
from itertools import count
from operator import itemgetter

import click

from podcourier.cli.options.read import open_database, output_options
from podcourier.cli.output.layouts import Layout
from podcourier.cli.output.listing import TABLES, Listing
from podcourier.cli.output.progress import Progress
from podcourier.cli.output.spool import spooled_stdout
from podcourier.text.row_text import cell_value
from podcourier.text.saved_text import decode_saved


class _SqlCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Keep a query that starts with a `--` comment from being parsed as a flag."""
        args = [f" {arg}" if arg.startswith("--") and "\n" in arg else arg for arg in args]
        return super().parse_args(ctx, args)


def _unique_names(columns: Sequence[str]) -> list[str]:
    """A second `name` becomes `name_2`, so that no value is lost from a row."""
    names: list[str] = []
    for column in columns:
        spare = (name for number in count(2) if (name := f"{column}_{number}") not in (*names, *columns))
        names.append(next(spare) if column in names else column)
    return names


@click.command(cls=_SqlCommand, short_help="Run one SQL query on the store. It only reads.")
@click.argument("query")
@output_options
def command(query: str, db: str | None, output: str, no_headers: bool) -> None:
    """Run one SQL query on the store, or with - the one on standard input. It only reads.

    The store has pods, containers, history, nodes, node_history, workloads, workload_history, crashes,
    incidents and rejects. docs/reference/sql.md lists their columns.

    \b
    Examples:
      podcourier sql "SELECT node, name, status FROM pods WHERE NOT ready"
      podcourier sql "SELECT image, count(*) FROM containers GROUP BY image" -o csv
      podcourier sql - < report.sql
    """
    from podcourier.cloud.queries.fetching.statements import run_query

    statement = decode_saved(sys.stdin.buffer.read()) if query == "-" else query
    with Progress() as progress, spooled_stdout(), run_query(open_database(db), statement) as result:
        columns = _unique_names(result.columns)
        headers = _unique_names([column.upper() for column in columns])
        layout: Layout = dict(zip(headers, map(itemgetter, columns), strict=True))
        values = (map(cell_value, row) for row in result.rows) if output in TABLES else result.rows
        rows = (dict(zip(columns, row, strict=True)) for row in values)
        Listing(output, columns, layout, no_headers).print(rows, "No rows.\n", progress)
