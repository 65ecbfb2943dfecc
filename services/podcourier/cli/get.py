"""`podcourier get`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click

from podcourier.cli.options import read
from podcourier.cli.options.common import option
from podcourier.cli.output import layouts
from podcourier.cli.output.listing import TABLES, Listing
from podcourier.cli.output.progress import Progress
from podcourier.errors import PodcourierError

if TYPE_CHECKING:
    from podcourier.cloud.queries.selection.filters import Filter

_NAME_COLUMNS = {"pods": "name", "containers": "pod", "nodes": "node"}
_KINDS = {alias: kind for kind in _NAME_COLUMNS for alias in (kind, kind[:-1], kind[:2])}


def _kind_and_names(word: str, names: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    alias, _, name = word.partition("/")
    if alias.lower() not in _KINDS:
        raise click.UsageError(f"There is no kind {alias!r}. Get pods, containers or nodes.")
    kind = _KINDS[alias.lower()]
    given = [other.removeprefix(f"{alias}/") for other in (name, *names) if other]
    return kind, tuple(map(str.lower, given) if kind == "nodes" else given)


def _discarding_found(missing: set[str], column: str, rows: Iterable[layouts.Row]) -> Iterator[layouts.Row]:
    for row in rows:
        missing.discard(row[column])
        yield row


@click.command(short_help="List the pods, containers or nodes in the store.")
@click.argument(
    "kind",
    metavar="pods|containers|nodes",
    type=read.NAME,
    shell_complete=lambda ctx, param, prefix: [kind for kind in _NAME_COLUMNS if kind.startswith(prefix)],
)
@click.argument("names", metavar="[NAME]...", nargs=-1, type=read.NAME, shell_complete=read.complete_names)
@read.filter_options
@option("--not-ready", is_flag=True, help="Only what is not ready, or is stale. Completed pods are left out.")
@option("--show-labels", is_flag=True, help="Add the pods' labels to the table.")
@read.output_options
def command(
    kind: str,
    names: tuple[str, ...],
    wanted: "Filter",
    watch: bool,
    not_ready: bool,
    show_labels: bool,
    db: str | None,
    output: str,
    no_headers: bool,
) -> None:
    """List the pods, containers or nodes in the store, from every node and namespace.

    A row marked stale is the last known state: its node is silent, or cannot read its source.
    SINCE is how long a pod has been ready, or not ready; with --not-ready, a stale pod that was ready
    counts from its node's last report. For containers, NAME is their pod's name. Nodes are filtered by
    the pods that they have.

    \b
    Examples:
      podcourier get pods --not-ready
      podcourier get po -n shop -l app=pos --node shop-17 -o wide
      podcourier get containers --workload pos -o csv
      podcourier get nodes --watch
    """
    from podcourier.cloud.queries import nodes, pods
    from podcourier.cloud.queries.fetching.rows import stream
    from podcourier.cloud.queries.fetching.tailing import tail_live

    kind, names = _kind_and_names(kind, names)
    unhealthy = ("stale",) if kind == "nodes" else ("not-ready", "stale")
    wanted = replace(wanted, names=names, health=unhealthy if not_ready else ())
    layout = layouts.NARROW[kind] | (layouts.WIDE[kind] if output == "wide" else {})
    if kind == "pods":
        layout |= (layouts.NOT_READY_SINCE if not_ready else {}) | (layouts.LABELS if show_labels else {})

    database = read.open_database(db, wanted.nodes)
    selects = {"pods": pods.select_pods, "containers": pods.select_containers, "nodes": nodes.select_nodes}
    query_of = partial(selects[kind], for_table=output in TABLES)
    query = query_of(wanted)
    listing = Listing(output, query.selected_columns.keys(), layout, no_headers)
    if watch:
        with_forwarding = kind == "pods" and output != "table"
        listing.watch(tail_live(database, query_of, wanted, with_forwarding))
    missing = set() if not_ready else set(names)
    with Progress() as progress:
        rows = _discarding_found(missing, _NAME_COLUMNS[kind], stream(database, query))
        listing.print(rows, "" if missing else f"No {kind} found.\n", progress)
    if missing:
        listed = "nodes" if kind == "nodes" else "pods"
        quoted = ", ".join(map(repr, sorted(missing)))
        raise PodcourierError(
            f"{listed} {quoted} not found. `podcourier get {listed}` lists those there are."
        )
