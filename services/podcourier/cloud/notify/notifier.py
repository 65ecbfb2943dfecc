"""Runs the notifier: a sender for each receiver, the store's alarm, and in the group's leader the routing.

The senders run in every process, whether it leads or not, since no process leads while the store fails.
"""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Sequence

from podcourier.cloud.notify import routing
from podcourier.cloud.notify.destinations import Destination, destinations_of
from podcourier.cloud.notify.outbox import forget_other_receivers
from podcourier.cloud.notify.sender import IDLE_S, Sender
from podcourier.cloud.notify.settings import NotifySettings
from podcourier.cloud.notify.store_failure.alarm import StoreAlarm
from podcourier.cloud.process.routes import Route
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.database import Database

log = logging.getLogger(__name__)

_POLL_S = 0.25
_POLL_WITHOUT_RECEIVER_S = 2.0
_CATCH_UP_EVERY_S = 10.0  # A site's labels may have changed.
_LAST_ATTEMPT_S = 1.0  # A shutdown waits this long for an answer, which saves a repeat after the restart.
_AFTER_BUG_S = 10.0


def _log_bug(error: Exception) -> str:
    """The exception's own text is left out, because a library may have put a URL in it."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("The notifier met a bug. Please report it. Traceback of %s: %s", type(error).__name__, frames)
    return "it met a bug: see the log"


class _SenderThread:
    def __init__(self, sender: Sender, step: Callable[[Sender], float], stats: Stats) -> None:
        self.sender, self._step, self._stats = sender, step, stats
        self.wake, self._is_retired = threading.Event(), False
        self.bug: str | None = None
        self.thread = threading.Thread(target=self._run, name=sender.destination.part, daemon=True)
        self.thread.start()

    def retire(self) -> None:
        self._is_retired = True
        self.wake.set()

    def _run(self) -> None:
        with self._stats.watchdog.watching() as progress:
            while not self._is_retired:
                self.wake.clear()
                try:
                    wait_s, self.bug = self._step(self.sender), None
                except Exception as error:  # noqa: BLE001 - it must stop neither ingest nor other receivers.
                    wait_s, self.bug = _AFTER_BUG_S, _log_bug(error)
                progress.wait(self.wake, 0 if self._is_retired else min(wait_s, IDLE_S))
        self._stats.problems.pop(self.sender.destination.part, None)


class Notifier:
    def __init__(
        self,
        settings: NotifySettings,
        more_routes: Callable[[], Sequence[Route]],
        alert_after: float,
        database: Database,
        stats: Stats,
        alarm: StoreAlarm,
    ) -> None:
        """`more_routes` gives those of the rules file, as it is at that moment."""
        self._settings, self._more_routes, self._alert_after = settings, more_routes, alert_after
        self._database, self._stats = database, stats
        self._alarm = alarm
        self._routes = (*settings.routes, *more_routes())
        self._destinations = destinations_of(self._routes)
        self._senders: dict[str, _SenderThread] = {}
        self._is_leader = False
        self._store_problem: str | None = None

    def destinations(self) -> Sequence[Destination]:
        return self._destinations

    def run(self, stop: threading.Event) -> None:
        """In every process."""
        self._run_senders_of(self._destinations)
        while not stop.is_set():
            bug = None
            try:
                self._follow_routes_and_store()
            except Exception as error:  # noqa: BLE001 - it must not stop ingest.
                bug = _log_bug(error)
            faults = [bug, *(each.bug or each.sender.store_error for each in self._senders.values())]
            is_news = not self._stats.problems.get("store")
            self._stats.problems["notifications"] = next(filter(None, faults), None) if is_news else None
            stop.wait(_AFTER_BUG_S if bug else _POLL_S)
        last = list(self._senders.values())
        self._run_senders_of([])
        deadline = time.monotonic() + _LAST_ATTEMPT_S
        for each in last:
            each.thread.join(max(deadline - time.monotonic(), 0))

    def _follow_routes_and_store(self) -> None:
        if (routes := (*self._settings.routes, *self._more_routes())) != self._routes:
            self._destinations, self._routes = destinations_of(routes), routes
            self._run_senders_of(self._destinations)
        notice, problem = self._alarm.to_send, self._stats.problems.get("store")
        failing_for_s = time.monotonic() - self._stats.store_failing_since if problem else 0
        self._alarm.step(problem, self._destinations, time.time(), failing_for_s)
        if self._alarm.to_send is not notice or problem != self._store_problem:
            self._store_problem = problem
            self._wake_senders()

    def _run_senders_of(self, destinations: Sequence[Destination]) -> None:
        senders = {}
        for destination in destinations:
            if running := self._senders.get(destination.key):
                running.sender.destination = destination
            else:
                sender = Sender(self._database, destination, self._alert_after, self._stats)
                running = _SenderThread(sender, self._step_sender, self._stats)
            senders[destination.key] = running
        for key in self._senders.keys() - senders.keys():
            self._senders[key].retire()
            self._stats.receivers.pop(self._senders[key].sender.destination.receiver.name, None)
        self._senders = senders

    def _step_sender(self, sender: Sender) -> float:
        return sender.step(self._is_leader, self._alarm.to_send)

    def _wake_senders(self) -> None:
        for each in self._senders.values():
            each.wake.set()

    def lead(self, stop: threading.Event) -> None:
        """In the group's leader. It also runs with no receiver, so that no event piles up."""
        self._is_leader = True
        try:
            self._wake_senders()
            self._route(stop)
        finally:
            self._is_leader = False
            self._wake_senders()

    def _route(self, stop: threading.Event) -> None:
        database, dashboard_url = self._database, self._settings.dashboard_url
        caught_up, caught_up_at = None, 0.0
        while not stop.is_set():
            destinations = self._destinations
            if destinations is not caught_up or time.monotonic() > caught_up_at + _CATCH_UP_EVERY_S:
                self._prune(destinations)
                routing.catch_up(database, destinations, dashboard_url, time.time())
                caught_up, caught_up_at = destinations, time.monotonic()
                self._wake_senders()
            if has_routed := routing.route_events(database, destinations, dashboard_url, time.time()):
                self._wake_senders()
            # One step routes only some of the events, so more may wait even with no receiver.
            stop.wait(_POLL_S if destinations or has_routed else _POLL_WITHOUT_RECEIVER_S)

    def _prune(self, destinations: Sequence[Destination]) -> None:
        forget_other_receivers(self._database, [each.key for each in destinations])
        dropped = routing.prune(self._database, time.time())
        for each in destinations:
            if (count := dropped[each.key]) and (counts := self._stats.receivers.get(each.receiver.name)):
                counts.given_up += count
                log.warning(
                    "Gave up on %d notifications for %s, after three days.", count, each.receiver.name
                )
