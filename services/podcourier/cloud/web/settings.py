"""Where the dashboard listens, and who may read it."""

import ipaddress
import re
from dataclasses import dataclass, field

from podcourier.errors import UsageError

TOKEN_VARIABLE = "PODCOURIER_HTTP_TOKEN"


def is_loopback(host: str) -> bool:
    """No name is resolved, because its owner can point it anywhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class WebSettings:
    host: str
    port: int
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise UsageError(
                f"--http on {self.host} lets other machines read the fleet, so it needs a token. "
                f"Give --http-token-file or set {TOKEN_VARIABLE}, or listen on 127.0.0.1."
            )
        if self.token is not None and not re.fullmatch("[!-~]{1,1024}", self.token):
            raise UsageError(
                "The dashboard's token must be one word of up to 1,024 ASCII characters. "
                "Make one with: openssl rand -hex 24"
            )
