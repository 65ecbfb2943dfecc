"""One step for one site: from its facts and its state, to its incidents and what is told of them."""

from dataclasses import replace

import orjson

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
from podcourier.cloud.assess.incidents.decide.trouble import Setting, Span, Subject, Trouble, follow
from podcourier.cloud.assess.incidents.decide.workload_spans import next_span_at, workload_spans
from podcourier.cloud.store.schema.incident_tables import SITE_FORGOTTEN
from podcourier.cloud.store.schema.tables import NodeRow

_FIRST_REPORT_MS = 5000
_SHORTEST_RETRY_MS, _LONGEST_RETRY_MS = 250, 10_000
_CRASHES_LISTED = 10

_Followed = list[tuple[Subject, Trouble]]


def _first_report_ms(wait: int) -> int:
    """A first report may take several messages. What they show is old."""
    return min(wait // 4, _FIRST_REPORT_MS)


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
            for subject, spans in failure_spans(facts, state.troubles, now).items():
                followed += self._follow(subject, spans, self._setting)
        followed += workloads or []
        state.troubles |= dict(followed)

        self._tell(followed)
        if workloads is not None:
            self._tell_return(followed)
        else:
            self._mark_return()
        self._record(followed)
        self._plan(followed)
        return self._outcome

    def _follow(self, subject: Subject, spans: list[Span], setting: Setting) -> _Followed:
        """It works on a copy. A trouble that was over already is left out."""
        stored = self._state.troubles.get(subject)
        troubles = follow(stored and replace(stored), spans, setting._replace(mutes=self._mutes.of(subject)))
        return [(subject, each) for each in troubles[bool(stored and stored.is_over) :]]

    def _follow_link(self, has_drained: bool) -> _Followed:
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
        link = self._state.troubles.get(LINK)
        if link and link.is_active and link.is_excused and not link.is_open:
            link.count_again()  # The site may have told by now that it was off while the cloud did not listen.
        return self._follow(LINK, outage_spans(self._facts), setting)

    def _follow_workloads(self) -> _Followed | None:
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
        state.back_at, state.held_until, state.connected = None, None, []
        complete_until = min(absence.complete_until(facts, self._now), facts.node.current_at or 0)
        state.read_until = max(state.read_until, complete_until)
        self._outcome.wake_by(next_span_at(facts, setting))
        return followed

    def _tell(self, followed: _Followed) -> None:
        outcome, now = self._outcome, self._now
        tells_return = any(subject == LINK and each.is_over and each.told_kind for subject, each in followed)
        summary_is_due = now >= (self._state.summary_at or 0)
        for subject, trouble in followed:
            if trouble.told_kind is None and trouble.is_due:
                if trouble.is_old and (trouble.is_over or not summary_is_due):
                    continue
                # It fell due unseen, as in an absence. A return that is told tells all that is over.
                if (mute := self._mutes.at(subject, now)) and not (tells_return and trouble.is_over):
                    trouble.is_due = False
                    trouble.mute(mute)
            if trouble.is_over and (trouble.told_kind or trouble.is_due):
                outcome.tell_end(trouble)
            elif trouble.is_due and trouble.is_active and trouble.told_kind != trouble.kind:
                is_summary = trouble.is_old and trouble.told_kind is None
                outcome.tell_start(trouble, "summary" if is_summary else None)

    def _mark_return(self) -> bool:
        """If an outage ends, or something began and ended in an absence, all of the step's events are a return."""
        events = self._outcome.events
        if not any(
            each.event == "ended" and (each.trouble.offline or each.trouble.kind == "node-offline")
            for each in events
        ):
            return False
        events[:] = [each._replace(occasion="return") for each in events]
        return True

    def _tell_return(self, followed: _Followed) -> None:
        state, outcome = self._state, self._outcome
        if self._mark_return():
            told = {id(each.trouble) for each in outcome.events}
            for subject, trouble in followed:
                is_still_down = subject != LINK and trouble.told_kind and trouble.is_active
                if is_still_down and id(trouble) not in told and not self._mutes.at(subject, self._now):
                    outcome.tell_start(trouble, "return")
            outcome.crashes_json = self._crashes_while_away()
            state.away_since = None
        elif LINK not in state.troubles or state.troubles[LINK].is_over:
            state.away_since = None

    def _crashes_while_away(self) -> str | None:
        rules, since = self._facts.conditions.recent_rules[-1].rules, self._state.away_since
        crashes = [
            crash
            for crash in self._facts.crashes
            if crash.offline and since is not None and crash.happened_at >= since
            if not rules.is_ignored(crash.namespace, crash.workload)
            if not self._mutes.at(Subject("workload", crash.namespace, crash.workload), crash.happened_at)
        ]
        newest: dict[tuple[str, str, str | None], int] = {}
        for crash in reversed(crashes):
            container = None if crash.container == crash.pod else crash.container
            newest.setdefault((crash.namespace, crash.workload, container), crash.id)
        listed = {"total": sum(crash.times for crash in crashes), "ids": [*newest.values()][:_CRASHES_LISTED]}
        return orjson.dumps(listed).decode() if crashes else None

    def _hidden_by(self, subject: Subject) -> str | None:
        """The incident that keeps the present of this subject from being known."""
        if self._cloud.listening_since is None:
            return self._cloud.deaf_by
        hiding = [LINK] if self._silent and subject != LINK else []
        if self._stale and not self._silent and subject.topic == "workload":
            hiding = [Subject("conflict"), Subject("reports"), Subject("disk")]
        troubles = (self._state.troubles.get(each) for each in hiding)
        ids = (each.incident_id for each in troubles if each and each.incident_id and not each.is_over)
        return next((f"incident {each}" for each in ids), None)

    def _record(self, followed: _Followed) -> None:
        for subject, trouble in followed:
            if trouble.is_over:
                self._outcome.record(subject, trouble, None if trouble.told_kind else trouble.muted_by)
        for subject, trouble in self._state.troubles.items():
            if trouble.is_open and not trouble.is_over:
                muted_by = self._mutes.at(subject, self._now) or self._hidden_by(subject) or trouble.muted_by
                self._outcome.record(subject, trouble, muted_by)

    def _plan(self, followed: _Followed) -> None:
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
            times.append(now + max(self._wait, _LONGEST_RETRY_MS // 10))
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
