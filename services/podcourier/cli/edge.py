"""`podcourier edge`."""

import signal
from typing import Any

import click

from podcourier.cli.options.broker import broker_flag_options, warn_if_env_file_not_loaded
from podcourier.cli.options.common import log_options, option
from podcourier.cli.options.delivery import delivery_options
from podcourier.cli.options.site import site_options
from podcourier.cli.options.source import source_options
from podcourier.cli.options.values import ADDRESS, DURATION
from podcourier.edge.identity.flags import SiteFlags
from podcourier.link.broker import BrokerFlags


@click.command()
@site_options
@source_options
@broker_flag_options
@delivery_options
@option("--once", is_flag=True, help="Read once. Exit 0 when all is acknowledged, else 75.")
@option("--timeout", type=DURATION, default="30s", help="How long --once waits for the cloud.")
@option("--http", type=ADDRESS, help="Serve /metrics and /healthz here.")
@log_options
def command(
    site: SiteFlags,
    broker_flags: BrokerFlags,
    once: bool,
    timeout: float,
    **rest: Any,
) -> None:
    """Run the agent at a site: record each change, and deliver it.

    \b
    Examples:
      podcourier edge --node shop-17 --broker mqtts://mqtt.example.com
      podcourier edge --invitation invitation.json
      podcourier edge --node shop-17 --source docker --heartbeat 10m
      podcourier edge --node lab --source file:pods.json --once
    """
    import asyncio

    from podcourier.edge.agent import EdgeSettings, run_edge, run_edge_once
    from podcourier.edge.identity.finding import find_site

    if not site.invitation:
        warn_if_env_file_not_loaded()
    node, state_dir, identity = find_site(site, broker_flags)
    settings = EdgeSettings(node=node, state_dir=state_dir, identity=identity, **rest)

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await (run_edge_once(settings, stop, timeout) if once else run_edge(settings, stop))

    asyncio.run(run())
