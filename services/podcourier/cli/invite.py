"""`podcourier invite`."""

import difflib
import shlex
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from podcourier.cli.options.common import option
from podcourier.cli.options.values import DURATION, PATH
from podcourier.cli.output.tables import age, print_table
from podcourier.enroll.identities import require_fits_certificate, site_name
from podcourier.errors import PodcourierError
from podcourier.text.terminal import counted, some_of
from podcourier_schemas.times import format_time

if TYPE_CHECKING:
    from podcourier.enroll.inviting import Invited

_DEFAULT_VALID_FOR_S = 30 * 86_400


@click.command(short_help="Write an invitation, with which boxes join by themselves.")
@option("--out", type=PATH, required=True, metavar="DIR", help="The folder that `enroll` wrote.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    help="A label for each site that joins. Repeatable.",
)
@click.option(
    "--uses",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help="How many boxes may join.  [default: any number]",
)
@click.option("--valid-for", type=DURATION, help="For how long boxes may join.  [default: 30d]")
@click.option("--replace", metavar="SITE", help="Admit one box under this name, and then revoke the old key.")
@click.option("--list", "lists", is_flag=True, help="List the invitations, and who joined with each.")
@click.option("--revoke", metavar="ID", help="Let no more boxes join with this invitation.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
    help="For --list. JSON has every site and refusal.",
)
def command(
    out: Path,
    labels: tuple[str, ...],
    uses: int | None,
    valid_for: float | None,
    replace: str | None,
    lists: bool,
    revoke: str | None,
    output: str,
) -> None:
    """Write an invitation, with which boxes join by themselves, and print its path.

    It is one file, the same for every box, and the installers lie beside it. Whoever has it can add sites,
    so keep it secret. `podcourier signer` must run for a box to join.

    \b
    Examples:
      podcourier invite --out fleet --label region=north --uses 400
      podcourier invite --out fleet --replace shop-17
      podcourier invite --out fleet --list
      podcourier invite --out fleet --revoke 3f9c2a71d0b4
    """
    from podcourier.enroll.authority import explaining_file_errors
    from podcourier.enroll.inviting import invite

    now = datetime.now(UTC)
    creates = bool(labels) or any(flag is not None for flag in (uses, valid_for, replace))
    if creates + lists + (revoke is not None) > 1:
        raise click.UsageError("--list and --revoke go alone. Leave out the other flags.")
    with explaining_file_errors(out):
        has_fleet = (out / "ca").is_dir()
    if not has_fleet:
        raise PodcourierError(
            f"There is no CA in {out}. Give --out the folder that `enroll` wrote, or start a fleet with "
            f"`podcourier enroll --out {shlex.quote(str(out))} --broker mqtts://HOST:8883`."
        )
    if lists:
        return _list(out, output, now)
    if revoke is not None:
        return _revoke(out, revoke.strip().lower(), now)
    site = None if replace is None else site_name(replace)
    if site:
        require_fits_certificate(site)
        if uses not in (None, 1):
            raise click.UsageError("--replace admits one box. Leave out --uses.")
    valid_for = valid_for or _DEFAULT_VALID_FOR_S
    invited = invite(out, labels=_parse_labels(labels), uses=uses, site=site, valid_for=valid_for, now=now)
    click.echo(invited.path)
    for line in _next_steps(invited, out):
        click.echo(line, err=True)


def _parse_labels(words: tuple[str, ...]) -> dict[str, str]:
    from podcourier.cloud.labels.edits import edited, parse_edit

    if word := next((repr(word[:80]) for word in words if "=" not in word), None):
        raise click.UsageError(f"--label {word} has no value. Write it like region=north.")
    return edited("A site", {}, parse_edit(words))


