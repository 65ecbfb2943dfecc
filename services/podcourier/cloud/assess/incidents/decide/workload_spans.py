"""The times in which each of a site's workloads was down, missing or in a crash loop."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from podcourier.cloud.assess.incidents.decide.crash_loops import crash_loops
from podcourier.cloud.assess.incidents.decide.facts import Crash, Facts, PastStretch
from podcourier.cloud.assess.incidents.decide.trouble import CRASH_LOOP, Setting, Span, Subject, Trouble
from podcourier.cloud.assess.judge.conditions import FOREVER
from podcourier.cloud.assess.judge.crash_log import STOP_MS

_KINDS = {"down": "workload-down", "degraded": "workload-down", "missing": "workload-missing"}


def _stop_is_ruled_out_at(crash: Crash, wait: int) -> int:
    """The assessor withdraws a crash that turns out to be a stop for a replacement."""
    return crash.happened_at + (min(STOP_MS, wait) if crash.may_be_stop else 0)


def next_certain_crash(facts: Facts, setting: Setting) -> int | None:
    times = (_stop_is_ruled_out_at(crash, setting.wait) for crash in facts.crashes)
    return min((at for at in times if at > setting.now), default=None)


def _down_spans(facts: Facts) -> dict[Subject, list[Span]]:
    spans = defaultdict(list)
    for past in facts.stretches:
        span = Span(past.health_since or past.since, past.until, _KINDS.get(past.health), past.cause)
        spans[Subject("workload", past.namespace, past.workload)].append(span)
    for row in facts.workloads:
        span = Span(row.since, FOREVER, _KINDS.get(row.health), row.cause)
        spans[Subject("workload", row.namespace, row.workload)].append(span)
    return spans


def _crashes(facts: Facts, setting: Setting) -> dict[Subject, list[Crash]]:
    crashes, is_down = defaultdict(list), {(row.namespace, row.workload) for row in facts.workloads}
    for crash in facts.crashes:
        if _stop_is_ruled_out_at(crash, setting.wait) <= setting.now:
            # The restarts that a site's first report shows may have taken years.
            is_old = crash.happened_at < setting.first_at and (crash.namespace, crash.workload) not in is_down
            subject = Subject("workload", crash.namespace, crash.workload)
            crashes[subject].append(crash._replace(times=1) if is_old else crash)
    return crashes


def _after_being_up(spans: Iterable[Span], ups: Iterable[PastStretch], wait: int) -> list[Span]:
    long_enough = (up.until for up in ups if up.until - (up.health_since or up.since) >= wait)
    counts_from = min(long_enough, default=FOREVER)
    return [span for span in spans if span.until > counts_from]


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
    down, crashes = _down_spans(facts), _crashes(facts, setting)
    rules = facts.conditions.recent_rules[-1].rules
    for subject in sorted({*down, *crashes, *(each for each in troubles if each.topic == "workload")}):
        key, trouble = (subject.namespace or "", subject.workload or ""), troubles.get(subject)
        if rules.is_ignored(*key):
            yield subject, []
            continue
        spans = down[subject]
        if key in facts.by_hand and not rules.expected(*key) and (trouble is None or trouble.is_over):
            spans = _after_being_up(spans, facts.by_hand[key], setting.wait)
        is_looping = trouble and trouble.is_active and trouble.kind == CRASH_LOOP
        loops = crash_loops(
            crashes[subject], facts.first_seen, trouble.started_at if trouble and is_looping else None
        )
        pieces = [piece for span in spans for piece in _outside(span, loops, setting.wait)]
        yield subject, sorted([*pieces, *loops], key=lambda span: span.until)
