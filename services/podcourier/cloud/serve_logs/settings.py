"""Where `--serve-logs` listens, and whom it answers."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LogServerSettings:
    host: str
    port: int
    cert_file: Path | None = None  # None: a self-signed certificate.
    key_file: Path | None = None  # None: the key is in `cert_file`.
    client_ca_file: Path | None = None  # None: no client certificate is asked for.
