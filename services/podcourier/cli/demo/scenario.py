"""What the demo does, step by step. Each step waits until its effect can be seen.

In a round, one shop loses its till, and another its link. The shops take turns, so that no till crashes often
enough to be in a crash loop. Later rounds are slower, for a person who follows them in the dashboard.
"""

import textwrap
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from podcourier.cli.demo.next_steps import next_steps
from podcourier.cli.demo.samples import REGIONS, TILL
from podcourier.cli.demo.screen import DemoTable, PlainScreen
from podcourier.cli.demo.system import ALERT_AFTER_S, LOG_FILE, REAL_SITE, DemoSystem
from podcourier.cli.demo.tables import (
    DemoState,
    Outage,
    PodEvent,
    fleet_table,
    gap_table,
    real_pods_table,
    snapshot,
)
from podcourier.cloud.notify.text import Text
from podcourier.errors import PodcourierError
from podcourier.text.terminal import printable

_REDRAW_S = 0.2
_TIMEOUT_S = 90
_MESSAGE_WIDTH = 76
_LATER_ROUNDS_SLOWER_BY = 5


def _quoted(message: Text) -> str:
    wrap = partial(textwrap.wrap, width=_MESSAGE_WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = (message.title, "", *message.lines, "", message.link or "")
    return "".join(f"  | {part}".rstrip() + "\n" for line in lines for part in wrap(printable(line)) or [""])


class Scenario:
    def __init__(self, system: DemoSystem, screen: PlainScreen, pace: float) -> None:
        self._system, self._screen, self._pace = system, screen, pace
        self._turns = deque(REGIONS)
        self._outage: Outage | None = None

    def run(self, stay: bool) -> None:
        self._start()
        without_till = self._play_round()
        self._screen.say(next_steps(self._system, self._turns[0], stay))
        self._screen.stop_scrolling()
        self._pace *= _LATER_ROUNDS_SLOWER_BY
        while stay:
            self._restore_till(without_till)
            self._turns.rotate(-1)
            without_till = self._play_round()

    def _play_round(self) -> str:
        """Returns the shop that is left with no till."""
        cut_off, _, without_till, *_ = self._turns
        self._remove_till(without_till)
        self._lose_link(cut_off)
        self._reconnect(self._crash(cut_off))
        self._show_message(cut_off)
        return without_till

    def _start(self) -> None:
        system, say = self._system, self._screen.say
        say(f"Starting a broker, the cloud and {len(REGIONS)} sample shops, whose pods are made up.")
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

    def _remove_till(self, node: str) -> None:
        self._system.sites[node].remove_till()
        self._wait_until(lambda state: state.tills.get(node) == "missing", "the missing till")
        self._screen.say(f"1. Someone removes the till at {node}. A rule says that it is missing.\n")
        self._pause(self._pace)

    def _restore_till(self, node: str) -> None:
        self._system.sites[node].add_till()
        self._wait_until(lambda state: state.tills.get(node) == "up", "the new till")
        self._screen.say(f"{node} has a till again. The next round begins.\n")
        self._pause(self._pace)

    def _lose_link(self, node: str) -> None:
        self._wait_until(lambda state: state.outboxes[node].held == 0, "the ack")
        self._system.receiver.clear()
        self._system.relays[node].is_cut = True
        self._wait_until(lambda state: state.nodes[node]["state"] == "offline", "the outage")
        self._screen.say(f"2. {node} loses its link. The cloud no longer knows if it works.\n")
        self._pause(self._pace)

    def _crash(self, node: str) -> Outage:
        site = self._system.sites[node]
        self._screen.say(f"3. Meanwhile {TILL} crashes there. The site records each change on its disk.\n")
        self._outage = outage = Outage(node, datetime.now(UTC), [])
        steps = {"runs out of memory": site.crash, "backs off": site.back_off, "runs again": site.restart}
        for what, step in steps.items():
            step()
            at = datetime.now(UTC)
            self._wait_until(lambda state: state.outboxes[node].held > len(outage.events), "the outbox")
            self._wait_until(lambda state: state.outboxes[node].logs_held > 0, "the crash's log")
            outage.events.append(PodEvent(at, what))
            # A pod that is down for less than --alert-after is no incident.
            self._pause(max(self._pace, ALERT_AFTER_S * 2.5 if step == site.back_off else 0))
        # On a busy machine the other shops can be overdue for a moment, and piped output is never redrawn.
        others = REGIONS.keys() - {node}
        state = self._wait_until(
            lambda state: not any(state.nodes[each]["stale"] for each in others), "the other shops"
        )
        self._screen.checkpoint(self._tables(state))
        return outage

    def _reconnect(self, outage: Outage) -> None:
        self._wait_for_message(outage.node, ended=False)  # An outage's end is told only if its start was.
        self._screen.say("4. The link is back. The site reconnects and sends what the cloud has missed.\n")
        self._system.relays[outage.node].is_cut = False
        state = self._wait_until(
            lambda state: len(state.crash_history) >= len(outage.events) and state.tills[outage.node] == "up",
            "the backlog",
        )
        self._pause(self._pace)
        self._outage = None
        self._screen.print_table(gap_table(outage, state))

    def _show_message(self, node: str) -> None:
        message = self._wait_for_message(node, ended=True)
        opening = "5. With `cloud --notify URL`, one message tells what happened meanwhile:"
        self._screen.say(f"{opening}\n\n{_quoted(message)}")
        self._pause(self._pace * 3)  # What follows pushes its title off a small terminal.

    def _wait_for_message(self, node: str, *, ended: bool) -> Text:
        find = partial(self._system.receiver.about_outage, node, ended=ended)
        while (message := find()) is None:
            self._wait_until(lambda _: find() is not None, "a notification")
        return message

    def _tables(self, state: DemoState) -> list[DemoTable]:
        return [fleet_table(state), *([gap_table(self._outage, state)] if self._outage else [])]

    def _wait_until(
        self, condition: Callable[[DemoState], bool], what: str, timeout: float = _TIMEOUT_S
    ) -> DemoState:
        deadline = time.monotonic() + timeout
        while True:
            self._system.raise_failure()
            state = snapshot(self._system, self._outage)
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
            node in state.outboxes
            and state.outboxes[node].held == 0
            and state.nodes[node]["state"] == "online"
            and state.nodes[node]["pods"] >= pods
            and (node == REAL_SITE or state.tills.get(node) == "up")
            for node, pods in self._system.min_pods.items()
        )
