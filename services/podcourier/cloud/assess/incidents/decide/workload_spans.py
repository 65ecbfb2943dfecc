"""The times in which each of a site's workloads was down, missing or in a crash loop."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from podcourier.cloud.assess.incidents.decide.crash_loops import LOOP_MS, crash_loops
from podcourier.cloud.assess.incidents.decide.facts import Crash, Facts
from podcourier.cloud.assess.incidents.decide.trouble import (
    CRASH_LOOP,
    IGNORED,
    Setting,
    Span,
    Subject,
    Trouble,
)
from podcourier.cloud.assess.judge.conditions import FOREVER
from podcourier.cloud.assess.judge.crash_log import STOP_MS
from podcourier.cloud.assess.judge.workload import Key
from podcourier_schemas.health import Traits
from podcourier_schemas.health.cause import cause_rank

_KINDS = {"down": "workload-down", "degraded": "workload-down", "missing": "workload-missing"}
_LOOKED_AFTER = Traits.HAS_CONTROLLER | Traits.COMPOSE_SERVICE
_MAY_FINISH = Traits.RESTARTS_NEVER | Traits.RESTARTS_ON_FAILURE


def is_started_by_hand(traits: int) -> bool:
    """It has no controller, Compose service or restart policy. A policy that is not known may be one."""
    return bool(traits & Traits.RESTARTS_NEVER and not traits & _LOOKED_AFTER)


def _is_job(traits: int) -> bool:
    return bool(traits & Traits.HAS_CONTROLLER and traits & _MAY_FINISH and not traits & Traits.KEEPS_RUNNING)


def _stop_is_ruled_out_at(crash: Crash, wait: int) -> int:
    """The assessor withdraws a crash that turns out to be a stop for a replacement."""
    return crash.happened_at + (min(STOP_MS, wait) if crash.may_be_stop else 0)


def next_span_at(facts: Facts, setting: Setting) -> int | None:
    """When a crash or a time of being down that does not count yet may begin to."""
    times = [_stop_is_ruled_out_at(crash, setting.wait) for crash in facts.crashes]
    times += [row.since + setting.wait for row in facts.workloads]
    return min((at for at in times if at > setting.now), default=None)


def _down_spans(facts: Facts) -> dict[Key, list[Span]]:
    spans = defaultdict(list)
    for past in facts.stretches:
        span = Span(past.health_since or past.since, past.until, _KINDS.get(past.health), past.cause)
        spans[past.namespace, past.workload].append(span)
    for row in facts.workloads:
        spans[row.namespace, row.workload].append(Span(row.since, FOREVER, _KINDS.get(row.health), row.cause))
    return spans


def _recent_times(crash: Crash, facts: Facts, first_at: int) -> int:
    """A restart count that nobody watched may have risen over days."""
    if crash.happened_at < first_at:
        is_down = any(
            (row.namespace, row.workload) == (crash.namespace, crash.workload) for row in facts.workloads
        )
        return crash.times if is_down else 1
    unwatched = (
        each.until - each.since
        for each in facts.conditions.downtimes
        if each.since <= crash.happened_at <= each.until
    )
    return math.ceil(crash.times * LOOP_MS / max([LOOP_MS, *unwatched]))


def _crashes(facts: Facts, setting: Setting) -> dict[Key, list[Crash]]:
    crashes = defaultdict(list)
    for crash in facts.crashes:
        if _stop_is_ruled_out_at(crash, setting.wait) <= setting.now:
            times = 1 if crash.times == 1 else _recent_times(crash, facts, setting.first_at)
            crashes[crash.namespace, crash.workload].append(crash._replace(times=times))
    return crashes


def _long_up_until(facts: Facts, wait: int) -> dict[Key, int]:
    """The first time at which each workload that was started by hand had been up for long enough to count."""
    latest_first = sorted(facts.ups, key=lambda up: -up.until)
    return {
        (up.namespace, up.workload): up.until
        for up in latest_first
        if up.until - (up.health_since or up.since) >= wait
    }


def _without_routine(
    spans: Iterable[Span], trouble: Trouble | None, is_job: bool, setting: Setting
) -> list[Span]:
    """A pod is down while it is created, and a job's as it ends too. A job that runs every minute does not flap."""
    unbroken: list[list[Span]] = []
    for span in spans:
        if not unbroken or span.since > unbroken[-1][-1].until:
            unbroken.append([])
        unbroken[-1].append(span)
    goes_on_until = trouble.until if trouble and trouble.is_active else -1
    return [
        span
        for some in unbroken
        if some[0].since <= goes_on_until
        or min(some[-1].until, setting.now) - some[0].since >= setting.wait
        or not (is_job or all(each.cause and cause_rank(each.cause) == 0 for each in some))
        for span in some
    ]


def _outside(span: Span, loops: Sequence[Span], wait: int) -> Iterator[Span]:
    """A workload that is still down when its loop ends has waited already."""
    began_at = span.since
    for loop in loops:
        if loop.since < span.until and loop.until > span.since:
            if span.since < loop.since:
                yield span._replace(until=loop.since)
            has_waited = span.kind is not None and loop.until - began_at >= wait
            span = span._replace(since=loop.until, urgent_since=began_at if has_waited else None)
    if span.since < span.until:
        yield span


def workload_spans(
    facts: Facts, troubles: Mapping[Subject, Trouble], setting: Setting
) -> Iterator[tuple[Subject, list[Span]]]:
    """Also for each workload that has a trouble and no span."""
    down, crashes, long_up_until = (
        _down_spans(facts),
        _crashes(facts, setting),
        _long_up_until(facts, setting.wait),
    )
    rules = facts.conditions.recent_rules[-1].rules
    live = {
        (subject.namespace or "", subject.workload or ""): each
        for subject, each in troubles.items()
        if subject.topic == "workload" and not each.is_over
    }
    for key in sorted({*down, *crashes, *live}):
        subject, trouble, traits = Subject("workload", *key), live.get(key), facts.traits.get(key, 0)
        if rules.is_ignored(*key):
            if trouble and trouble.is_active:  # Else its end would read as a recovery.
                trouble.cause = IGNORED
            yield subject, []
            continue
        spans = _without_routine(down[key], trouble, _is_job(traits), setting)
        if trouble is None and is_started_by_hand(traits) and not rules.expected(*key):
            spans = [span for span in spans if span.until > long_up_until.get(key, FOREVER)]
        looping_since = (
            trouble.started_at if trouble and trouble.is_active and trouble.kind == CRASH_LOOP else None
        )
        loops = crash_loops(crashes[key], facts.first_seen, looping_since)
        pieces = [piece for span in spans for piece in _outside(span, loops, setting.wait)]
        yield subject, sorted([*pieces, *loops], key=lambda span: span.until)
