"""`podcourier edge`."""

import signal
from pathlib import Path
from typing import Any

import click

from podcourier.cli.options.common import (
    ADDRESS,
    DURATION,
    PATH,
    broker_options,
    log_options,
    option,
    warn_if_env_file_not_loaded,
)
from podcourier.cli.options.delivery import delivery_options
from podcourier.cli.options.source import source_options


@click.command()
@option("--node", help="This site's name.  [default: the host name]")
@source_options
@broker_options
@option("--state-dir", type=PATH, help="Holds the outbox.  [default: in your state folder, by node]")
@delivery_options
@option("--once", is_flag=True, help="Read once. Exit 0 when all is acknowledged, else 75.")
@option("--timeout", type=DURATION, default="30s", help="How long --once waits for the cloud.")
@option("--http", type=ADDRESS, help="Serve /metrics and /healthz here.")
@log_options
def command(
    node: str | None,
    state_dir: Path | None,
    once: bool,
    timeout: float,
    **rest: Any,
) -> None:
    """Run the agent at a site: record each change, and deliver it.

    \b
    Examples:
      podcourier edge --node shop-17 --broker mqtts://mqtt.example.com
      podcourier edge --node shop-17 --source docker --heartbeat 10m
      podcourier edge --node lab --source file:pods.json --once
    """
    import asyncio

    from podcourier.edge.agent import EdgeSettings, run_edge, run_edge_once
    from podcourier.edge.node_name import node_name
    from podcourier.edge.state.database import default_state_dir

    warn_if_env_file_not_loaded()
    node = node_name(node)
    settings = EdgeSettings(
        node=node,
        state_dir=state_dir or default_state_dir(node),
        **rest,
    )

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await (run_edge_once(settings, stop, timeout) if once else run_edge(settings, stop))

    asyncio.run(run())
