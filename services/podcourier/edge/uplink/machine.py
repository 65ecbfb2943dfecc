"""What the edge tells the cloud of its machine: how full the disk is, and when its certificate ends."""

import math
from contextlib import suppress
from pathlib import Path

from podcourier.edge.state.recorder import clock_milliseconds
from podcourier.edge.state.storage import disk_stats
from podcourier.link.tls.certificate_file import CertificateFile
from podcourier_schemas.kubernetes import Json

_STEP_PCT = 5
_NEARLY_FULL_PCT = 95


def percent_to_report(reported: int | None, used: int) -> int:
    """Each new figure costs a message, so small moves are left out, unless they make the disk nearly full or not."""
    if reported is None or abs(used - reported) >= _STEP_PCT:
        return used
    return used if (used >= _NEARLY_FULL_PCT) != (reported >= _NEARLY_FULL_PCT) else reported


class MachineFacts:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._disk_used_pct: int | None = None
        self._certificate_until: int | None = None

    def read(self, certificate: CertificateFile | None) -> Json:
        """The keys for a report's `node`. What cannot be read keeps its last value."""
        with suppress(OSError):
            self._read_disk()
        if certificate:
            self._certificate_until = clock_milliseconds(certificate.ends_at)
        return {"disk_used_pct": self._disk_used_pct, "certificate_until": self._certificate_until}

    def _read_disk(self) -> None:
        disk = disk_stats(self._state_dir)
        used = disk.f_blocks - disk.f_bfree
        if usable := used + disk.f_bavail:  # As `df` does, leave out the blocks that are reserved for root.
            self._disk_used_pct = percent_to_report(self._disk_used_pct, math.ceil(100 * used / usable))
