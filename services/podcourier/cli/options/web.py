"""The flags of the cloud's dashboard."""

import functools
import os
from pathlib import Path
from typing import Any

from podcourier.cli.options.common import ADDRESS, PATH, Command, option
from podcourier.cloud.web.settings import TOKEN_VARIABLE, WebSettings
from podcourier.link.credentials import read_password


def _token(token_file: Path | None) -> str | None:
    # No flag takes the token itself: every user of the machine can read a process's arguments.
    if token_file is not None:
        return read_password(token_file).strip()
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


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
        return command(web=WebSettings(*http, _token(http_token_file)) if http else None, **flags)

    return with_web
