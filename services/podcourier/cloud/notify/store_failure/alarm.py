"""Follows the store's failures, in every process of a group.

| state | the store | then |
|---|---|---|
| quiet | has failed for --alert-after | a notice is written, or taken from the member that has one: noticed |
| quiet | has no row for a notice that an earlier process left with the broker | noticed |
| noticed | works | the incident's row is written, and the outbox takes over: stored |
| stored | has worked for --alert-after | the row is ended, which the outbox tells: quiet |
| quiet | has an open row, of another member or of a process that was killed | stored |

So a store that comes and goes is one incident, and its end is as durable as any other. Under a silence of
the whole fleet, which is read while the store works, --alert-after counts from the silence's end.
"""

from collections.abc import Sequence
from contextlib import suppress

from podcourier.cloud.notify.contents import describe
from podcourier.cloud.notify.destinations import Destination
from podcourier.cloud.notify.store_failure import rows
from podcourier.cloud.notify.store_failure.election import Election
from podcourier.cloud.notify.store_failure.notice import Notice
from podcourier.cloud.notify.store_failure.retained import RetainedNotice
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.cloud.store.schema import views
from podcourier_schemas.times import from_milliseconds

_READ_EVERY_S = 2.0


class StoreAlarm:
    def __init__(
        self,
        database: Database,
        alert_after: float,
        dashboard_url: str | None,
        election: Election | None = None,
        retained: RetainedNotice | None = None,
    ) -> None:
        self._database, self._alert_after, self._dashboard_url = database, alert_after, dashboard_url
        self._election, self._retained = election, retained
        self._reserved_id: int | None = None
        self._is_failing, self._since, self._looked_at = False, 0.0, 0.0
        self._silenced_until = 0.0
        self._notice: Notice | None = None
        self._is_stored = self._is_sending = False
        self.to_send: Notice | None = None  # For the senders of this process.

    def step(
        self, problem: str | None, destinations: Sequence[Destination], now: float, failing_for_s: float = 0
    ) -> None:
        if self._is_failing != bool(problem) or not 0 < self._since <= now:
            self._is_failing, self._since = bool(problem), now - failing_for_s
        counts_from = max(self._since, self._silenced_until) if problem else self._since
        has_lasted = now - counts_from >= self._alert_after
        if self._retained and not self._notice:
            self._notice = self._retained.take_found()
        if problem:
            self._while_failing(problem, has_lasted, now)
            return
        if self._election:
            others = self._election.leave()
            self._notice, self._is_sending = self._notice or others, False
        with suppress(StoreError):  # The check of the store reports it, and the next step tries again.
            self._while_working(has_lasted, destinations, now)

    def _while_failing(self, problem: str, has_lasted: bool, now: float) -> None:
        if self._is_stored and not self._notice:
            return
        is_our_turn = True
        if self._election:
            is_our_turn, self._notice = self._election.take_part(self._notice, self._is_sending, now)
        if is_our_turn and has_lasted and not self._notice:
            row = dict.fromkeys(views.incidents.c.keys()) | {
                "id": self._reserved_id or 0,
                "kind": "cloud",
                "workload": rows.PART,
                "started_at": from_milliseconds(round(self._since * 1000)),
                "cause": problem,
                "offline": False,
            }
            self._notice = Notice(describe(row, {}, self._dashboard_url), now)
        self._is_sending = is_our_turn and self._notice is not None
        may_send = self._is_sending and (not self._election or self._election.has_shared_notice(now))
        self.to_send = self._notice if may_send else None
        if self._retained and self._notice:
            self._retained.keep(self._notice)

    def _while_working(self, has_lasted: bool, destinations: Sequence[Destination], now: float) -> None:
        if self._notice:
            rows.open_incident(self._database, self._notice, destinations)
            self._notice = self.to_send = self._reserved_id = None
            self._is_stored = True
            if self._retained:
                self._retained.keep(None)
        if self._reserved_id is None or not 0 <= now - self._looked_at < _READ_EVERY_S:
            self._reserved_id = rows.reserve_id(self._database, self._reserved_id)
            self._silenced_until = rows.silenced_until(self._database, now)
            was_stored, self._is_stored = self._is_stored, rows.is_open(self._database)
            self._looked_at = now
            if self._is_stored and not was_stored:
                self._since, has_lasted = now, False
        if self._is_stored and has_lasted:
            rows.end_incident(self._database, self._since, now)
            self._is_stored = False
