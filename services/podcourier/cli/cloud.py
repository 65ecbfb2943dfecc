"""`podcourier cloud`."""

import re
from typing import Any

import click

from podcourier.cli.options.broker import broker_options, broker_was_given, warn_if_env_file_not_loaded
from podcourier.cli.options.common import db_option, log_options, option
from podcourier.cli.options.forward import forward_options
from podcourier.cli.options.notify import notify_options, parse_dashboard_url, parse_ping_url
from podcourier.cli.options.serve_logs import serve_logs_options
from podcourier.cli.options.values import DURATION, DURATION_OR_ZERO, PATH, SIZE
from podcourier.cli.options.web import web_options
from podcourier.cli.signals import stop_on_signals
from podcourier.cloud.notify.settings import NotifySettings
from podcourier.cloud.process.routes import Route
from podcourier.errors import UsageError


@click.command()
@broker_options
@db_option
@option("--group", help="Share the load with other consumers of this name, on one Postgres.")
@option("--no-feed", is_flag=True, help="Do not publish the JSON feed.")
@option("--keep-history", type=DURATION, default="30d", help="How long history and crashes are kept.")
@option(
    "--keep-incidents",
    type=DURATION,
    default="400d",
    help="How long incidents, and nodes' and workloads' past health, are kept.",
)
@option("--history-budget", type=SIZE, default="256MB", help="The most history that one site adds in a day.")
@option("--rules", type=PATH, help="YAML file of expected and ignored workloads, and of closed hours.")
@option(
    "--alert-after",
    type=DURATION_OR_ZERO,
    default="2m",
    help="How long a trouble lasts before it is an incident, and is absent before that ends.",
)
@notify_options
@option("--dashboard-url", metavar="URL", help="The dashboard's address, for the links in notifications.")
@option("--ping-url", metavar="URL", help="A dead man's switch to call while the cloud is well, or @FILE.")
@forward_options
@serve_logs_options
@web_options
@log_options
def command(
    no_feed: bool, routes: tuple[Route, ...], dashboard_url: str | None, ping_url: str | None, **rest: Any
) -> None:
    """Run the consumer: store what sites report, and pass it on.

    With no --broker, it starts an embedded one on 127.0.0.1:1883.

    \b
    Examples:
      podcourier cloud --http 127.0.0.1:8080
      podcourier cloud --broker mqtt://broker --db postgres://podcourier@db/podcourier --group main
      podcourier cloud --broker mqtt://broker --kubeconfig ~/.kube/config --create-nodes
    """
    import gc
    import sys
    from contextlib import nullcontext

    stop = stop_on_signals()

    from podcourier.cloud.service import CloudSettings, run_cloud
    from podcourier.link.embedded import embedded_broker

    warn_if_env_file_not_loaded()
    notify = NotifySettings(routes, parse_dashboard_url(dashboard_url), parse_ping_url(ping_url))
    settings = CloudSettings(feed=not no_feed, notify=notify, **rest)
    if settings.group is not None and not re.fullmatch(r"[\w.-]+", settings.group):
        raise UsageError("--group becomes part of a topic. Use only letters, digits, -, _ and . in it.")
    sys.setswitchinterval(0.001)  # Ingest releases the GIL for each statement, and needs it back soon.
    gc.set_threshold(50_000, 20, 100)  # A batch allocates many short-lived objects, with no cycles.
    with nullcontext() if broker_was_given() else embedded_broker(settings.broker.port):
        run_cloud(settings, stop)
