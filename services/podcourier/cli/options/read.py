"""The flags of the commands that read the store."""

import functools
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from podcourier.cli.options.common import Command, db_option, option
from podcourier.errors import PodcourierError, UsageError
from podcourier.text.typed_times import parse_typed_time

if TYPE_CHECKING:
    from podcourier.cloud.queries.selection.filters import Filter
    from podcourier.cloud.store.database import Database

_MAX_COMPLETIONS = 200


class _NameType(click.ParamType[str]):
    name = "name"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in value):
            self.fail(f"{value!r} holds a character that no name has. Check how it was typed.", param, ctx)
        return str(value)


class _TimeType(click.ParamType[datetime]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            return parse_typed_time(str(value), datetime.now(UTC))
        except UsageError as error:
            self.fail(str(error), param, ctx)


NAME = _NameType()
TIME = _TimeType()


def open_database(
    db: str | None, nodes: tuple[str, ...] = (), node_selector: str | None = None
) -> "Database":
    """Open the store until the command ends. Warn of sites that it lacks: no rows could pass for no problems."""
    from podcourier.cloud.queries.fetching.rows import stream
    from podcourier.cloud.queries.nodes import select_nodes
    from podcourier.cloud.queries.selection.filters import Filter
    from podcourier.cloud.store.database import read_store

    database = click.get_current_context().with_resource(closing(read_store(db)))
    known = (row["node"] for row in stream(database, select_nodes(Filter(nodes=nodes))))
    if nodes and (unknown := set(nodes).difference(known)):
        quoted = " or ".join(map(repr, sorted(unknown)))
        click.echo(f"The fleet has no node {quoted}. `podcourier get nodes` lists those it has.", err=True)
    if node_selector and not list(
        stream(database, select_nodes(Filter(node_selector=node_selector)).limit(1))
    ):
        cure = "`podcourier get nodes --show-labels` lists their labels."
        click.echo(f"No site matches {node_selector!r}. {cure}", err=True)
    return database


def complete_names(ctx: click.Context, param: click.Parameter, prefix: str) -> list[CompletionItem]:
    """Shell completion of node, workload or pod names. It offers none if the store cannot be read."""
    from podcourier.cloud.queries.fetching.rows import values_with_prefix
    from podcourier.cloud.store.database import read_store
    from podcourier.cloud.store.schema import views

    kind = "no" if param.name == "nodes" else str(ctx.params.get("kind"))[:2]
    column = {"no": views.nodes.c.node, "wo": views.workloads.c.workload}.get(kind, views.pods.c.name)
    try:
        names = values_with_prefix(read_store(ctx.params.get("db")), column, prefix, _MAX_COMPLETIONS)
    except PodcourierError:
        return []
    # Some shells insert a completion unquoted, and a site chooses its pods' names.
    return [CompletionItem(name) for name in names if name.translate(dict.fromkeys(b"-_.")).isalnum()]


def output_options(command: Command) -> Command:
    formats = click.Choice(["table", "wide", "json", "yaml", "csv"], case_sensitive=False)
    output = option("-o", "--output", type=formats, default="table", help="JSON and YAML are a list of rows.")
    no_headers = option("--no-headers", is_flag=True, help="Leave out the first line of a table or of CSV.")
    return db_option(output(no_headers(command)))


node_selector_option = click.option(
    "--node-selector", help="Only sites with these labels: region=north,'kind in (shop,kiosk)'."
)
workload_option = option(
    "--workload", type=NAME, help="Only this workload, such as a Deployment or a Compose service."
)


def node_names(given: tuple[str, ...]) -> tuple[str, ...]:
    """The names in the values of --node."""
    return tuple(",".join(given).lower().replace(",", " ").split())


def node_options(command: Command) -> Command:
    """Add the flags that choose sites and a namespace, and pass them to the command as `wanted: Filter`."""

    @option(
        "--node",
        "nodes",
        type=NAME,
        multiple=True,
        shell_complete=complete_names,
        help="Only this node. For several, repeat it or use commas.",
    )
    @node_selector_option
    @option("-n", "--namespace", type=NAME, help="Only this namespace.  [default: all]")
    @option("-A", "--all-namespaces", is_flag=True, help="Every namespace, whatever --namespace says.")
    @functools.wraps(command)
    def with_sites(nodes: tuple[str, ...], namespace: str | None, all_namespaces: bool, **flags: Any) -> Any:
        from podcourier.cloud.queries.selection.filters import Filter

        wanted = Filter(
            nodes=node_names(nodes),
            node_selector=flags.pop("node_selector") or None,
            namespace=None if all_namespaces else namespace or None,
        )
        return command(wanted=wanted, **flags)

    return with_sites


def filter_options(command: Command) -> Command:
    """As `node_options`, with the flags that choose pods."""

    @node_options
    @option("-l", "--selector", help="Only pods with these labels: app=pos,'env in (a,b)','!canary'.")
    @workload_option
    @option("--uid", type=NAME, help="Only the pod with this UID.")
    @option("-w", "--watch", is_flag=True, help="Then print each change. JSON comes as one row on each line.")
    @functools.wraps(command)
    def with_filter(wanted: "Filter", **flags: Any) -> Any:
        given: dict[str, Any] = {name: flags.pop(name) or None for name in ("selector", "workload", "uid")}
        return command(wanted=replace(wanted, **given), **flags)

    return with_filter
