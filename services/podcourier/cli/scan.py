"""`podcourier scan`: what an edge would report."""

from operator import itemgetter

import click
import orjson

from podcourier.cli.options.common import log_options, option
from podcourier.cli.options.source import reading_options, source_option
from podcourier.edge.sources.settings import SourceSettings
from podcourier.errors import PodcourierError
from podcourier_schemas.kubernetes import Json

_HEADERS = ("NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS")
_WIDE_HEADERS = (*_HEADERS, "IP", "UID", "HEALTH", "CAUSE")


def _row(record: Json) -> tuple[object, ...]:
    from podcourier_schemas.columns import kubectl_columns

    columns = kubectl_columns(record["Status"], record.get("Pod"))
    ready, ip = columns.ready_of_total, record["Status"].get("podIP")
    return record["Namespace"], record["Name"], ready, columns.status, columns.restarts, ip, record["UID"]


def _print(records: list[Json], output: str) -> None:
    from podcourier.cli.output.formats import print_json, print_yaml
    from podcourier.cli.output.tables import print_table
    from podcourier_schemas.health.siblings import site_health

    if output in ("json", "yaml"):
        with_sorted_keys = (orjson.loads(orjson.dumps(each, option=orjson.OPT_SORT_KEYS)) for each in records)
        (print_json if output == "json" else print_yaml)(with_sorted_keys)
    elif records:
        headers = _WIDE_HEADERS if output == "wide" else _HEADERS
        judged = site_health("", records)
        rows = ((*_row(each), judged[each["UID"]].health, judged[each["UID"]].cause) for each in records)
        print_table(headers, (row[: len(headers)] for row in rows))
    else:
        click.echo("No pods found.", err=True)


@click.command()
@click.argument("named", metavar="[SOURCE]...", nargs=-1)
@option(
    "-o",
    "--output",
    type=click.Choice(["table", "wide", "json", "yaml"], case_sensitive=False),
    default="table",
    help="JSON and YAML show each pod in full.",
)
@source_option
@log_options
@reading_options
def command(named: tuple[str, ...], output: str, sources: SourceSettings) -> None:
    """Show what an edge would report, with no broker.

    JSON and YAML are a list of the records. If a source fails, the rest is printed and the exit code is 1.

    \b
    Examples:
      podcourier scan
      podcourier scan file:pods.yaml -o json
      podcourier scan file:/etc/kubernetes/manifests cri
      kubectl get pods -A -o json | podcourier scan -
    """
    from dataclasses import replace

    from podcourier.edge.collector import Collector

    given_by = click.get_current_context().get_parameter_source("source")
    is_flag = given_by is click.core.ParameterSource.COMMANDLINE
    specs = named + sources.specs if is_flag or not named else named
    snapshot = Collector(replace(sources, specs=specs)).read_once()
    if snapshot.records or not snapshot.error:
        _print(sorted(snapshot.records.values(), key=itemgetter("Namespace", "Name", "UID")), output)
    if error := snapshot.any_error:
        raise PodcourierError(f"{error}.")
