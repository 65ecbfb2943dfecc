"""The flags of the cloud's dashboard."""

import functools
import os
from pathlib import Path
from typing import Any

from podcourier.cli.options.common import Command, option
from podcourier.cli.options.values import ADDRESS, PATH
from podcourier.cloud.web.settings import TOKEN_VARIABLE, WebSettings, read_token


def _settings(host: str, port: int, token_file: Path | None) -> WebSettings:
    # No flag takes the token itself: every user of the machine can read a process's arguments.
    if token_file is None:
        return WebSettings(host, port, os.environ.get(TOKEN_VARIABLE, "").strip() or None)
    # A pipe, such as <(pass show token), can be read only once.
    return WebSettings(host, port, read_token(token_file), token_file if token_file.is_file() else None)


def web_options(command: Command) -> Command:
    """Passes `web: WebSettings | None`."""

    @option("--http", type=ADDRESS, help="Serve the dashboard, /metrics and /healthz here.")
    @option(
        "--http-token-file",
        type=PATH,
        help=f"File that holds the dashboard's token; or set {TOKEN_VARIABLE}. Needed beyond loopback.",
    )
    @functools.wraps(command)
    def with_web(http: tuple[str, int] | None, http_token_file: Path | None, **flags: Any) -> Any:
        return command(web=_settings(*http, http_token_file) if http else None, **flags)

    return with_web