def _next_steps(invited: "Invited", out: Path) -> Iterator[str]:
    from podcourier.enroll.broker_folder import how_to_reload

    ledger = invited.authority.ledger
    invitation, fleet = ledger.invitations[invited.id], shlex.quote(str(out))
    site, uses = invitation.site, invitation.uses
    boxes = "any number of boxes" if uses is None else "one box" if uses == 1 else f"{uses:,} boxes"
    boxes += f" as {site}" if site else ""
    yield (
        f"Invitation {invited.id} admits {boxes} until {format_time(invitation.ends)}, "
        f"with certificates for {age(ledger.joined_lifetime)}. Keep it secret."
    )
    if site and site not in ledger.names():
        guess = "".join(
            f" Did you mean {name}?" for name in difflib.get_close_matches(site, ledger.sites(), 1)
        )
        yield f"{out} never issued a certificate to {site}, so there is no key to revoke.{guess}"
    elif site and site in ledger.sites():
        yield "The old key works until the new box joins. If it was stolen, revoke it at once:"
        yield f"  podcourier forget {site} --out {fleet}"
    if site and invitation.labels:
        yield f"Where {site} has one of these labels already, it keeps its value. `podcourier label` changes that."
    yield "Next:"
    if invited.broker_must_reload:
        yield f"  broker  It must reload its ACL before a box can join. {how_to_reload(out)}"
    yield f"  signer  podcourier signer --out {fleet}" + (" --db THE-STORE" if invitation.labels else "")
    folder = shlex.quote(str(invited.path.parent))
    install = "and in it run: sudo ./install.sh systemd, compose or k3s"
    if site:
        yield f"  box     copy {folder} to the new box, {install}"
    else:
        yield f"  boxes   copy {folder} to each, {install}"
        yield "          While building an image, add --for-image."
    if site and site in ledger.names():
        yield f"  broker  It must reload once the box has joined. {how_to_reload(out)}"


def _revoke(out: Path, invitation_id: str, now: datetime) -> None:
    from podcourier.enroll.broker_folder import how_to_reload
    from podcourier.enroll.inviting import revoke

    sites = revoke(out, invitation_id, now)
    click.echo(f"Invitation {invitation_id} is revoked: the signer refuses it from now on.")
    if sites:
        click.echo(
            f"{counted(len(sites), 'site')} joined with it: {some_of(sites)}. Each stays until `podcourier forget`."
        )
    click.echo(
        f"Its holders can still connect, and do nothing, until the broker reloads. {how_to_reload(out)}"
    )


def _rows(out: Path, now: datetime) -> Iterator[dict[str, Any]]:
    from podcourier.enroll.authority import read_authority
    from podcourier.enroll.inviting import state_of

    ledger = read_authority(out).ledger
    for invitation_id, keys in ledger.joins().items():
        invitation = ledger.invitations[invitation_id]
        refusals = (each for each in ledger.refusals if each.invitation == invitation_id)
        yield {
            "id": invitation_id,
            "state": state_of(invitation, len(keys), now),
            "uses_left": None if invitation.uses is None else invitation.uses - len(keys),
            "ends": format_time(invitation.ends),
            "labels": invitation.labels,
            "replaces": invitation.site,
            "joined": [key.name for key in keys],
            "refused": [
                {"name": each.name, "cause": each.cause, "at": format_time(each.at)} for each in refusals
            ],
        }


def _list(out: Path, output: str, now: datetime) -> None:
    from podcourier.cli.output.formats import print_json

    rows = list(_rows(out, now))
    if output == "json":
        return print_json(rows)
    if not rows:
        return click.echo(f"{out} has no invitations. `podcourier invite` writes one.", err=True)
    headers = ("ID", "STATE", "USED", "USES-LEFT", "ENDS", "LABELS", "REPLACES", "REFUSED", "JOINED")
    print_table(headers, map(_cells, rows))


def _cells(row: dict[str, Any]) -> list[object]:
    return [
        row["id"],
        row["state"],
        len(row["joined"]),
        "any" if row["uses_left"] is None else row["uses_left"],
        row["ends"],
        ",".join(f"{key}={value}" for key, value in row["labels"].items()) or None,
        row["replaces"],
        len(row["refused"]),
        (some_of(row["joined"]) if sys.stdout.isatty() else ", ".join(row["joined"])) or None,
    ]
