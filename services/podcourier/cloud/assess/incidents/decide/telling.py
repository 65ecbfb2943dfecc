"""Decides which starts and ends of a site's step are told, and gathers those of a return."""

import orjson

from podcourier.cloud.assess.incidents.decide.facts import Facts
from podcourier.cloud.assess.incidents.decide.mutes import Mutes
from podcourier.cloud.assess.incidents.decide.outcome import Outcome
from podcourier.cloud.assess.incidents.decide.site_spans import LINK
from podcourier.cloud.assess.incidents.decide.trouble import Subject, Trouble

_CRASHES_LISTED = 10

Followed = list[tuple[Subject, Trouble]]


def tell_changes(outcome: Outcome, followed: Followed, mutes: Mutes, now: int) -> None:
    tells_return = any(subject == LINK and each.is_over and each.told_kind for subject, each in followed)
    summary_is_due = now >= (outcome.state.summary_at or 0)
    for subject, trouble in followed:
        if trouble.told_kind is None and trouble.is_due:
            if trouble.is_old and (trouble.is_over or not summary_is_due):
                continue
            # It may have become due before this mute, while the site was away. A return tells all that is over.
            if (mute := mutes.at(subject, now)) and not (tells_return and trouble.is_over):
                trouble.is_due = False
                trouble.mute(mute)
        has_news = trouble.is_due and trouble.is_active and trouble.told_kind != trouble.kind
        if trouble.is_over and (trouble.told_kind or trouble.is_due):
            outcome.tell_end(trouble)
        elif has_news and not mutes.at(subject, now):
            is_summary = trouble.is_old and trouble.told_kind is None
            outcome.tell_start(trouble, "summary" if is_summary else None)


def mark_return(outcome: Outcome) -> bool:
    """If an outage ends, or something began and ended in an absence, all of the step's events are a return."""
    ended = (each.trouble for each in outcome.events if each.event == "ended")
    is_return = any(each.offline or each.kind == "node-offline" for each in ended)
    if is_return:
        outcome.events = [each._replace(occasion="return") for each in outcome.events]
    return is_return


def complete_return(outcome: Outcome, followed: Followed, facts: Facts, mutes: Mutes, now: int) -> None:
    """Add what is still down, and what crashed while the site was away."""
    told = {id(each.trouble) for each in outcome.events}
    for subject, trouble in followed:
        is_still_down = subject != LINK and trouble.told_kind and trouble.is_active
        if is_still_down and id(trouble) not in told and not mutes.at(subject, now):
            outcome.tell_start(trouble, "return")
    if (since := outcome.state.away_since) is not None:
        outcome.crashes_json = _crashes_while_away(facts, mutes, since)


def _crashes_while_away(facts: Facts, mutes: Mutes, since: int) -> str | None:
    rules = facts.conditions.recent_rules[-1].rules
    crashes = [
        crash
        for crash in facts.crashes
        if crash.offline and crash.happened_at >= since
        if not rules.is_ignored(crash.namespace, crash.workload)
        if not mutes.at(Subject("workload", crash.namespace, crash.workload), crash.happened_at)
    ]
    newest: dict[tuple[str, str, str | None], int] = {}
    for crash in reversed(crashes):
        container = None if crash.container == crash.pod else crash.container
        newest.setdefault((crash.namespace, crash.workload, container), crash.id)
    listed = {"total": sum(crash.times for crash in crashes), "ids": [*newest.values()][:_CRASHES_LISTED]}
    return orjson.dumps(listed).decode() if crashes else None
