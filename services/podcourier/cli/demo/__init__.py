"""`podcourier demo`: the real broker, cloud and agents, with made-up pods and a link that is cut."""

import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from podcourier.cli.options.common import option
from podcourier.cli.options.source import SOURCE, reading_options
from podcourier.cli.options.values import PAUSE
from podcourier.cli.options.web import web_options

if TYPE_CHECKING:
    from podcourier.cloud.web.settings import WebSettings
    from podcourier.edge.sources.settings import SourceSettings


@click.command(short_help="Try it: watch sample shops fail, and see what you are told.")
@option("--source", type=SOURCE, multiple=True, help="Add a real site, such as docker or file:pods.json.")
@reading_options
@web_options
@option(
    "--stay/--no-stay",
    default=None,
    help="Go round until Ctrl-C.  [default: on a terminal]",
)
@option(
    "--pace", type=PAUSE, default="2s", help="The pause at each step; later rounds take five times as long."
)
def command(sources: "SourceSettings", web: "WebSettings | None", stay: bool | None, pace: float) -> None:
    """Run a broker, the cloud and four sample shops in this process, on loopback.

    In each round one shop loses its till. Another loses its link, has a crash meanwhile, and comes back
    with the crash's log. Without --http the dashboard is on port 8080, or on a free one if that is taken.
    The demo's store can be queried until the next demo.

    \b
    Examples:
      podcourier demo
      podcourier demo --source docker
    """
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        from podcourier.cli.demo.scenario import Scenario
        from podcourier.cli.demo.screen import screen_for
        from podcourier.cli.demo.system import running_system

        with running_system(sources, web) as system, screen_for(sys.stdout) as screen:
            Scenario(system, screen, pace).run(stay=sys.stdout.isatty() if stay is None else stay)
