"""`podcourier signer`."""

from pathlib import Path

import click

from podcourier.cli.options.common import log_options, option
from podcourier.cli.options.values import PATH
from podcourier.cli.signals import stop_on_signals


@click.command(short_help="Admit invited boxes, and renew sites' certificates.")
@option(
    "--out",
    type=PATH,
    required=True,
    metavar="DIR",
    help="The folder that `enroll` wrote. It holds the CA's key.",
)
@option(
    "--db",
    metavar="URL",
    help="The store: joined sites get their labels there, and its sites' names are taken.",
)
@click.option(
    "--broker", metavar="URL", help="Where this machine reaches the broker.  [default: where sites do]"
)
@log_options
def command(out: Path, db: str | None, broker: str | None) -> None:
    """Run the signer: admit invited boxes, and renew sites' certificates.

    It is the one process that holds the CA's key. While it is off, sites report as always, and joins and
    renewals wait. `enroll`, `invite` and `forget` can run beside it.

    \b
    Examples:
      podcourier signer --out fleet
      podcourier signer --out fleet --db postgres://podcourier@db/podcourier
    """
    stop = stop_on_signals()

    from podcourier.enroll.signer.service import run_signer

    run_signer(out, db, broker, stop)
