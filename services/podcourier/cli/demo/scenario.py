"""What the demo does, step by step. Each step waits until its effect can be seen."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from podcourier.cli.demo.samples import CRASHING_POD, CUT_OFF_SITE, SITES
from podcourier.cli.demo.screen import Board, PlainScreen
from podcourier.cli.demo.system import LOG_FILE, REAL_SITE, System
from podcourier.cli.demo.tables import Happening, Snapshot, fleet_board, gap_board, real_pods_board, snapshot
from podcourier.errors import PodcourierError

_REDRAW_S = 0.2
_PATIENCE_S = 90
# Each fits 80 columns, and the last screen fits 24 lines.
_QUERIES = {
    "What is down, and since when?": 'sql "SELECT node, name, ready_since FROM pods WHERE NOT ready"',
    f"What happened while {CUT_OFF_SITE} was offline?": f"history {CRASHING_POD} --node {CUT_OFF_SITE}",
    "Which site still runs the old image?": "get containers --workload pos",
}


def _commands(store: str) -> Iterator[str]:
    """The queries, for a shell that may not find this podcourier: under `make demo` it is not on PATH."""
    program, folder = "podcourier", os.path.dirname(sys.executable)
    script, on_path = shutil.which(program, path=folder), shutil.which(program)
    if not script and not on_path:
        program = shlex.join([sys.executable, "-m", program])
    elif script and not (on_path and os.path.samefile(on_path, script)):
        yield f'export PATH={shlex.quote(folder)}:"$PATH"'
    yield f"export PODCOURIER_DB={shlex.quote(store)}"
    for question, query in _QUERIES.items():
        yield f"# {question}"
        yield f"{program} {query}"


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
        say(f"Starting a broker, the cloud and {len(SITES)} sample sites, whose pods are made up.")
        now = self._until(self._all_have_reported, "the sites")
        say(f"Dashboard: {system.dashboard_url}/\n")
        if REAL_SITE in system.fewest_pods:
            self._introduce_real_site(now)
        self._screen.mark(self._boards(now))
        self._dwell(self._pace)

    def _introduce_real_site(self, now: Snapshot) -> None:
        board, count = real_pods_board(now), now.nodes[REAL_SITE]["pods"]
        pods = "1 pod" if count == 1 else f"{count or 'no'} pods"
        ending = ", among them:" if count > len(board.lines) else ":" if count else " yet."
        self._screen.say(f"{REAL_SITE} is real. Your --source has {pods}{ending}\n")
        if count:
            self._screen.keep(board)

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
        self._dwell(self._pace)

    def _next_steps(self, stays: bool) -> str:
        if stays:
            opening = "Try next, in another terminal or after Ctrl-C:"
            ending = f"The dashboard is at {self._system.dashboard_url}/ until Ctrl-C stops it all.\n"
        else:
            opening = "Try next:"
            ending = "The demo stops here, so its rows will read stale. With --stay it runs on."
        commands = (f"  {command}" for command in _commands(str(self._system.database)))
        return "\n".join([opening, *commands, "", ending])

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
