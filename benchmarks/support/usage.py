"""A process's CPU time and memory."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


def cpu_clock(pid: int) -> float:
    """A process's own CPU time, in seconds. Unlike `cpu_seconds`, it is not rounded to ticks of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)  # Linux's id for that clock, as clock_getcpuclockid(3) gives it.


def cpu_seconds(pid: int) -> float:
    """With its children's. The kernel adds an exited child's time to its parent's."""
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
