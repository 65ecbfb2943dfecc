"""The flags that name the receivers of notifications."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from podcourier.cli.options.common import Command, option
from podcourier.cli.options.values import PATH
from podcourier.cloud.process.routes import Route, read_secret, read_urls
from podcourier.errors import UsageError


def _urls(given: str) -> Iterator[str]:
    """A URL holds secrets, and every user of the machine can read a process's arguments. So @FILE names a file."""
    if (given := given.strip()).startswith("@"):
        yield from read_urls(Path(os.path.expanduser(given[1:])))
    elif given:
        yield given


def notify_options(command: Command) -> Command:
    """Passes `routes: tuple[Route, ...]`."""

    @option(
        "--notify",
        metavar="URL",
        multiple=True,
        help="Send incidents here: https://, alertmanager+https://, an Apprise URL, or @FILE of URLs. Repeatable.",
    )
    @option("--notify-secret-file", type=PATH, help="File that holds the secret that signs those webhooks.")
    @functools.wraps(command)
    def with_routes(notify: tuple[str, ...], notify_secret_file: Path | None, **flags: Any) -> Any:
        secret = read_secret(notify_secret_file) if notify_secret_file else None
        return command(routes=tuple(Route(url, secret) for given in notify for url in _urls(given)), **flags)

    return with_routes


def parse_ping_url(given: str | None) -> str | None:
    urls = list(_urls(given or ""))
    if len(urls) > 1:
        raise UsageError(f"The file of --ping-url holds {len(urls)} URLs. Leave one.")
    return urls[0] if urls else None


def parse_dashboard_url(given: str | None) -> str | None:
    """The address with no page in it, since people copy it from their browser."""
    if not (url := (given or "").strip().partition("#")[0]):
        return None
    if not re.fullmatch(r"(?i)https?://[^\s/?@]+(/[^\s?]*)?", url):
        raise UsageError(
            "--dashboard-url goes into every message, so it must be a plain address with no password and no query. "
            "Write it like https://podcourier.example.com."
        )
    return url
