"""`python -m benchmarks [NAME]...`"""

import importlib
import time
from collections import defaultdict

import click
import pytest

from benchmarks.support.environment import Environment
from benchmarks.support.figures import Figure, machine, markdown, rewrite
from tests.support.manual import DOCS

NAMES = (
    "ingest",
    "region",
    "group",
    "noise",
    "sizing",
    "questions",
    "reports",
    "forwarding",
    "latency",
    "large_site",
    "backlogs",
    "link",
    "edge",
    "edge_change",
)
_PAGE = DOCS / "development/performance.md"


def _run(name: str, scale: float) -> dict[str, list[Figure]]:
    """Print each figure as it comes, and return them by table."""
    benchmark = importlib.import_module(f"benchmarks.{name}")
    click.secho(f"\n{name}: {(benchmark.__doc__ or '').splitlines()[0]}", bold=True)
    started, tables = time.monotonic(), defaultdict(list)
    with Environment(scale) as env:
        for figure in benchmark.measure(env):
            click.echo(f"  {figure}")
            tables[figure.table or name].append(figure)
    click.echo(f"  ({time.monotonic() - started:.0f} s)")
    return tables


@click.command(epilog=f"NAME is one of: {', '.join(NAMES)}. With none, all run.")
@click.argument("names", metavar="[NAME]...", nargs=-1, type=click.Choice(NAMES))
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="0.05 for a quick look.")
@click.option("--write", is_flag=True, help="Put the figures into docs/development/performance.md.")
def main(names: tuple[str, ...], scale: float, write: bool) -> None:
    """Measure podcourier. The machine should be doing nothing else."""
    if write and scale != 1:
        raise click.UsageError("The manual holds full-size figures only. Leave out --scale or --write.")
    click.echo(machine())
    for name in names or NAMES:
        try:
            tables = _run(name, scale)
        except pytest.skip.Exception as reason:  # The tests' servers raise this if a program is missing.
            click.echo(f"  skipped: {reason}")
            continue
        if write:
            rewrite(_PAGE, "machine", f"{machine()}.")
            for table, figures in tables.items():
                rewrite(_PAGE, table, markdown(figures))


if __name__ == "__main__":
    main()
