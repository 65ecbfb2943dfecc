"""`podcourier rollout status`."""

import re
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import click

from podcourier.cli.options import read
from podcourier.cli.options.values import DURATION_OR_ZERO
from podcourier.cli.output import layouts
from podcourier.cli.output.listing import Listing
from podcourier.cli.output.progress import Progress
from podcourier.cli.output.spool import StalledReader
from podcourier.errors import PodcourierError, Undecided, UsageError
from podcourier.text.terminal import counted, discard_stdout, printable

if TYPE_CHECKING:
    from podcourier.cloud.queries.rollout.verdict import Tally, Verdict
    from podcourier.cloud.queries.selection.filters import Filter

_POLL_S = 1.0
_PAUSE_FACTOR = 3  # The pause is this many times as long as a check took, which grows with the fleet.
_IMAGE = re.compile(r"(?!.*(?:[:/@]$|::|:@))[A-Za-z0-9\[][-\w.:/@+\[\]]*", re.ASCII)


class _Share(click.ParamType[Fraction]):
    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Fraction:
        found = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%", str(value).strip())
        if not found or not 0 < Fraction(found[1]) <= 100:
            self.fail(f"{value!r} is not a share above 0% and up to 100%. Write it like 95%.", param, ctx)
        return Fraction(found[1]) / 100


def _summary(tally: "Tally") -> str:
    if not tally.total:
        return (
            "No chosen site has or expects that workload. `podcourier get workloads` lists those there are."
        )
    others = "".join(f", {count:,} {state}" for state, count in tally.counts.items() if state != "passed")
    return f"Of {counted(tally.total, 'site')}, {tally.needed:,} must pass: {tally.counts['passed']:,} passed{others}."


def _wait(
    check: Callable[[], list["Verdict"]], share: Fraction, timeout: float
) -> tuple[list["Verdict"], "Tally"]:
    """Check until it is decided or the time is up, and say on stderr what changes."""
    from podcourier.cloud.queries.rollout.verdict import Tally
    from podcourier.cloud.store.errors import StoreUnavailable

    deadline, shown = time.monotonic() + timeout, ""
    while True:
        started = time.monotonic()
        try:
            verdicts = check()
        except UsageError:
            raise
        except PodcourierError as error:
            # Exit code 1 would tell the deployer that the image is bad.
            if started >= deadline or not isinstance(error, StoreUnavailable):
                raise Undecided(str(error)) from error
            news = str(error)
        else:
            tally = Tally(verdicts, share)
            if tally.has_passed or tally.has_failed or started >= deadline:
                return verdicts, tally
            news = _summary(tally)
        if news != shown:
            click.echo(printable(shown := news), err=True)
        now = time.monotonic()
        time.sleep(max(min(max(_POLL_S, (now - started) * _PAUSE_FACTOR), deadline - now), 0))


@click.command(short_help="Say whether an image has been rolled out, as a gate.")
@click.argument("verb", metavar="status", type=click.Choice(["status"]), expose_value=False)
@click.argument("workload", type=read.NAME)
@click.option("--image", required=True, help="The image that is being rolled out, by tag or by digest.")
@click.option("--for", "up_for", type=DURATION_OR_ZERO, default="10m", help="How long it must have been up.")
@click.option("--min", "share", type=_Share(), default="100%", help="The share of the sites that must pass.")
@click.option("--timeout", type=DURATION_OR_ZERO, default="0", help="How long to wait for a decision.")
@read.node_options
@read.output_options
def command(
    workload: str,
    image: str,
    up_for: float,
    share: Fraction,
    timeout: float,
    wanted: "Filter",
    db: str | None,
    output: str,
    no_headers: bool,
) -> None:
    """List the chosen sites that have or expect WORKLOAD, and say whether enough of them run the image.

    A site has passed when it has run the image, up, for long enough. It has failed when the image crashed
    there or cannot start. The exit code is 0 when enough have passed, 1 when too many have failed, else 75.

    \b
    Examples:
      podcourier rollout status till --image shop/till:2 --node-selector ring=pilot --timeout 30m
      podcourier rollout status till --image shop/till:2 --for 1h --min 95% -o json
    """
    from podcourier.cloud.queries.rollout.gate import Gate
    from podcourier.cloud.queries.rollout.verdict import Verdict

    if not _IMAGE.fullmatch(image):
        raise click.UsageError(f"--image {image!r} is not an image. Write it like shop/till:2.")
    wanted = replace(wanted, workload=workload.rpartition("/")[2])  # kubectl's is deployment/till.
    gate = Gate(wanted, image, timedelta(seconds=up_for))
    database = cache(partial(read.open_database, db, wanted.nodes, wanted.node_selector))
    verdicts, tally = _wait(lambda: gate.check(database()), share, timeout)
    try:
        with Progress() as progress:
            listing = Listing(output, Verdict._fields, layouts.ROLLOUT, no_headers)
            listing.print((each._asdict() for each in verdicts), "", progress)
            sys.stdout.flush()
    except (OSError, StalledReader) as error:  # The exit code must still give the verdict.
        discard_stdout()
        if not isinstance(error, BrokenPipeError):
            click.echo(f"Cannot write the list of sites: {error}", err=True)
    if tally.has_failed:
        raise PodcourierError(f"The roll-out has failed. {_summary(tally)}")
    if not tally.has_passed:
        raise Undecided(f"The roll-out has not passed{' in time' if timeout else ' yet'}. {_summary(tally)}")
    click.echo(f"The roll-out has passed. {_summary(tally)}", err=True)
