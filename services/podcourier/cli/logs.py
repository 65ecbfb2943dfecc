"""`podcourier logs`."""

import sys
from typing import Any

import click

from podcourier.cli.options import read
from podcourier.cli.options.common import db_option
from podcourier.errors import PodcourierError
from podcourier.text.terminal import printable, printable_lines
from podcourier_schemas.times import format_time


def _describe(crash: dict[str, Any]) -> str:
    from podcourier.cloud.queries.crashes.listing import crashed_with

    who = f"container {crash['container']} of {crash['namespace']}/{crash['pod']}"
    return f"{who} {crashed_with(crash['exit_code'], crash['reason'])} at {format_time(crash['happened_at'])}"


@click.command(short_help="Print the last lines of a pod's or workload's newest crash.")
@click.argument("name", type=read.NAME, shell_complete=read.complete_names)
@click.option(
    "--node",
    required=True,
    type=read.NAME,
    shell_complete=read.complete_names,
    help="The site where it crashed.",
)
@click.option("-c", "--container", type=read.NAME, help="Only this container.  [default: the last to crash]")
@click.option("-n", "--namespace", type=read.NAME, help="Only this namespace.  [default: all]")
@db_option
def command(name: str, node: str, container: str | None, namespace: str | None, db: str | None) -> None:
    """Print the last lines of the newest crash of a pod or workload, even one that was removed.

    The lines come from the store, so the site may be offline. Its edge must have run with --crash-logs.
    Which crash it was goes to stderr. The exit code is 1 if there is no crash, or if it has no log.

    \b
    Examples:
      podcourier logs till --node shop-17
      podcourier logs pos-7d9c5b-x2x4q --node shop-17 -c migrate
    """
    from podcourier.cloud.queries.crashes.listing import select_newest_crashes, why_no_log
    from podcourier.cloud.queries.fetching.rows import stream
    from podcourier.cloud.queries.selection.filters import Filter

    wanted = Filter(names=(name,), nodes=(node.lower(),), namespace=namespace or None)
    database = read.open_database(db, wanted.nodes)
    found = list(stream(database, select_newest_crashes(wanted, container or None)))
    if not found:
        whose = f"container {container!r} of {name!r}" if container else repr(name)
        raise PodcourierError(
            f"No crash of {whose} at {node} is on record. `podcourier get crashes --node {node}` lists those that are."
        )
    [crash] = found
    if why := why_no_log(crash["log"]):
        earlier = f"`podcourier get crashes {name} --node {node} -o yaml` shows any earlier crash's log."
        raise PodcourierError(f"The {_describe(crash)}. There is no log: {why}. {earlier}")
    print(printable(f"The {_describe(crash)}. Its last lines:"), file=sys.stderr, flush=True)
    sys.stdout.write(printable_lines(crash["log"]))
