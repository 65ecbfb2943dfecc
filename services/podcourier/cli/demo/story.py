"""What the demo does, step by step. Each step waits until its effect can be seen."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime

from podcourier.cli.demo.boards import Happening, Snapshot, fleet_board, gap_board, real_pods_board, snapshot
from podcourier.cli.demo.samples import CRASHING_POD, CUT_OFF_SITE, SITES
from podcourier.cli.demo.screen import Board, PlainScreen
from podcourier.cli.demo.system import LOG_FILE, REAL_SITE, System
from podcourier.errors import PodcourierError

_REDRAW_S = 0.2
_PATIENCE_S = 90
_QUERIES = {
    "What is down, and since when?": 'sql "SELECT node, name, status, ready_since FROM pods WHERE NOT ready"',
    f"What happened while {CUT_OFF_SITE} was offline?": f"history {CRASHING_POD} --node {CUT_OFF_SITE}",
    "Which site still runs the old image?": "get containers --workload pos",
    "Everything": "get pods",
}


def _program() -> str:
    """How the user can start this podcourier: under `make demo` it is not on PATH."""
    script = shutil.which("podcourier", path=os.path.dirname(sys.executable))
    if script is None:
        return shlex.join([sys.executable, "-m", "podcourier"])
    on_path = shutil.which("podcourier")
    return "podcourier" if on_path and os.path.samefile(on_path, script) else shlex.quote(script)


class Story:
    def __init__(self, system: System, screen: PlainScreen, pace: float) -> None:
        self._system, self._screen, self._pace = system, screen, pace
        self._happenings: list[Happening] = []
        self._shows_gap = False

    def tell(self, stays: bool) -> None:
        self._start()
        self._lose_link()
        self._crash()
        self._come_back()
        self._screen.say(self._next_steps(stays))
        while stays:
            self._dwell(_PATIENCE_S)

    def _start(self) -> None:
        system, say = self._system, self._screen.say
        say(f"A broker, the cloud and {len(SITES)} sample sites, whose pods are made up, are starting.")
        now = self._until(self._all_have_reported, "the sites")
        say(f"Dashboard: {system.dashboard_url}/\n")
        if REAL_SITE in system.fewest_pods:
            say(f"{REAL_SITE} is real: it reports {now.nodes[REAL_SITE]['pods']} pods from your --source.\n")
            self._screen.keep(real_pods_board(now))
        self._screen.mark(self._boards(now))
        self._dwell(self._pace)

    def _lose_link(self) -> None:
        self._system.cable.is_cut = True
        self._until(lambda now: now.nodes[CUT_OFF_SITE]["state"] == "offline", "the outage")
        self._screen.say(f"1. {CUT_OFF_SITE} loses its link. The cloud keeps its pods, marked stale.\n")
        self._dwell(self._pace)

    def _crash(self) -> None:
        site = self._system.cut_off_site
        self._screen.say(
            f"2. Meanwhile {CRASHING_POD} crashes there. The site records each change on its disk.\n"
        )
        self._shows_gap = True
        steps = {"runs out of memory": site.crash, "backs off": site.back_off, "runs again": site.restart}
        for what, step in steps.items():
            step()
            at = datetime.now(UTC)
            self._until(lambda now: now.outboxes[CUT_OFF_SITE] > len(self._happenings), "the outbox")
            self._happenings.append(Happening(at, what))
            self._dwell(self._pace)
        self._screen.mark(self._boards(snapshot(self._system)))

    def _come_back(self) -> None:
        self._screen.say("3. The link is back. The site reconnects and sends what the cloud has missed.\n")
        self._system.cable.is_cut = False
        self._until(lambda now: len(now.crash_history) >= len(self._happenings), "the backlog")
        now = self._until(self._all_have_reported, "the ack")
        self._shows_gap = False
        self._screen.mark(self._boards(now))
        self._screen.keep(gap_board(self._happenings, now))
        self._screen.say("The gap is filled: history has each change once, in order, with its own time.\n")

    def _next_steps(self, stays: bool) -> str:
        program, system = _program(), self._system
        lines = ["Try next, in another terminal or after Ctrl-C:" if stays else "Try next:"]
        lines.append(f"  export PODCOURIER_DB={shlex.quote(str(system.database))}")
        for question, query in _QUERIES.items():
            lines += [f"  # {question}", f"  {program} {query}"]
        if stays:
            ending = f"Still running, with the dashboard at {system.dashboard_url}/. Ctrl-C stops it all."
        else:
            ending = "The demo stops here, so the rows will read stale. --stay keeps it and its dashboard up."
        return "\n".join([*lines, "", ending, ""])

    def _boards(self, now: Snapshot) -> list[Board]:
        return [fleet_board(now), *([gap_board(self._happenings, now)] if self._shows_gap else [])]

    def _until(self, holds: Callable[[Snapshot], bool], what: str, patience: float = _PATIENCE_S) -> Snapshot:
        deadline = time.monotonic() + patience
        while True:
            self._system.raise_failure()
            now = snapshot(self._system)
            self._screen.show(self._boards(now))
            if holds(now):
                return now
            if time.monotonic() > deadline:
                raise PodcourierError(
                    f"The demo waited {patience:.0f} s for {what}. {self._system.folder / LOG_FILE} says why."
                )
            time.sleep(_REDRAW_S)

    def _dwell(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._until(lambda _: time.monotonic() >= end, "the clock", float("inf"))

    def _all_have_reported(self, now: Snapshot) -> bool:
        return all(
            now.outboxes.get(node) == 0
            and now.nodes[node]["state"] == "online"
            and now.nodes[node]["pods"] >= pods
            for node, pods in self._system.fewest_pods.items()
        )
