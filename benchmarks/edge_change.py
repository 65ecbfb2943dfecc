"""The CPU time that one change costs a real edge, and its memory, at a site of 100 pods and at one of 10,000."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.support.environment import (
    EARLIER,
    NOW,
    Environment,
    credentials,
    expect_history,
    scalar,
    wait_for_history,
)
from benchmarks.support.figures import MB, TIMES, Figure, at_most
from benchmarks.support.pod_file import PodFile
from benchmarks.support.usage import cpu_clock, resident_bytes
from podcourier_schemas.limits import PODS_PER_NODE
from tests.edge.sources.replayed_sites import LAST_LINE, replayed_cluster, replayed_docker
from tests.support.programs import wait_until

_SMALL = 100
_CHANGES, _CHANGES_WITHIN_S = 40, 10
_QUIET_S, _QUIET_SHARE = 0.3, 0.05
_NODE = "site"


class _FileSite(PodFile):
    def change(self) -> None:
        super().change([self.recorded % _SMALL])


@contextmanager
def _file(folder: Path, pods: int) -> Iterator[_FileSite]:
    yield _FileSite(folder / "pods.json", _NODE, pods)


# With these flags, no periodic list falls among the changes. Its cost follows the time, and not their number.
_NO_LISTS = ("--interval", "1h", "--source-timeout", "5m")
_SOURCES = {
    "docker": (replayed_docker, _NO_LISTS),
    "kubernetes": (replayed_cluster, _NO_LISTS),
    "file": (_file, ("--interval", "50ms")),
}


def _is_quiet(pid: int) -> bool:
    before = cpu_clock(pid)
    time.sleep(_QUIET_S)
    return cpu_clock(pid) - before < _QUIET_S * _QUIET_SHARE


def _cpu_per_change(site: Any, pid: int, db: str) -> float:
    """Each change is stored before the next is made. The first two, which import code, do not count."""

    def crash_and_restart() -> None:
        for _ in range(2):
            site.change()
            wait_for_history(db, site.recorded)

    wait_for_history(db, site.recorded)
    wait_until(lambda: _is_quiet(pid), what="the edge to finish its first reads")
    crash_and_restart()
    first, before, until = site.recorded, cpu_clock(pid), time.monotonic() + _CHANGES_WITHIN_S
    while site.recorded - first < _CHANGES and time.monotonic() < until:
        crash_and_restart()
    expect_history(db, site.recorded)
    return (cpu_clock(pid) - before) / (site.recorded - first)


def _measure_site(env: Environment, broker: Any, kind: str, pods: int, release: str) -> tuple[float, int]:
    """The CPU time for a change, and the resident bytes after the last."""
    (serve, flags), folder = _SOURCES[kind], env.path("site")
    folder.mkdir()
    flags = (*flags, *credentials(broker, _NODE), *(["--crash-logs"] if release == NOW else []))
    with (
        serve(folder, pods) as site,
        env.database("SQLite") as db,
        env.cloud(broker, db, *credentials(broker, "cloud"), "--no-feed"),
        env.edge(broker, _NODE, site.source, *flags, release=release) as edge,
    ):
        cpu_s = _cpu_per_change(site, edge.pid, db)
        if release == NOW and kind != "file":
            logged = f"SELECT count(*) FROM crashes WHERE log = '{LAST_LINE}'"
            wait_until(lambda: scalar(db, logged) == site.changes // 2, what="each crash's log")
        return cpu_s, resident_bytes(edge.pid)


def measure(env: Environment) -> Iterator[Figure]:
    sizes = _SMALL, env.scaled(PODS_PER_NODE, _SMALL)
    with env.tls_broker(_NODE) as broker:
        for kind in _SOURCES:
            for release in (EARLIER, NOW):
                costs = [_measure_site(env, broker, kind, pods, release) for pods in sizes]
                for pods, (cpu_s, resident) in zip(sizes, costs, strict=True):
                    value = f"{cpu_s * 1000:,.1f} ms, {resident / MB:.1f} MB"
                    yield Figure(f"`{kind}`: at {pods:,} pods", value, release)
                (small, _), (large, _) = costs
                bound = 2 if release == NOW and kind != "file" else None
                yield at_most(
                    f"`{kind}`: CPU time, large against small", large / small, bound, TIMES, release
                )
