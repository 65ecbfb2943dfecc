"""One step for one site: from its facts and its state, to its incidents and what is told of them."""

from dataclasses import replace
from functools import partial

from podcourier.cloud.assess.incidents.decide import absence
from podcourier.cloud.assess.incidents.decide.facts import Cloud, Facts
from podcourier.cloud.assess.incidents.decide.mutes import Mutes, heartbeats_time
from podcourier.cloud.assess.incidents.decide.outcome import Outcome
from podcourier.cloud.assess.incidents.decide.site_spans import (
    LINK,
    certificate_warning_at,
    failure_spans,
    outage_spans,
)
from podcourier.cloud.assess.incidents.decide.state import State
from podcourier.cloud.assess.incidents.decide.telling import (
    Followed,
    complete_return,
    mark_return,
    tell_changes,
)
from podcourier.cloud.assess.incidents.decide.trouble import (
    MutesBetween,
    Setting,
    Span,
    Subject,
    Trouble,
    follow,
)
from podcourier.cloud.assess.incidents.decide.workload_spans import next_span_at, workload_spans
from podcourier.cloud.store.schema.incident_tables import SITE_FORGOTTEN
from podcourier.cloud.store.schema.tables import NodeRow

_LONGEST_FIRST_REPORT_MS = 5000
_SHORTEST_RETRY_MS, _LONGEST_RETRY_MS = 250, 10_000
_UNHEARD_RETRY_MS = 1000


