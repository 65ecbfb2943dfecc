"""Sends one receiver its messages, in order. It has a thread to itself, so it holds up no other receiver.

Each step makes at most one attempt, with the first of these that there is:

1. The notice that the store fails, which is only in memory.
2. In the group's leader, the outbox's next message. It stays there until it is accepted or refused for good.
3. A repeat of the open incidents, for a receiver that needs them. These go on while the store fails, or
   Alertmanager would take every incident for ended.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from podcourier.cloud.notify.contents import timestamp
from podcourier.cloud.notify.destinations import Destination
from podcourier.cloud.notify.message import Attempt, Incident, Message
from podcourier.cloud.notify.outbox import MOST_INCIDENTS, Backlog, Outbox, is_about_receivers, new_message_id
from podcourier.cloud.notify.store_failure.notice import Notice
from podcourier.cloud.notify.timing.following_sites import sites_will_follow
from podcourier.cloud.notify.timing.gathering import Gathering, Stream
from podcourier.cloud.notify.timing.retries import Retries
from podcourier.cloud.process.stats import ReceiverStats, Stats
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

IDLE_S = 30.0
_STORE_RETRY_S = 1.0
_SHORTEST_REPEAT_S = 2.0
_STORE_NOTICED_WITHIN_S = 45.0  # A leader can lose its lock this long before the store is known to fail.


class _Unrecorded(NamedTuple):
    message: Message
    accepted_at: float | None


class Sender:
    def __init__(
        self,
        database: Database,
        destination: Destination,
        alert_after: float,
        stats: Stats,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.destination = destination  # It is replaced when its routes or its secret change.
        self._outbox, self._alert_after, self._clock = Outbox(database, destination), alert_after, clock
        self._database = database
        self._gathering, self._retries = Gathering(alert_after, self._sites_will_follow), Retries()
        self._problems = stats.problems
        self._counts = stats.receivers.setdefault(destination.receiver.name, ReceiverStats())
        self._fault = FaultLog(log)
        self._problem: str | None = None
        self._stored_state: tuple[str | None, float] | None = None  # None until this process leads.
        self._unrecorded: _Unrecorded | None = None
        self._open: list[Incident] = []
        self._led_at = self._repeated_at = 0.0
        self.store_error: str | None = None

    def step(self, is_leader: bool, notice: Notice | None = None) -> float:
        """Return the seconds until the next step, unless something changes before."""
        if not is_leader:
            self._stand_by()
        if notice and (message := notice.message_for(self.destination)):
            if wait_s := self._retries.wait_s(notice.written_at, self._clock()):
                return wait_s
            if (outcome := self._attempt(message).outcome) != "failed":
                notice.settle(self.destination.key, self._clock() if outcome == "delivered" else None)
            return 0
        wait_s = IDLE_S
        # A call to a store that hangs would delay the notice.
        if is_leader and not self._problems.get("store"):
            try:
                wait_s, has_message = self._work_on_outbox()
            except StoreError as error:
                wait_s, self.store_error = _STORE_RETRY_S, str(error)
            else:
                self.store_error = None
                if has_message:
                    return wait_s
        return min(wait_s, self._repeat(is_leader, notice))

    def _stand_by(self) -> None:
        """Another process sends from the outbox and says how the receiver is, or the store fails."""
        self._stored_state = self.store_error = None
        self._problems.pop(self.destination.part, None)
        self._counts.waiting = self._counts.oldest_waiting_s = 0
        if not self._problems.get("store") and self._clock() - self._led_at > _STORE_NOTICED_WITHIN_S:
            self._open = []

    def _work_on_outbox(self) -> tuple[float, bool]:
        """Return the seconds to wait, and whether a message is under way."""
        self._led_at = self._clock()
        self._record()
        backlog = self._outbox.backlog()
        now = self._clock()
        self._counts.waiting = backlog.size
        self._counts.oldest_waiting_s = max(now - backlog.oldest_at, 0) if backlog.size else 0
        if backlog.message:
            return self._send(backlog, backlog.message), True
        if not backlog.waiting:
            return IDLE_S, False
        if len(backlog.waiting) < MOST_INCIDENTS and (wait_s := self._gathering.wait_s(backlog.waiting, now)):
            return wait_s, False
        self._gathering.note_message(self._outbox.write_message(now))
        return 0, True

    def _sites_will_follow(self, stream: Stream, now: float) -> bool:
        return sites_will_follow(self._database, self.destination, stream, self._alert_after, now)

    def _record(self) -> None:
        """What an attempt found stays in memory until the store takes it, so that nothing is sent twice."""
        if self._stored_state and self._stored_state[0] and not self._outbox.read_state()[0]:
            # The receiver has accepted doctor's test message, which ends a problem unless a later attempt failed.
            is_unsettled = self._retries.is_failing or self._unrecorded
            self._stored_state, self._problem = (None, 0), self._problem if is_unsettled else None
        is_new_leader = self._stored_state is None
        if is_new_leader:
            self._stored_state = self._outbox.read_state()
            self._problem, not_before = self._stored_state
            self._retries.not_before = max(self._retries.not_before, not_before)
            if self._problem:
                self._fault.report(self._problem)
        self._problems[self.destination.part] = self._problem
        if self._unrecorded:
            self._outbox.settle(*self._unrecorded)
        if (is_new_leader or self._unrecorded) and self.destination.receiver.repeat_s:
            self._open = self._outbox.open_incidents()
        self._unrecorded = None
        if (state := (self._problem, self._retries.not_before)) != self._stored_state:
            self._outbox.write_state(*state)
            self._stored_state = state

    def _send(self, backlog: Backlog, message: Message) -> float:
        if wait_s := self._retries.wait_s(backlog.newest_at, self._clock()):
            return wait_s
        # Else two receivers that fail now and then could tell each other so for ever.
        is_news = backlog.size > len(message.incidents) or not is_about_receivers(message)
        if (outcome := self._attempt(message, is_news).outcome) != "failed":
            accepted_at = self._clock() if outcome == "delivered" else None
            self._unrecorded = _Unrecorded(message, accepted_at)
            self._counts.given_up += 0 if accepted_at else len(message.incidents)
            self._record()
        return 0

    def _repeat(self, is_leader: bool, notice: Notice | None) -> float:
        repeat_s, now = self.destination.receiver.repeat_s, self._clock()
        if not (repeat_s and (is_leader or self._problems.get("store"))):
            self._repeated_at = now
            return IDLE_S
        every_s = min(repeat_s, max(self._alert_after, _SHORTEST_REPEAT_S))
        due_in_s = self._repeated_at + every_s - now if now >= self._repeated_at else 0
        if (wait_s := max(due_in_s, self._retries.wait_s(now, now))) > 0:
            return wait_s
        if is_leader and not self._problems.get("store"):
            with suppress(StoreError):  # The last list will do.
                self._open = self._outbox.open_incidents()
        self._repeated_at = now
        incidents = self._open + (notice.accepted_by(self.destination.key) if notice else [])
        for start in range(0, len(incidents), MOST_INCIDENTS):
            message = Message(new_message_id(), timestamp(now), incidents[start : start + MOST_INCIDENTS])
            if self._attempt(message, not is_about_receivers(message)).outcome == "failed":
                break
        return 0

    def _attempt(self, message: Message, is_news: bool = True) -> Attempt:
        began_at, name = self._clock(), self.destination.receiver.name
        attempt = self.destination.receiver.send(message)
        if attempt.outcome == "failed":
            self._retries.failed(began_at, self._clock(), attempt.retry_after_s)
            problem = f"Cannot notify {name}, and its messages wait. {attempt.problem}"
        else:
            self._retries.reset()
            problem = f"The receiver {name} refused a message, which is dropped. {attempt.problem}"
        if attempt.outcome == "delivered":
            self._counts.sent += 1
            self._problem = None
            self._fault.clear(f"the receiver {name} takes messages again")
            log.debug("sent %s to %s", message.id, name)
        else:
            self._counts.failed_attempts += 1
            self._problem = problem if is_news else self._problem
            self._fault.report(problem)
        return attempt
