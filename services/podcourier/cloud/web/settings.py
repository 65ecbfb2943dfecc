"""Where the dashboard listens, and who may read it."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path

from podcourier.errors import UsageError
from podcourier.link.credentials import read_text

TOKEN_VARIABLE = "PODCOURIER_HTTP_TOKEN"


def is_loopback(host: str) -> bool:
    """No name is resolved, because its owner can point it anywhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_token(token: str) -> None:
    if not re.fullmatch("[!-~]{1,1024}", token):
        raise UsageError(
            "The dashboard's token must be one word of up to 1,024 ASCII characters. "
            "Make one with: openssl rand -hex 24"
        )


def read_token(path: Path) -> str:
    token = read_text(path, "token file").strip()
    _check_token(token)
    return token


@dataclass(frozen=True)
class WebSettings:
    host: str
    port: int
    token: str | None = field(default=None, repr=False)
    token_file: Path | None = None  # It is read at each request, and takes the place of `token`.

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise UsageError(
                f"--http on {self.host} lets other machines read the fleet, so it needs a token. "
                f"Give --http-token-file or set {TOKEN_VARIABLE}, or listen on 127.0.0.1."
            )
        if self.token is not None:
            _check_token(self.token)
