"""A process's CPU time and memory."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


def cpu_seconds(pid: int) -> float:
    """Includes its children, running or exited."""
    parent, total = psutil.Process(pid), 0.0
    for process in (parent, *parent.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def cpu_per_item(work: Callable[[], object], items: int, pids: Sequence[int]) -> list[float]:
    """The seconds that each of these processes spends on one item of the work."""
    before = {pid: cpu_seconds(pid) for pid in pids}
    work()
    return [(cpu_seconds(pid) - before[pid]) / items for pid in pids]


def resident_bytes(pid: int, peak: bool = False) -> int:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM" if peak else "VmRSS"].split()[0]) * 1024
