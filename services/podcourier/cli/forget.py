"""`podcourier forget`."""

import shlex
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import click

from podcourier.cli.options.common import db_option, option
from podcourier.cli.options.forward import forward_options
from podcourier.cli.options.values import PATH
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.enroll.identities import site_name
from podcourier.errors import PodcourierError, UsageError

_Emit = Callable[[str], None]


@click.command(short_help="Retire a site: revoke it, and clear it everywhere.")
@click.argument("site")
@option("--out", type=PATH, metavar="DIR", help="The folder that `enroll` wrote: revoke the site there.")
@db_option
@forward_options
def command(site: str, out: Path | None, db: str | None, forwarding: ForwardSettings | None) -> None:
    """Retire a site: revoke it, and clear it from store and cluster.

    Its history stays. Each step can be repeated.

    \b
    Examples:
      podcourier forget shop-3 --out fleet --db postgres://podcourier@db/podcourier
      podcourier forget shop-3 --db store.db --kubeconfig fleet.kubeconfig
    """
    node = site_name(site)
    if forwarding and forwarding.dry_run:
        raise UsageError("forget has no dry run, so nothing was done. Leave out --dry-run.")
    lines: list[str] = []  # Printed last, so that a closed pipe cannot interrupt a step.
    try:
        # Revoke first, so that a stolen key is revoked even if the database or the cluster is down.
        was_known = _revoke(node, out, lines.append)
        was_known |= _remove_from_store(node, db, lines.append, is_only_step=not out and not forwarding)
        was_known |= _remove_from_cluster(node, forwarding, lines.append)
    finally:
        for line in lines:
            click.echo(line)
    if not was_known:
        raise PodcourierError(f"No site is named {node}. Check the name with `podcourier get nodes`.")


def _revoke(node: str, out: Path | None, emit: _Emit) -> bool:
    if out is None:
        emit("Certificates: not touched, as no --out was given. If the site still runs, it comes back.")
        return False
    from podcourier.enroll.fleet import revoke

    count = revoke(out, node, datetime.now(UTC))
    if count is None:
        emit(f"Certificates: {out} never issued one to {node}.")
        return False
    folder = shlex.quote(str(out / "broker"))
    emit(
        f"Certificates: {f'revoked {count}' if count else 'already revoked'}.\n"
        f"  Still to do: the broker admits {node} until it has read the new crl.pem and acl. Run\n"
        f"  `sudo {folder}/install.sh`, or restart a Mosquitto that runs from that folder.\n"
        f"  If {node} reports before then, it is listed again: repeat this command afterwards."
    )
    return True


def _remove_from_store(node: str, db: str | None, emit: _Emit, *, is_only_step: bool) -> bool:
    from podcourier.cloud.ingest.nodes.queries import forget_node
    from podcourier.cloud.store.database import Database, database_url, read_store

    if db is None and not is_only_step and not Path(database_url(None).database or "").exists():
        emit("Store: not touched, as no --db was given.")
        return False
    read_store(db).close()  # A mistyped --db must not make a new store.
    with closing(Database(db)) as database:
        was_there = forget_node(database, node)
        done = f"removed {node} and its pods; its history stays" if was_there else f"{node} is not in it"
        emit(f"Store {database}: {done}.")
    return was_there


def _remove_from_cluster(node: str, forwarding: ForwardSettings | None, emit: _Emit) -> bool:
    if forwarding is None:
        emit("Cluster: not touched, as no --kubeconfig or --in-cluster was given.")
        return False
    from podcourier.cloud.forward.forget import forget_in_cluster

    writes = forget_in_cluster(forwarding, node)
    emit(f"Cluster: {f'cleared of {node}, in {writes} writes' if writes else f'nothing of {node} is left'}.")
    return writes > 0
