"""The agent's runs, from which the cloud tells a cut link from a power cut, and dates each change.

Times here are the machine's uptime, which no correction of the wall clock moves. The list of runs is one of the
outbox's counters. So its last sign of life reaches the disk with each write, and an idle edge writes nothing.
A suspension of the machine ends a run too, because nothing is known of that time.
"""

import time
import zlib
from pathlib import Path
from typing import NamedTuple

from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import clock_milliseconds
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import REPORT_RUNS

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_UPTIME_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # Only Linux has it.
_SHORTEST_SUSPENSION_S = 2
_FROZEN_S = 5  # A longer pause between ticks is a freeze. The sources catch up within as long again.
_LONGEST_MERGE_S = 60  # A reading that looks older than this was made before the wall clock jumped.


class Clocks(NamedTuple):
    """One instant, in seconds. The uptime counts a suspension, and the monotonic clock does not."""

    uptime: float
    monotonic: float
    wall: float


def read_clocks() -> Clocks:
    return Clocks(time.clock_gettime(_UPTIME_CLOCK), time.monotonic(), time.time())


def read_boot() -> int | None:
    """A short form of the kernel's boot id. None where there is none, as on macOS."""
    try:
        return zlib.crc32(_BOOT_ID.read_bytes().strip())
    except OSError:
        return None


class RunLog:
    """With no `boot`, it adds nothing to records and reports, and the cloud goes by the wall clock."""

    def __init__(self, outbox: Outbox, boot: int | None, clocks: Clocks) -> None:
        self._outbox, self._boot, self._clocks = outbox, boot, clocks
        self._catching_up_until = 0.0
        self._begin(clocks)

    @property
    def _runs(self) -> list[Json]:
        return self._outbox.counters.runs

    def _begin(self, clocks: Clocks) -> None:
        runs, run = self._runs, {"boot": self._boot, "start": round(clocks.uptime * 1000)}
        runs.append(run if runs else run | {"first": True})
        if len(runs) > REPORT_RUNS:  # Forget a restart of the agent before forgetting a boot.
            inner = (at for at in range(1, len(runs) - 1) if runs[at - 1]["boot"] == runs[at + 1]["boot"])
            del runs[next(inner, 0)]
        self._note_life(clocks)

    def _note_life(self, clocks: Clocks) -> None:
        self._clocks, end = clocks, round(clocks.uptime * 1000)
        self._runs[-1] |= {"end": end, "clock": clock_milliseconds(clocks.wall) - end}

    def tick(self, clocks: Clocks) -> None:
        """Call this about once a second, and before `stamp`."""
        before = self._clocks
        if clocks.uptime - before.uptime > _FROZEN_S:
            self._catching_up_until = clocks.uptime + _FROZEN_S
        if (clocks.uptime - before.uptime) - (clocks.monotonic - before.monotonic) > _SHORTEST_SUSPENSION_S:
            self._runs[-1]["ended"] = "suspend"
            self._begin(clocks)
        else:
            self._note_life(clocks)

    def stop(self, clocks: Clocks) -> None:
        self.tick(clocks)
        self._runs[-1]["ended"] = "stop"

    def stamp(self, read_at: float, missed: bool) -> Json:
        """The keys for the changes of a reading that was made at this wall time."""
        if self._boot is None:
            return {}
        age = self._clocks.wall - read_at
        uptime = self._clocks.uptime - (age if 0 <= age <= _LONGEST_MERGE_S else 0)
        keys: Json = {"Uptime": [self._boot, max(round(uptime * 1000), self._runs[-1]["start"])]}
        return keys | {"Missed": True} if missed or uptime < self._catching_up_until else keys

    def uptime_at(self, monotonic: float) -> list[int] | None:
        """A report's `uptime`."""
        uptime = self._clocks.uptime + monotonic - self._clocks.monotonic
        return None if self._boot is None else [self._boot, round(uptime * 1000)]

    def for_report(self) -> list[Json] | None:
        """The `runs` of a report's `node`. It does not change while the present run goes on."""
        if self._boot is None:
            return None
        *earlier, present = self._runs
        unchanging = {key: value for key, value in present.items() if key not in ("end", "clock")}
        return [*(run for run in earlier if run["boot"] is not None), unchanging]

    def forget_earlier(self) -> None:
        """Call this when the cloud has acknowledged the list, and every record of those runs."""
        del self._runs[:-1]
