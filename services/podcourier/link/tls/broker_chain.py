"""The certificates with which a broker proves its name: its own, and those of the CAs above it."""

import socket
import ssl
from contextlib import suppress
from typing import NamedTuple

from podcourier.link.tls.certificate_info import CertificateInfo


class BrokerChain(NamedTuple):
    tls_version: str | None
    broker: CertificateInfo | None  # None if it cannot be parsed.
    authority: CertificateInfo | None  # The CA that ends first. None if the broker's is trusted by itself.


def read_chain(context: ssl.SSLContext, connection: socket.socket, host: str) -> BrokerChain:
    """Make a TLS handshake, and close the connection. A CA file's other certificates play no part."""
    with context.wrap_socket(connection, server_hostname=host) as secured:
        version = secured.version()
        verified = secured._sslobj.get_verified_chain()  # type: ignore[attr-defined]  # Public from 3.13.
        with suppress(OSError):
            secured.setblocking(False)
            secured.unwrap()  # Without a close_notify, the broker logs an error.
    own, *above = (CertificateInfo.from_pem(each.public_bytes().encode()) for each in verified)
    return BrokerChain(version, own, min(filter(None, above), key=lambda each: each.not_after, default=None))
