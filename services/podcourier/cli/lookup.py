"""`podcourier lookup`."""

from typing import Any

import click

from podcourier.cli.options.common import db_option, option
from podcourier.cli.options.read import node_selector_option
from podcourier.text.terminal import printable


@click.command()
@click.argument("want", type=click.Choice(["pod-ip", "host-ip", "kube-node", "uid"], case_sensitive=False))
@option("--pod-ip", metavar="IP", help="The pod with this address.")
@option("--host-ip", metavar="IP", help="The pods on the host with this address.")
@option("--kube-node", metavar="NAME", help="The pods on this node of a site's own cluster.")
@option("--uid", help="The pod with this UID, or whose mirror has it.")
@option("-l", "--selector", help="Only pods with these labels: app=pos,'env in (a,b)'.")
@option("-n", "--namespace", help="Only this namespace.  [default: all]")
@option("--node", help="Only this site.")
@node_selector_option
@db_option
def command(want: Any, db: str | None, node: str | None, **given: str | None) -> None:
    """Print one fact about a Running pod, found by another.

    No answer, or more than one, is an error that lists the pods.

    \b
    Examples:
      podcourier lookup pod-ip --host-ip 10.0.0.7 -l app=pos
      podcourier lookup host-ip --kube-node till-1 --node shop-17
      podcourier lookup kube-node --pod-ip 10.42.0.9
      podcourier lookup uid --uid MIRROR_UID
    """
    from podcourier.lookup import PodIndex

    if all(given[key] is None for key in ("pod_ip", "host_ip", "kube_node", "uid")):
        raise click.UsageError("Nothing to look up by. Give --pod-ip, --host-ip, --kube-node or --uid.")
    with PodIndex(db) as index:
        click.echo(printable(index.lookup(want, node=node and node.lower(), **given)))
