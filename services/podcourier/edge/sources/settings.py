"""The settings of the --source flags."""

from dataclasses import dataclass
from pathlib import Path

KINDS = (
    "file:PATH, http(s)://…, kubelet[:URL], kubernetes[:KUBECONFIG], cri[:SOCKET], docker[:SOCKET] "
    "or podman[:SOCKET]"
)


@dataclass(frozen=True)
class SourceSettings:
    specs: tuple[str, ...] = ()
    """The values of --source. With none, the machine's usual sockets are tried."""
    interval: float = 1.0
    timeout: float = 10.0
    keep_labels: tuple[str, ...] = ()
    token_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    crash_logs: bool = False
    redact: tuple[str, ...] = ()