def _first_report_ms(wait: int) -> int:
    """A first report may take several messages. What they show is old."""
    return min(wait // 4, _LONGEST_FIRST_REPORT_MS)


def begin(state: State, node: NodeRow, cloud: Cloud, now: int, wait: int) -> None:
    """Start to follow a site that has reported. All sites of an upgraded store start together."""
    first_at = min(node.state_since, node.last_seen or now, now)
    if first_at < cloud.began_at:
        first_at, settled_in = min(cloud.began_at, now), min(heartbeats_time(node), 2 * wait)
    else:
        settled_in = 0
    state.first_at = state.read_until = state.away_until = first_at
    state.summary_at = first_at + max(settled_in, _first_report_ms(wait)) + wait


def forget(node: str, state: State, now: int) -> Outcome:
    outcome = Outcome(node, State())
    for subject, trouble in state.troubles.items():
        if trouble.incident_id is not None and not trouble.is_over:
            trouble.is_over, trouble.until = True, now if trouble.is_active else trouble.until
            trouble.cause = SITE_FORGOTTEN
            outcome.record(subject, trouble, None if trouble.told_kind else trouble.muted_by)
            if trouble.told_kind:
                outcome.tell_end(trouble)
    return outcome


class SiteStep:
    def __init__(self, state: State, facts: Facts, cloud: Cloud, now: int, wait: int) -> None:
        self._state, self._facts, self._cloud, self._now, self._wait = state, facts, cloud, now, wait
        self._mutes = Mutes(facts, cloud, wait)
        self._outcome = Outcome(facts.node.node, state)
        self._silent, self._stale = absence.is_silent(facts.node, now), absence.is_stale(facts, now)
        first_at = state.first_at or 0
        self._setting = Setting(now, wait, first_at=first_at, old_until=first_at + _first_report_ms(wait))

    def run(self) -> Outcome:
        state, facts, now = self._state, self._facts, self._now
        absence.note_absence(state, facts, now, self._wait)
        state.history_id = facts.assessed.history_id if facts.assessed else 0
        self._setting = self._setting._replace(away_until=state.away_until, connected=state.connected)
        workloads = self._follow_workloads()
        followed = self._follow_link(has_drained=workloads is not None)
        if not self._silent:
            heard_since = max(state.away_until, self._cloud.listening_since or now)
            for subject, spans in failure_spans(facts, state.troubles, heard_since, now).items():
                followed += self._follow(subject, spans, self._setting)
        followed += workloads or []
        state.troubles |= dict(followed)

        tell_changes(self._outcome, followed, self._mutes, now)
        is_return = mark_return(self._outcome)
        if workloads is not None:
            if is_return:
                complete_return(self._outcome, followed, facts, self._mutes, now)
            if is_return or LINK not in state.troubles or state.troubles[LINK].is_over:
                state.away_since = None
        self._record(followed)
        self._plan(followed)
        return self._outcome

    def _follow(
        self, subject: Subject, spans: list[Span], setting: Setting, mutes: MutesBetween | None = None
    ) -> Followed:
        """It works on a copy. A trouble that was over already is left out."""
        stored = self._state.troubles.get(subject)
        setting = setting._replace(mutes=mutes or self._mutes.of(subject, spans))
        troubles = follow(stored and replace(stored), spans, setting)
        return [(subject, each) for each in troubles[bool(stored and stored.is_over) :]]

    def _follow_link(self, has_drained: bool) -> Followed:
        node, now, wait = self._facts.node, self._now, self._wait
        # A site that reports and cannot drain, as when it is stuck, is back all the same.
        is_back = (
            not self._silent
            and (has_drained or self._stale)
            and not absence.is_held(self._state, node, now, wait)
        )
        setting = self._setting._replace(
            now=now if self._silent else absence.linked_until(node, now, wait),
            may_end=is_back,
            old_until=self._setting.first_at - 1,
        )
        link, spans = self._state.troubles.get(LINK), outage_spans(self._facts)
        if link and link.is_active and link.is_excused and not link.is_open:
            link.count_again()  # The site may have told by now that it was off while the cloud did not listen.
        elif link and self._was_counting(link):
            # The count goes on once the site has missed its heartbeats. One that reports sooner is not blamed.
            heard_by = (self._cloud.listening_since or now) + heartbeats_time(node)
            if any(span.since <= link.until and span.until >= heard_by for span in spans):
                if now < heard_by:
                    self._outcome.wake_by(heard_by)
                    return []
                return self._follow(LINK, spans, setting, partial(self._mutes.chosen, LINK))
        return self._follow(LINK, spans, setting)

    def _was_counting(self, link: Trouble) -> bool:
        """Whether the cloud stopped listening during this outage's wait, as for a restart, with no incident."""
        cloud = self._cloud
        is_waiting = link.is_active and not (link.is_due or link.is_excused)
        return is_waiting and not cloud.broker_incident and link.until <= (cloud.listening_since or self._now)

    def _follow_workloads(self) -> Followed | None:
        """None while they are frozen or held."""
        state, facts, wait = self._state, self._facts, self._wait
        if self._stale or (until := absence.known_until(state, facts, self._now, wait)) is None:
            return None
        setting = self._setting._replace(now=until)
        followed = [
            each
            for subject, spans in workload_spans(facts, state.troubles, setting)
            for each in self._follow(subject, spans, setting)
        ]
        # What has just recovered would be told as still down. Its end is near, so the return waits for it.
        ends = [
            each.ends_at(wait)
            for _, each in followed
            if each.is_open and not (each.is_active or each.is_over)
        ]
        if state.back_at and (near := [at for at in ends if at <= state.back_at + 2 * wait]):
            state.held_until = max(near)
            return None
        state.back_at, state.held_until, state.long_absences, state.connected = None, None, 0, []
        complete_until = min(absence.complete_until(facts, self._now), facts.node.current_at or 0)
        state.read_until = max(state.read_until, complete_until)
        self._outcome.wake_by(next_span_at(facts, setting))
        return followed

    def _hidden_by(self, subject: Subject) -> str | None:
        """The incident that keeps the present of this subject from being known."""
        if self._cloud.listening_since is None:
            return self._cloud.broker_incident
        hiding = [LINK] if self._silent and subject != LINK else []
        if self._stale and not self._silent and subject.topic == "workload":
            hiding = [Subject("conflict"), Subject("reports"), Subject("disk")]
        troubles = (self._state.troubles.get(each) for each in hiding)
        ids = (each.incident_id for each in troubles if each and each.incident_id and not each.is_over)
        return next((f"incident {each}" for each in ids), None)

    def _record(self, followed: Followed) -> None:
        for subject, trouble in followed:
            if trouble.is_over:
                self._outcome.record(subject, trouble, None if trouble.told_kind else trouble.muted_by)
        for subject, trouble in self._state.troubles.items():
            if trouble.is_open and not trouble.is_over:
                muted_by = self._mutes.at(subject, self._now) or self._hidden_by(subject) or trouble.muted_by
                self._outcome.record(subject, trouble, muted_by)

    def _plan(self, followed: Followed) -> None:
        """Drop what is no longer needed, and say when the next step is due if nothing changes."""
        state, facts, now, wake_by = self._state, self._facts, self._now, self._outcome.wake_by
        state.troubles = {
            subject: each
            for subject, each in state.troubles.items()
            if not each.is_over or each.read_until >= state.read_from
        }
        live = [each for each in state.troubles.values() if not each.is_over]
        times = [each.wakes_at for _, each in followed if not each.is_over]
        times += [state.held_until, certificate_warning_at(facts.node)]
        if live:
            times += [self._mutes.next_change(now), state.summary_at]
        if self._cloud.listening_since is None and any(not each.is_open for each in live):
            times.append(now + max(self._wait, _UNHEARD_RETRY_MS))
        for at in times:
            if at is not None and at > now:
                wake_by(at)
        link = state.troubles.get(LINK)
        ends = (state.held_until, link and not link.is_over and link.ends_at(self._wait))
        if not self._silent and any(at and (facts.node.last_seen or 0) < at <= now for at in ends):
            wake_by(max(absence.next_heartbeat_by(facts.node), now + _SHORTEST_RETRY_MS))
        if now >= (state.summary_at or 0) and state.behind_since is None:
            state.summary_at = None
        # Neither the assessor's progress nor the end of a backlog is announced.
        disagrees = facts.assessed is None or (
            facts.assessed.stale != self._stale and not facts.assessed.problem
        )
        if disagrees or state.behind_since is not None:
            waited = now - (state.behind_since or state.stale_since or facts.node.state_since)
            wake_by(now + min(max(waited // 4, _SHORTEST_RETRY_MS), _LONGEST_RETRY_MS))
        if len(live) > 1 and self._stale and any(each.incident_id is None for each, _ in self._outcome.rows):
            wake_by(now)  # The others' `muted_by` needs the new incident's id.
