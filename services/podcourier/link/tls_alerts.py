"""Why the broker refused a client certificate.

In TLS 1.3 the client's handshake ends before the server has judged it. The verdict is an alert in place of
the first data, and paho reports that only as a lost connection. So the sockets note it on the way.
"""

import contextlib
import ssl
from typing import Any


def alert_name(error: BaseException) -> str | None:
    """The alert that the other side sent, such as CERTIFICATE_REVOKED."""
    reason = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
    return str(reason or "").partition("_ALERT_")[2] or None


class Alerts:
    def __init__(self) -> None:
        self.last: str | None = None
        """The alert that ended the newest connection, if one did."""

    def watch(self, context: ssl.SSLContext) -> ssl.SSLContext:
        alerts = self
        alerts.last = None

        class WatchedSocket(ssl.SSLSocket):
            def recv(self, *arguments: Any, **settings: Any) -> bytes:
                try:
                    return super().recv(*arguments, **settings)
                except ssl.SSLError as error:
                    alerts.last = alert_name(error) or alerts.last
                    raise

            def send(self, *arguments: Any, **settings: Any) -> int:
                try:
                    return super().send(*arguments, **settings)
                except (ConnectionError, ssl.SSLEOFError):
                    # A broker that closed before our first write has left its alert unread.
                    with contextlib.suppress(OSError):
                        self.recv(1)
                    raise

        context.sslsocket_class = WatchedSocket
        return context
