"""A tunnel to the broker through an HTTP proxy (CONNECT). TLS runs inside it, so the proxy reads nothing.

paho's own proxy support needs PySocks, which reads only the first line of the proxy's answer, and so leaves
the headers of one that sends them separately in the tunnel.
"""

import base64
import re
import socket
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from typing import Self
from urllib.parse import unquote_to_bytes, urlsplit

from podcourier.errors import UsageError


class ProxyFailure(OSError):
    """The proxy opened no tunnel. The message gives the cause and the fix, and none of the proxy's own text."""


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    login: bytes | None = field(default=None, repr=False)  # The user name, a colon and the password.

    @classmethod
    def parse(cls, url: str) -> Self:
        # The URL is never echoed: it may hold a password.
        invalid = UsageError(
            "--proxy is not the URL of an HTTP proxy. Write it like http://HOST:3128 or "
            "http://USER:PASSWORD@HOST:3128, with %23, %2F and %3F for a password's #, / and ?."
        )
        url = url.strip()
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise invalid from None
        has_tail = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme != "http" or not re.fullmatch("[!-~]+", host) or port == 0 or has_tail:
            raise invalid
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}") if parts.username else None
        return cls(host, port or 80, login)

    def __str__(self) -> str:
        return f"http://{bracketed(self.host)}:{self.port}"

    def open_tunnel(self, host: str, port: int, timeout: float) -> socket.socket:
        """The proxy resolves `host`, so the site needs no DNS for it."""
        target = bracketed(host.encode("idna").decode())
        headers = {"Host": f"{target}:{port}"}
        if self.login:
            headers["Proxy-Authorization"] = f"Basic {base64.b64encode(self.login).decode()}"
        with closing(HTTPConnection(self.host, self.port, timeout)) as connection:
            connection.set_tunnel(target, port, headers)
            try:
                connection.connect()
            except (OSError, HTTPException) as error:
                raise ProxyFailure(f"the proxy {self} {self._describe(error, port)}") from None
            tunnel: socket.socket = connection.sock
            connection.sock = None  # Else it would be closed with the connection.
            return tunnel

    def _describe(self, error: Exception, port: int) -> str:
        # http.client gives the status only in its message.
        found = re.match(r"Tunnel connection failed: (\d+)", str(error))
        match found and found[1], error:
            case "407" | "401", _:
                wants = "refused the login" if self.login else "wants a login"
                return f"{wants}. Give its user name and password in --proxy: http://USER:PASSWORD@HOST:PORT"
            case "403" | "405" as status, _:
                return (
                    f"forbids the tunnel ({status}). Let it CONNECT to port {port} of the broker, "
                    "or use a listener of the broker on port 443"
                )
            case str(status), _:
                return f"opened no tunnel ({status}). Check --broker, and that the proxy can reach the broker"
            case _, socket.gaierror():
                return "has a name that does not resolve. Check --proxy, and this machine's DNS"
            case _, TimeoutError():
                return "timed out. Check --proxy, and that the proxy can reach the broker"
            case _, OSError(strerror=str(reason)):
                return f"cannot be reached ({reason.lower()}). Check that it runs, and the port in --proxy"
        return "did not answer in HTTP. Check the port in --proxy"
