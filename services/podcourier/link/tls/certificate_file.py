"""Reads a certificate file with the ssl module alone. `cryptography` would add to an idle edge's memory."""

import os
import ssl
from pathlib import Path
from typing import NamedTuple, Self

from podcourier.link.credentials import BadCredentials, load_certificate, new_context
from podcourier.link.identity import serials

AUTHORITY = "podcourier CA"  # The start of a fleet's CA's name.


class CertificateFile(NamedTuple):
    """Times are Unix seconds."""

    path: Path
    name: str
    issuer: str
    issued_at: float | None
    ends_at: float
    written_at: float

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or unreadable."""
        try:
            written_at = os.stat(path).st_mtime
            # This is the ssl module's only reader of a certificate file.
            fields = ssl._ssl._test_decode_cert(path)  # type: ignore[attr-defined]
            starts_at, ends_at = (ssl.cert_time_to_seconds(fields[key]) for key in ("notBefore", "notAfter"))
            issued_at = starts_at or serials.issued_at(int(fields["serialNumber"], 16))
        except (OSError, ValueError):
            return None
        name, issuer = (
            dict(pair for part in fields[key] for pair in part).get("commonName", "")
            for key in ("subject", "issuer")
        )
        return cls(path, name, issuer, issued_at, ends_at, written_at)

    def fits(self, key_file: Path) -> bool:
        try:
            load_certificate(new_context(ssl.PROTOCOL_TLS_CLIENT), self.path, key_file, "--")
        except BadCredentials:
            return False
        return True
