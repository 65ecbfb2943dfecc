"""`podcourier get`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from podcourier.cli.options import read
from podcourier.cli.options.common import option
from podcourier.cli.output import layouts
from podcourier.cli.output.listing import TABLES, Listing
from podcourier.cli.output.progress import Progress
from podcourier.errors import PodcourierError

if TYPE_CHECKING:
    from podcourier.cloud.queries.fetching.tailing import QueryOf
    from podcourier.cloud.queries.selection.filters import Filter

_SINGULARS = {
    "pods": "pod",
    "containers": "container",
    "nodes": "node",
    "workloads": "workload",
    "crashes": "crash",
    "incidents": "incident",
}
_KINDS = {alias: kind for kind, singular in _SINGULARS.items() for alias in (kind, singular, kind[:2])}
# It is an error if no row has a NAME that was given. It is normal to have no crash or incident.
_NAME_COLUMNS = {"pods": "name", "containers": "pod", "nodes": "node", "workloads": "workload"}


def _kind_and_names(word: str, names: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    alias, _, name = word.partition("/")
    if alias.lower() not in _KINDS:
        raise click.UsageError(
            f"There is no kind {alias!r}. Get pods, containers, nodes, workloads, crashes or incidents."
        )
    kind = _KINDS[alias.lower()]
    given = [other.removeprefix(f"{alias}/") for other in (name, *names) if other]
    return kind, tuple(map(str.lower, given) if kind == "nodes" else given)


def _query_of(kind: str, for_table: bool) -> "QueryOf":
    from podcourier.cloud.queries import nodes, workloads
    from podcourier.cloud.queries.crashes.listing import select_crashes
    from podcourier.cloud.queries.incidents.listing import select_incidents
    from podcourier.cloud.queries.pods.live import select_containers, select_pods

    queries: dict[str, QueryOf] = {
        "pods": partial(select_pods, for_table=for_table),
        "containers": partial(select_containers, for_table=for_table),
        "nodes": nodes.select_nodes,
        "workloads": workloads.select_workloads,
        "crashes": partial(select_crashes, for_table=for_table),
        "incidents": select_incidents,
    }
    return queries[kind]


def _layout(kind: str, output: str, not_ready: bool, show_labels: bool) -> layouts.Layout:
    layout = layouts.NARROW[kind] | (layouts.WIDE[kind] if output == "wide" else {})
    if not_ready and kind == "pods":
        layout |= layouts.NOT_READY
    if show_labels and kind in ("pods", "nodes"):
        layout |= layouts.LABELS
    return layouts.in_order(layout)


def _discarding_found(missing: set[str], column: str, rows: Iterable[Any]) -> Iterator[Any]:
    for row in rows:
        missing.discard(row[column])
        yield row


@click.command(short_help="List pods, containers, nodes, workloads, crashes or incidents.")
@click.argument(
    "kind",
    metavar="|".join(_SINGULARS),
    type=read.NAME,
    shell_complete=lambda ctx, param, prefix: [kind for kind in _SINGULARS if kind.startswith(prefix)],
)
@click.argument("names", metavar="[NAME]...", nargs=-1, type=read.NAME, shell_complete=read.complete_names)
@read.filter_options
@option(
    "--not-ready",
    is_flag=True,
    help="Only what is down or unknown. A node that is only degraded is left out.",
)
@click.option(
    "--since",
    type=read.TIME,
    help="Only crashes from this time on. For incidents, also those that ended since.",
)
@option("--show-labels", is_flag=True, help="Add the pods' or the nodes' labels to the table.")
@read.output_options
def command(
    kind: str,
    names: tuple[str, ...],
    wanted: "Filter",
    watch: bool,
    not_ready: bool,
    since: datetime | None,
    show_labels: bool,
    db: str | None,
    output: str,
    no_headers: bool,
) -> None:
    """List the pods, containers, nodes, workloads, crashes or open incidents, from every node and namespace.

    STATUS is what the site's runtime says, and HEALTH is podcourier's judgement of it. A row marked stale is
    the last known state, and its health is unknown. With --not-ready, SINCE is how long a pod has been down;
    a stale pod that was up counts from its node's last report. For containers NAME is their pod's name, for
    crashes their pod's or workload's, and for incidents an id, a kind, a node or a workload. -l and --uid select
    the nodes and workloads that have such a pod, and those workloads' incidents.

    \b
    Examples:
      podcourier get workloads --not-ready
      podcourier get po -n shop -l app=pos --node shop-17 -o wide
      podcourier get crashes --since 24h -o csv
      podcourier get incidents node-offline --since 7d
      podcourier get nodes --watch
    """
    from podcourier.cloud.queries.fetching.rows import stream
    from podcourier.cloud.queries.fetching.tailing import tail_crashes, tail_incidents, tail_live

    kind, names = _kind_and_names(kind, names)
    if since and kind not in ("crashes", "incidents"):
        raise click.UsageError(
            f"--since is for crashes and incidents: {kind} show the present. See `podcourier history`."
        )
    if not_ready and kind == "crashes":
        raise click.UsageError(
            "--not-ready is not for crashes, which are in the past. Narrow them by --since."
        )
    if not_ready and since:
        raise click.UsageError("--not-ready leaves only the open incidents. Give either it or --since.")
    wanted = replace(wanted, names=names, since=since, health=("down", "stale") if not_ready else ())

    database = read.open_database(db, wanted.nodes, wanted.node_selector)
    query_of = _query_of(kind, for_table=output in TABLES)
    query = query_of(wanted)
    layout = _layout(kind, output, not_ready, show_labels)
    listing = Listing(output, query.selected_columns.keys(), layout, no_headers)
    if watch and kind == "crashes":
        listing.watch(tail_crashes(database, query))
    if watch and kind == "incidents":
        listing.watch(tail_incidents(database, wanted))
    if watch:
        with_forwarding = kind == "pods" and output != "table"
        listing.watch(tail_live(database, query_of, wanted, with_forwarding))
    rows = stream(database, query)
    missing = set(names) if kind in _NAME_COLUMNS and not not_ready else set()
    if missing:
        rows = _discarding_found(missing, _NAME_COLUMNS[kind], rows)
    with Progress() as progress:
        listed = "open incidents" if kind == "incidents" and not since else kind
        listing.print(rows, "" if missing else f"No {listed} found.\n", progress)
    if missing:
        listed = "pods" if kind == "containers" else kind
        quoted = ", ".join(map(repr, sorted(missing)))
        raise PodcourierError(
            f"{listed} {quoted} not found. `podcourier get {listed}` lists those there are."
        )
