"""What the demo does, step by step. Each step waits until its effect can be seen."""

import os
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from podcourier.cli.demo.samples import CRASHING_POD, CUT_OFF_SITE, SITES
from podcourier.cli.demo.screen import DemoTable, PlainScreen
from podcourier.cli.demo.system import ALERT_AFTER_S, LOG_FILE, REAL_SITE, DemoSystem
from podcourier.cli.demo.tables import DemoState, PodEvent, fleet_table, gap_table, real_pods_table, snapshot
from podcourier.cloud.notify.text import Text
from podcourier.errors import PodcourierError
from podcourier.terminal import printable

_REDRAW_S = 0.2
_TIMEOUT_S = 90
_MESSAGE_WIDTH = 76
# Keep each within 80 columns, and the final screen within 24 lines.
_QUERIES = {
    "What is down, and since when?": 'sql "SELECT node, name, ready_since FROM pods WHERE NOT ready"',
    f"What happened while {CUT_OFF_SITE} was offline?": f"history {CRASHING_POD} --node {CUT_OFF_SITE}",
    "Which site still runs the old image?": "get containers --workload pos",
}


def _commands(store: str) -> Iterator[str]:
    """Shell commands that run the queries, even if podcourier is not on PATH, as under `make demo`."""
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


class Scenario:
    def __init__(self, system: DemoSystem, screen: PlainScreen, pace: float) -> None:
        self._system, self._screen, self._pace = system, screen, pace
        self._events: list[PodEvent] = []
        self._shows_gap = False

    def run(self, stay: bool) -> None:
        self._start()
        self._lose_link()
        self._crash()
        self._reconnect()
        self._show_message()
        self._screen.say(self._next_steps(stay))
        while stay:
            self._pause(_TIMEOUT_S)

    def _start(self) -> None:
        system, say = self._system, self._screen.say
        say(f"Starting a broker, the cloud and {len(SITES)} sample sites, whose pods are made up.")
        state = self._wait_until(self._all_have_reported, "the sites")
        say(f"Dashboard: {system.dashboard_url}/\n")
        if REAL_SITE in system.min_pods:
            self._introduce_real_site(state)
        self._screen.checkpoint(self._tables(state))
        self._pause(self._pace)

    def _introduce_real_site(self, state: DemoState) -> None:
        table, count = real_pods_table(state), state.nodes[REAL_SITE]["pods"]
        pods = "1 pod" if count == 1 else f"{count or 'no'} pods"
        ending = ", among them:" if count > len(table.rows) else ":" if count else " yet."
        self._screen.say(f"{REAL_SITE} is real. Your --source has {pods}{ending}\n")
        if count:
            self._screen.print_table(table)

    def _lose_link(self) -> None:
        self._system.relay.is_cut = True
        self._wait_until(lambda state: state.nodes[CUT_OFF_SITE]["state"] == "offline", "the outage")
        self._screen.say(f"1. {CUT_OFF_SITE} loses its link. The cloud keeps its pods, marked stale.\n")
        self._pause(self._pace)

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
            self._wait_until(lambda state: state.outboxes[CUT_OFF_SITE] > len(self._events), "the outbox")
            self._events.append(PodEvent(at, what))
            # A pod that is down for less than --alert-after is no incident.
            self._pause(max(self._pace, ALERT_AFTER_S * 1.5 if step == site.back_off else 0))
        self._screen.checkpoint(self._tables(snapshot(self._system)))

    def _reconnect(self) -> None:
        self._wait_for_message(ended=False)  # An outage's end is told only if its start was.
        self._screen.say("3. The link is back. The site reconnects and sends what the cloud has missed.\n")
        self._system.relay.is_cut = False
        self._wait_until(lambda state: len(state.crash_history) >= len(self._events), "the backlog")
        state = self._wait_until(self._all_have_reported, "the ack")
        self._shows_gap = False
        self._screen.checkpoint(self._tables(state))
        self._screen.print_table(gap_table(self._events, state))
        self._screen.say("The gap is filled: history has each change once, in order, with its own time.\n")
        self._pause(self._pace)

    def _show_message(self) -> None:
        say = self._screen.say
        say("4. With `cloud --notify URL`, one message tells what happened meanwhile:\n")
        message = self._wait_for_message(ended=True)
        for line in (message.title, "", *message.lines, "", message.link or ""):
            parts = textwrap.wrap(
                printable(line), _MESSAGE_WIDTH, break_long_words=False, break_on_hyphens=False
            )
            say("\n".join(f"  | {part}" for part in parts) or "  |")
        say("")
        self._pause(self._pace * 3)  # The next steps push its title off a small terminal.

    def _wait_for_message(self, *, ended: bool) -> Text:
        find = partial(self._system.receiver.about_outage, CUT_OFF_SITE, ended=ended)
        while (message := find()) is None:
            self._wait_until(lambda _: find() is not None, "a notification")
        return message

    def _next_steps(self, stay: bool) -> str:
        if stay:
            opening = "Try next, in another terminal or after Ctrl-C:"
            ending = f"The dashboard is at {self._system.dashboard_url}/ until Ctrl-C stops it all.\n"
        else:
            opening = "Try next:"
            ending = "The demo stops here, so its rows will read stale. With --stay it runs on."
        commands = (f"  {command}" for command in _commands(str(self._system.database)))
        return "\n".join([opening, *commands, "", ending])

    def _tables(self, state: DemoState) -> list[DemoTable]:
        return [fleet_table(state), *([gap_table(self._events, state)] if self._shows_gap else [])]

    def _wait_until(
        self, condition: Callable[[DemoState], bool], what: str, timeout: float = _TIMEOUT_S
    ) -> DemoState:
        deadline = time.monotonic() + timeout
        while True:
            self._system.raise_failure()
            state = snapshot(self._system)
            self._screen.redraw(self._tables(state))
            if condition(state):
                return state
            if time.monotonic() > deadline:
                raise PodcourierError(
                    f"The demo waited {timeout:.0f} s for {what}. {self._system.folder / LOG_FILE} says why."
                )
            time.sleep(_REDRAW_S)

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._wait_until(lambda _: time.monotonic() >= end, "the clock", float("inf"))

    def _all_have_reported(self, state: DemoState) -> bool:
        return all(
            state.outboxes.get(node) == 0
            and state.nodes[node]["state"] == "online"
            and state.nodes[node]["pods"] >= pods
            for node, pods in self._system.min_pods.items()
        )
