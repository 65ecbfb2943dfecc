"""The times in which a site itself was in trouble: offline, or reporting and failing."""

from collections.abc import Iterator, Mapping

from podcourier.cloud.assess.incidents.decide.facts import Facts, TroubledPod
from podcourier.cloud.assess.incidents.decide.trouble import Span, Subject, Trouble
from podcourier.cloud.assess.judge.conditions import FOREVER
from podcourier.cloud.store.schema.tables import NodeRow
from podcourier.link.tls.certificate_info import WARN_WITHIN
from podcourier_schemas.times import from_milliseconds

LINK = Subject("link")
# Each is an incident of its own, or a certificate that ends in a month would hide all else until then.
FAILURES = tuple(map(Subject, ("conflict", "reports", "budget", "disk", "certificate")))
_FULL_DISK_PCT = 95
_CERTIFICATE_WARNING_MS = round(WARN_WITHIN.total_seconds() * 1000)
_RENEW = "check that `podcourier signer` runs, or use `enroll --renew`"
_OUTAGE_CAUSES = {
    "link": "its link was down",
    "power": "it lost power",
    "shutdown": "it was shut down",
    "agent": "its agent was stopped",
}


def outage_spans(facts: Facts) -> list[Span]:
    """Ingest declares a site offline only if it listened all the while, so an overdue one has no span."""
    return [
        Span(
            each.since,
            each.until or FOREVER,
            "node-offline",
            _OUTAGE_CAUSES.get(each.outage_kind or "", each.reason),
        )
        for each in facts.outages
    ]


def certificate_warning_at(node: NodeRow) -> int | None:
    return node.certificate_until and node.certificate_until - _CERTIFICATE_WARNING_MS


def _unreadable_pods(facts: Facts) -> list[TroubledPod]:
    """Only those that leave a workload's health unknown. An ignored workload has none."""
    unknown = {(row.namespace, row.workload) for row in facts.workloads if row.health == "unknown"}
    return sorted(
        pod for pod in facts.pods if pod.health == "unknown" and (pod.namespace, pod.workload) in unknown
    )


def _failures(facts: Facts, now: int) -> Iterator[tuple[str, int | None, str | None]]:
    """The topic, since when if that is known, and the cause."""
    node = facts.node
    if node.state == "conflict":
        yield "conflict", node.state_since, "two machines report under this name: give each its own --node"
    if node.disk_error is not None:
        yield "disk", None, node.disk_error
    elif (node.disk_used_pct or 0) >= _FULL_DISK_PCT:
        yield "disk", None, f"its disk is {node.disk_used_pct}% full"
    if node.stuck_since is not None:
        yield "reports", node.stuck_since, node.stuck_error
    elif node.source_error not in (None, node.disk_error):
        yield "reports", node.source_failing_since, node.source_error
    elif unreadable := _unreadable_pods(facts):
        others = f" and {len(unreadable) - 1} more" if len(unreadable) > 1 else ""
        yield "reports", None, f"it cannot read the pod {unreadable[0].name}{others}: {unreadable[0].cause}"
    if node.over_budget_since is not None:
        yield "budget", node.over_budget_since, "it is over its --history-budget, so its history is dropped"
    if node.certificate_until and now >= (certificate_warning_at(node) or 0):
        verb = "ends" if now < node.certificate_until else "ended"
        day = from_milliseconds(node.certificate_until).date()
        yield "certificate", None, f"its certificate {verb} on {day}: {_RENEW}"


def failure_spans(
    facts: Facts, troubles: Mapping[Subject, Trouble], heard_since: int, now: int
) -> dict[Subject, list[Span]]:
    """These have no history, so each has at most the span that holds now, or that held until now."""
    active = {subject: each for subject in FAILURES if (each := troubles.get(subject)) and each.is_active}
    spans: dict[Subject, list[Span]] = {subject: [] for subject in FAILURES}
    for subject, trouble in active.items():
        if heard_since <= trouble.until < now:  # Else it may have ended while the site was not heard.
            spans[subject] = [Span(trouble.until, now, trouble.kind, trouble.cause)]
    for topic, since, cause in _failures(facts, now):
        subject = Subject(topic)
        since = since or (active[subject].until if subject in active else now)
        spans[subject] = [Span(min(since, now), FOREVER, "node-failing", cause)]
    return spans
