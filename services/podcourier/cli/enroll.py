"""`podcourier enroll`."""

import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from podcourier.cli.options.common import is_from_variable, option
from podcourier.cli.options.source import PATTERN
from podcourier.cli.options.values import DURATION, PATH
from podcourier.cli.output.tables import age
from podcourier.enroll.identities import BROKER, CLOUD, site_name
from podcourier.enroll.settings import DEFAULT_IMAGE, DEFAULT_LIFETIME_DAYS, EnrollFlags, FleetSettings
from podcourier.link.topics import DEFAULT_PREFIX
from podcourier.text.terminal import some_of

if TYPE_CHECKING:
    from podcourier.enroll.fleet import EnrollResult
    from podcourier.enroll.ledger import Ledger


@click.command()
@click.argument("sites", metavar="[SITE]...", nargs=-1)
@option("--out", type=PATH, required=True, metavar="DIR", help="The fleet's folder. It holds the CA's key.")
@option("--broker", metavar="URL", help="Where sites reach the broker.  [default: mqtts://THIS-HOST:8883]")
@option("--broker-name", multiple=True, metavar="HOST", help="Another name or address of the broker.")
@option("--topic-prefix", help=f"What every topic starts with, before /v1.  [default: {DEFAULT_PREFIX}]")
@option("--image", help=f"The image that Compose and k3s sites run.  [default: {DEFAULT_IMAGE}]")
@option(
    "--crash-logs/--no-crash-logs",
    default=None,
    help="Whether sites send each crash's last lines.  [default: they do not]",
)
@option("--redact", type=PATTERN, multiple=True, help="What else sites hide in those lines. Repeatable.")
@option(
    "--valid-for",
    type=DURATION,
    default=f"{DEFAULT_LIFETIME_DAYS}d",
    help="How long new certificates last. With no SITE, also those of sites that join.",
)
@option("--renew", is_flag=True, help="New keys for these sites; with none, for the broker, cloud and feed.")
@option("--db", metavar="URL", help="Also list the sites in this store, as unseen until they report.")
def command(
    sites: tuple[str, ...],
    out: Path,
    broker: str | None,
    broker_name: tuple[str, ...],
    topic_prefix: str | None,
    image: str | None,
    crash_logs: bool | None,
    redact: tuple[str, ...],
    valid_for: float,
    renew: bool,
    db: str | None,
) -> None:
    """Issue certificates and settings for sites, broker and cloud.

    It can be repeated: DIR keeps its CA, its sites' keys and the flags that describe the fleet.

    \b
    Examples:
      podcourier enroll shop-1 shop-2 --out fleet --broker mqtts://mqtt.example.com:8883
      podcourier enroll shop-3 --out fleet --db postgres://podcourier@db/podcourier
      podcourier enroll shop-1 --out fleet --renew
    """
    from podcourier.enroll.authority import read_authority
    from podcourier.enroll.fleet import enroll

    nodes = list(dict.fromkeys(map(site_name, sites)))
    is_new_fleet = not os.path.exists(out / "ca" / "ledger.json")
    given: dict[str, Any] = {"broker": broker, "topic_prefix": topic_prefix, "image": image}
    given |= {"crash_logs": crash_logs, "redact": redact}
    # Changing one of these rewrites every site's folder, so in a fleet that exists it takes a flag.
    ignored = {name: given.pop(name) for name in list(given) if is_from_variable(name) and not is_new_fleet}
    flags = EnrollFlags.parse(given.get("broker"), broker_name, given.get("topic_prefix"), given.get("image"))
    flags = replace(flags, crash_logs=given.get("crash_logs"), redact=given.get("redact", ()))
    source = click.get_current_context().get_parameter_source("valid_for")
    for_joining = source is ParameterSource.COMMANDLINE and not nodes and not renew
    may_move = not is_new_fleet and (flags.address or flags.topic_prefix)
    before = read_authority(out).ledger if may_move else None
    with ExitStack() as cleanup:
        database = None
        if db is not None:
            from podcourier.cloud.store.database import open_store

            # Open the store first, so that a wrong --db fails before any certificate is issued.
            database = cleanup.enter_context(closing(open_store(db)))
        settings, written = enroll(
            out,
            nodes,
            flags,
            renew=renew,
            valid_for=valid_for,
            now=datetime.now(UTC),
            also_for_joining=for_joining,
        )
        if database and nodes:
            from podcourier.cloud.ingest.nodes.queries import enroll_nodes

            enroll_nodes(database, nodes)
    width = max(len(str(each.holder.folder)) for each in written)
    for each in written:
        click.echo(f"{each.holder.folder!s:{width}}  {each.outcome:9}  valid until {each.expires:%Y-%m-%d}")
    if is_new_fleet:
        click.echo(f"\nThis is a new fleet, with a new CA. Back up {out / 'ca'}.", err=True)
    if for_joining:
        click.echo(f"Sites that join get certificates for {age(valid_for)}.", err=True)
    if own := [each.holder.name for each in written if each.outcome in ("joined", "renewed")]:
        cure = "For another box under such a name, run `podcourier invite --replace SITE`."
        click.echo(f"No folder was written for {some_of(own)}: only the site has its key. {cure}", err=True)
    kept = vars(settings) | {"broker": settings.url}
    for name in [name for name, value in ignored.items() if value != kept[name]]:
        cure = f"To change that for every site, give --{name.replace('_', '-')}."
        shown = kept[name] if isinstance(kept[name], str) else "its own choice"
        click.echo(f"PODCOURIER_{name.upper()} was not used: the fleet keeps {shown}. {cure}", err=True)
    for step in _next_steps(settings.url, written, has_store=db is not None):
        click.echo(step, err=True)
    if before and (joined := _joined_with_old_address(before, settings)):
        click.echo(
            f"  boxes   {some_of(joined)} joined with the old address or prefix. At each, run install.sh again "
            "from an invitation's folder.",
            err=True,
        )


def _joined_with_old_address(before: "Ledger", settings: FleetSettings) -> list[str]:
    if (before.settings.url, before.settings.topic_prefix) == (settings.url, settings.topic_prefix):
        return []
    return sorted(key.name for key in before.unrevoked_keys() if key.join)


def _next_steps(url: str, written: "list[EnrollResult]", *, has_store: bool) -> Iterator[str]:
    changed = [each.holder for each in written if each.outcome in ("issued", "updated")]
    yield f"\nThe broker is {url}. " + ("Next:" if changed else "Nothing needs installing.")
    for holder in changed:
        folder = shlex.quote(str(holder.folder))
        if holder.name == BROKER:
            yield f"  broker  sudo {folder}/install.sh, or restart `mosquitto -c {folder}/mosquitto.conf`"
        elif holder.name == CLOUD:
            store = " --db THE-SAME-STORE" if has_store else ""  # Its URL may hold a password.
            yield f"  cloud   cd {folder} && set -a && . ./cloud.env && podcourier cloud{store}"
    if any(holder.is_site for holder in changed):
        yield "  sites   copy each folder to its site, and in it run: sudo ./install.sh systemd, compose or k3s"
