"""The cloud's own incidents, from the problems of its parts, and since when it hears the sites."""

from collections.abc import Mapping, Sequence

from podcourier.cloud.assess.incidents.decide.facts import Cloud
from podcourier.cloud.assess.incidents.decide.outcome import Outcome
from podcourier.cloud.assess.incidents.decide.state import State
from podcourier.cloud.assess.incidents.decide.trouble import Mute, Setting, Span, Subject, cut, follow
from podcourier.cloud.assess.judge.conditions import FOREVER
from podcourier.cloud.process.stats import CERTIFICATE_PARTS, NOT_CONNECTED_YET, is_warning
from podcourier.cloud.queries.incidents.silences import Silence

Problems = Mapping[str, str | None]
JOB = "incidents"
# The notifier tells of the store, since that must work without it. This job runs, whatever it last reported.
_NOT_OURS = ("store", JOB)
_RECOVERY_MS = 15_000  # A part may fail for this long after what it depends on is back.
_START_MS = 5000  # A part may take this long to find that it still fails.
_BROKER = Subject("cloud", None, "broker")


class CloudWatch:
    """It samples the problems of each process of the cloud, this one's first. It need not survive a kill."""

    def __init__(self, now: int, store_failed: bool = False) -> None:
        self._started_at = self._sampled_at = self._not_heard_at = now
        self._hears = False
        self._store_failed_at = now if store_failed else -FOREVER
        self._broker_failed_at = -FOREVER
        self._spans: dict[str, Span] = {}
        self._is_starting = True
        self._unread = set(CERTIFICATE_PARTS.values())  # The certificates that no process has read yet.

    def sample(self, members: Sequence[Problems], now: int) -> bool:
        """Return whether anything differs from the last sample."""
        if now < self._sampled_at:  # The clock was set back.
            self._started_at, self._not_heard_at, self._spans = now, now, {}
            self._store_failed_at = self._broker_failed_at = -FOREVER
        before = self._hears, self._is_starting, self._spans, self._unread
        self._sampled_at, self._is_starting = now, now < self._started_at + _START_MS
        self._hears = any(
            not (each.get("broker", NOT_CONNECTED_YET) or each.get("store")) for each in members
        )
        if not self._hears:
            self._not_heard_at = now
        may_be_read = CERTIFICATE_PARTS.values() if now < self._not_heard_at + _START_MS else ()
        self._unread = {part for part in may_be_read if not any(part in each for each in members)}
        problems = {part: text for each in reversed(members) for part, text in each.items() if text}
        if "store" in problems:
            self._store_failed_at = now
        if "broker" in problems:
            self._broker_failed_at = now
        self._spans = {
            part: self._span(part, text, now) for part, text in problems.items() if part not in _NOT_OURS
        }
        return before != (self._hears, self._is_starting, self._spans, self._unread)

    def _span(self, part: str, text: str, now: int) -> Span:
        """One trouble is one incident: every part needs the store, and the feed needs the broker too."""
        needed_failed_at = max(self._store_failed_at, self._broker_failed_at if part == "feed" else -FOREVER)
        is_own_fault = (
            text != NOT_CONNECTED_YET if part == "broker" else now >= needed_failed_at + _RECOVERY_MS
        )
        kind, before = "cloud" if is_own_fault or is_warning(part) else None, self._spans.get(part)
        return Span(before.since if before and before.kind == kind else now, FOREVER, kind, text)

    def _is_unknown(self, subject: Subject) -> bool:
        """The broker's certificate cannot be read while the broker is away."""
        return subject.workload in self._unread or (self._is_starting and subject != _BROKER)

    def for_sites(self, state: State) -> Cloud:
        broker = state.troubles.get(_BROKER)
        incident = f"incident {broker.incident_id}" if broker and broker.incident_id else None
        return Cloud(state.first_at or 0, self._not_heard_at if self._hears else None, incident)

    def step(self, state: State, silences: Sequence[Silence], now: int, wait: int) -> Outcome:
        outcome = Outcome(None, state)
        state.first_at = state.first_at or self._started_at
        mutes = [Mute(each.since, each.until, each.name) for each in silences if each.is_for_fleet]
        *_, (_, _, mute) = cut(now, now, mutes)
        setting = Setting(now, wait, lambda since, until: mutes)
        subjects = {*state.troubles, *(Subject("cloud", None, part) for part in self._spans)}
        for subject in sorted(subjects):
            span = self._spans.get(subject.workload or "")
            stored = state.troubles.pop(subject, None)
            if span is None and self._is_unknown(subject) and stored and stored.is_active:
                span = Span(self._started_at)
            for trouble in follow(stored, [span] if span else [], setting):
                outcome.record(
                    subject, trouble, mute.name if mute and not trouble.is_over else trouble.muted_by
                )
                if not trouble.is_over:
                    state.troubles[subject] = trouble
                    outcome.wake_by(trouble.wakes_at)
                    if trouble.is_due and not trouble.told_kind:
                        outcome.tell_start(trouble)
                elif trouble.told_kind:
                    outcome.tell_end(trouble)
        return outcome
