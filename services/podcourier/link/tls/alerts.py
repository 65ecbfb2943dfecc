"""Captures the TLS alert that says why the broker rejected a client certificate.

In TLS 1.3 the client's handshake ends before the server has verified the certificate. A rejection arrives as an
alert on the first read, which paho reports only as a lost connection. So a socket subclass records the alert.
"""

import contextlib
import ssl
from typing import Any

EXPIRED, REVOKED = "CERTIFICATE_EXPIRED", "CERTIFICATE_REVOKED"


def alert_name(error: BaseException) -> str | None:
    """The alert that the other side sent, such as CERTIFICATE_REVOKED."""
    reason = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
    return str(reason or "").partition("_ALERT_")[2] or None


class AlertRecorder:
    def __init__(self) -> None:
        self.last: str | None = None  # The alert that ended the latest connection, if any.

    def note(self, error: ssl.SSLError) -> None:
        self.last = alert_name(error) or self.last

    def watch(self, context: ssl.SSLContext) -> ssl.SSLContext:
        recorder = self
        recorder.last = None

        class RecordingSocket(ssl.SSLSocket):
            def do_handshake(self, block: bool = False) -> None:
                try:
                    super().do_handshake(block)
                except ssl.SSLError as error:  # TLS 1.2 rejects a certificate here.
                    recorder.note(error)
                    raise

            def recv(self, *arguments: Any, **settings: Any) -> bytes:
                try:
                    return super().recv(*arguments, **settings)
                except ssl.SSLError as error:
                    recorder.note(error)
                    raise

            def send(self, *arguments: Any, **settings: Any) -> int:
                try:
                    return super().send(*arguments, **settings)
                except (ConnectionError, ssl.SSLEOFError):
                    # If the broker closed before our first write, its alert is still waiting to be read.
                    with contextlib.suppress(OSError):
                        self.recv(1)
                    raise

        context.sslsocket_class = RecordingSocket
        return context
