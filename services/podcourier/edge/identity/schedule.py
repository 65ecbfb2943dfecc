"""Which step of joining or renewing comes next, and when. No I/O; `now` is monotonic, and `wall` is Unix time.

The state is what the identity folder holds, so a restart goes on where a kill left off. An answer of the signer is
stored as a *candidate*, and replaces the certificate in use only when the broker has accepted a login with it.
The first row that fits counts:

| the site                                                          | step  | which, if it succeeds, leaves |
|-------------------------------------------------------------------|-------|-------------------------------|
| has a candidate, whose trial was not the last step to fail        | TRY   | it as the certificate in use  |
| has no certificate that fits its key                              | JOIN  | a candidate                   |
| has one that is expired or revoked, and an invitation             | JOIN  | a candidate                   |
| has a link, and two thirds of its certificate's life have passed  | RENEW | a candidate, for the same key |
| has a candidate                                                   | TRY   | it as the certificate in use  |

A step that fails changes nothing that is in use, and the next one waits with backoff.
"""

import math
import random
from enum import Enum, auto
from typing import NamedTuple

from podcourier.backoff import backoff

_RENEW_AT = 2 / 3
_DAY_S = 86_400
_LEAST_MARGIN_S = 35 * _DAY_S  # A guessed renewal comes before the cloud's incident, at 30 days.
_FIRST_PATIENCE_S, _LONGEST_PATIENCE_S = 3.0, 30.0  # The first is short, to report a missing signer soon.
_CLOCK_STEP_S = 60
_HEARTBEATS_AFTER_SILENCE, _HEARTBEATS_AFTER_REFUSAL = 5, 10
_FIRST_DELAY_AFTER_REFUSAL_S = 10.0
_FIRST_DELAY_OF_RENEWAL_S = 600.0


class Step(Enum):
    JOIN = auto()
    RENEW = auto()
    TRY = auto()


class Life(NamedTuple):
    """A certificate's times. `issued_at` and `ends_at` are on its issuer's clock, and `written_at` is on ours."""

    issued_at: float | None  # 0.1.0 did not record it.
    ends_at: float
    written_at: float


class Situation(NamedTuple):
    must_join: bool = False
    life: Life | None = None  # Of a certificate that the signer can renew.
    has_candidate: bool = False
    has_link: bool = False


class Schedule:
    def __init__(self, heartbeat: float, rng: random.Random) -> None:
        self._heartbeat, self._rng = max(heartbeat, 1), rng
        self._clock_offset: float | None = None  # The cloud's clock less ours, once the cloud has said.
        self._wall_less_monotonic = 0.0  # When it said so. A change means that our clock was set.
        self._failures, self._retry_at = 0, -math.inf
        self.patience = _FIRST_PATIENCE_S  # How long to wait for the signer's answer.
        self._last_failed: Step | None = None
        self.site, self._life_seen_at = Situation(), 0.0

    @property
    def has_failed(self) -> bool:
        return self._failures > 0

    def note_clock(self, offset: float, now: float, wall: float) -> bool:
        """`offset` is the cloud's clock less ours. Return whether it has changed."""
        old, self._clock_offset, self._wall_less_monotonic = self._clock_offset, offset, wall - now
        return old is None or abs(offset - old) > 1

    def next_step(self, site: Situation, now: float, wall: float) -> Step | float:
        """The step to take, or for how many seconds none is due while the situation stays."""
        if abs(wall - now - self._wall_less_monotonic) > _CLOCK_STEP_S:
            self._clock_offset = None
        if site.life != self.site.life:
            self._life_seen_at = now
        if (site.life, site.must_join) != (self.site.life, self.site.must_join):
            self.start_afresh()
        self.site, due_in = site, self._renewal_due_in(site.life, now, wall)
        if self.has_failed and due_in > 0 and not (site.must_join or site.has_candidate):
            self.start_afresh()  # A wrong clock had made the renewal seem due.
        if now < self._retry_at:
            return self._retry_at - now
        if site.has_candidate and self._last_failed is not Step.TRY:
            return Step.TRY
        if site.must_join:
            return Step.JOIN
        if site.has_link and due_in <= 0:
            return Step.RENEW
        if site.has_candidate:
            return Step.TRY
        return due_in if due_in > 0 else math.inf

    def _renewal_due_in(self, life: Life | None, now: float, wall: float) -> float:
        if life is None:
            return math.inf
        offset = self._clock_offset or 0
        issued_at = life.issued_at
        if issued_at is None:
            # The file may be dated by either clock. To err early is safe: the signer knows the true time.
            issued_at = life.written_at + min(offset, 0)
            issued_at = issued_at if issued_at <= wall + offset else 0
        span = _RENEW_AT * (life.ends_at - issued_at)
        if life.issued_at is None:  # The file may have been copied late in its life.
            span = min(span, life.ends_at - issued_at - _LEAST_MARGIN_S)
        by_date, by_age = issued_at + span - wall - offset, self._life_seen_at + span - now
        # Our clock, if unchecked, may be behind. If it is ahead, the signer says when to ask again.
        return min(by_date, by_age) if self._clock_offset is None else by_date

    def succeeded(self, step: Step) -> None:
        self._last_failed = None
        if step is Step.TRY:
            self.start_afresh()

    def failed(self, step: Step, now: float, wall: float, was_refused: bool = False) -> None:
        self._failures, self._last_failed = self._failures + 1, step
        life = self.site.life
        left = life.ends_at - wall - (self._clock_offset or 0) if life and not self.site.must_join else 0
        if left > 0:
            # Each try costs a TLS handshake, so they are rare while much time is left.
            first, cap = _FIRST_DELAY_OF_RENEWAL_S, min(max(left / 10, 1), _DAY_S)
        elif was_refused:
            first, cap = _FIRST_DELAY_AFTER_REFUSAL_S, _HEARTBEATS_AFTER_REFUSAL * self._heartbeat
        else:
            first, cap = 1, _HEARTBEATS_AFTER_SILENCE * self._heartbeat
        self._retry_at = now + backoff(self._failures, first, cap, self._rng)
        self.patience = max(min(2 * self.patience, cap, _LONGEST_PATIENCE_S), _FIRST_PATIENCE_S)

    def postpone(self, now: float, seconds: float) -> None:
        """The signer has said that the renewal is not due. That is no failure."""
        self.start_afresh()
        self._retry_at = now + min(max(seconds, 1), _DAY_S)  # Capped, as `now` stops during a suspend.

    def start_afresh(self) -> None:
        """Something has changed that may end the failures, such as the invitation."""
        self._failures, self._retry_at, self._last_failed = 0, -math.inf, None
        self.patience = _FIRST_PATIENCE_S
