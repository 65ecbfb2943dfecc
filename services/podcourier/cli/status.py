"""`podcourier status`."""

import json
import time
from textwrap import indent
from typing import Any

import click

from podcourier.cli.options.common import option
from podcourier.cli.options.site import site_options
from podcourier.cli.output.tables import age, print_table
from podcourier.edge.identity.flags import SiteFlags
from podcourier.text.terminal import counted, printable, printable_lines

_FORMATS = click.Choice(["table", "json"], case_sensitive=False)
_HEADERS = ("NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "CHANGED", "CONFIRMED")
_MOST_LOGS = 10


@click.command(short_help="Show a site's pods, link and backlog, even offline.")
@site_options
@option("-o", "--output", type=_FORMATS, default="table", help="JSON is one object, for scripts.")
def command(site: SiteFlags, output: str) -> None:
    """Show a site's pods, link and backlog, even while it is offline.

    \b
    Examples:
      podcourier status --state-dir /var/lib/podcourier
      podcourier status --node shop-17 -o json
    """
    from podcourier.edge.identity.finding import find_state_dir
    from podcourier.edge.overview import overview

    status = overview(find_state_dir(site))
    if output == "json":
        print(json.dumps(status, indent=2))
    else:
        _print_overview(status, time.time())


def _print_overview(status: dict[str, Any], now: float) -> None:
    link = status["link"]
    if status["link_since"]:
        link += f", for {age(now - status['link_since'])}"
    lines = {
        "Node": status["node"],
        "Agent": "running" if status["running"] else "not running: the pods below are as it last saw them",
        "Link": f"{link}. {status['link_error']}" if status["link_error"] else link,
        "Stuck": status["stuck_error"],
        "Renewal": status["renewal_error"],
        "Source": status["source_error"],
        "Disk": status["disk_error"],
        "Backlog": _backlog(status, now),
        "Logs": status["logs_waiting"] and _waiting_logs(status),
        "Dropped": status["dropped"] and f"{counted(status['dropped'], 'change')} will not reach history",
    }
    for label, text in lines.items():
        if text:
            print(f"{label + ':':9}{printable(text)}")
    for pod in status["pods"]:
        if pod["cause"]:
            why = f"{pod['namespace']}/{pod['name']}: {pod['cause']}"
            print(f"{pod['health'].title() + ':':9}{printable(why)}")
    print()
    print_table(_HEADERS, (_row(pod, now) for pod in status["pods"]))
    _print_logs(status["logs"], now)


def _waiting_logs(status: dict[str, Any]) -> str:
    text = f"{status['logs_waiting']:,} not delivered yet; the newest are below"
    is_idle = status["link"] == "online" and not status["backlog"]
    return f"{text}. If they stay, the cloud is too old to take logs: upgrade it" if is_idle else text


def _print_logs(logs: list[dict[str, Any]], now: float) -> None:
    """Each container's newest, of `logs` that come newest first. The indent keeps a line from passing for ours."""
    newest: dict[tuple[str, ...], dict[str, Any]] = {}
    for log in logs:
        newest.setdefault((log["namespace"], log["name"] or log["uid"], log["container"], log["kind"]), log)
    for log in reversed(list(newest.values())[:_MOST_LOGS]):
        pod = f"{log['namespace']}/{log['name']}" if log["name"] else log["uid"]
        what = "crashed" if log["kind"] == "crash" else "failed its health check"
        print()
        print(printable(f"{pod}: container {log['container']} {what}, read {age(now - log['read_at'])} ago"))
        print(indent(printable_lines(log["log"]), "  | ", lambda _: True), end="")
    if (more := len(newest) - _MOST_LOGS) > 0:
        print(f"\n`-o json` has the logs of {counted(more, 'more container')}.")


def _backlog(status: dict[str, Any], now: float) -> str:
    if status["disk_error"]:
        outdated = "The pods below are as last saved, and may be out of date."
        if status["link"] == "unknown" or not status["running"]:
            return f"unknown. {outdated}"
        return f"{counted(status['backlog'], 'record')}; a restart would lose {status['unsaved']}. {outdated}"
    if not status["backlog"]:
        return f"empty: the cloud has confirmed {'every change' if status['logs_waiting'] else 'everything'}"
    text = f"{counted(status['backlog'], 'record')}, {status['backlog_bytes'] / 1024:.1f} KiB"
    return text if status["oldest_at"] is None else f"{text}, the oldest {age(now - status['oldest_at'])} old"


def _row(pod: dict[str, Any], now: float) -> tuple[object, ...]:
    ready = f"{pod['ready_containers']}/{pod['total_containers']}"
    changed, confirmed = age(now - pod["changed_at"]), "yes" if pod["confirmed"] else "no"
    return pod["namespace"], pod["name"], ready, pod["status"], pod["restarts"], changed, confirmed
