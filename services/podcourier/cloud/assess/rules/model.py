"""What the rules say of one site. There is no I/O here, and times are Unix milliseconds."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from podcourier.cloud.assess.rules.closings import Closing, Interval, closed_between
from podcourier.cloud.process.routes import Route, SiteSelector
from podcourier.cloud.queries.selection.patterns import fits
from podcourier.cloud.queries.selection.selectors import Selector
from podcourier_schemas.messages import DEFAULT_NAMESPACE

WorkloadKey = tuple[str, str]  # A namespace and a workload.
_OVER_A_WEEK_MS = 8 * 86_400_000


class WorkloadRule(NamedTuple):
    namespace: str
    workload: str
    min: int = 0

    def covers(self, namespace: str, workload: str) -> bool:
        return fits(workload, self.workload) and fits(namespace, self.namespace)


@dataclass(frozen=True)
class SiteRules:
    """The rules whose selectors match one site."""

    expect: tuple[WorkloadRule, ...] = ()
    ignore: tuple[WorkloadRule, ...] = ()
    closed: tuple[Closing, ...] = ()
    planned: tuple[str, ...] = ()  # The workloads under a `silence --planned`. Only the assessor sets this.

    def to_json(self) -> str:
        """The store keeps this text, so a field may only be added at the end of a rule, with a default."""
        return json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        return cls(
            tuple(WorkloadRule(*rule) for rule in stored["expect"]),
            tuple(WorkloadRule(*rule) for rule in stored["ignore"]),
            tuple(Closing(zone, tuple(days), *times) for zone, days, *times in stored["closed"]),
            tuple(stored.get("planned", ())),
        )

    def is_ignored(self, namespace: str, workload: str) -> bool:
        return any(rule.covers(namespace, workload) for rule in self.ignore)

    def is_planned(self, workload: str) -> bool:
        return any(fits(workload, pattern) for pattern in self.planned)

    def expected(self, namespace: str, workload: str) -> int:
        """How many of its pods must be up: the highest `min`, or 0 if it is ignored or not expected."""
        least = max((rule.min for rule in self.expect if rule.covers(namespace, workload)), default=0)
        return 0 if least and self.is_ignored(namespace, workload) else least

    def missing(
        self, present: Collection[WorkloadKey], last_ran: Sequence[WorkloadKey] = ()
    ) -> dict[WorkloadKey, int]:
        """The expected workloads that are not `present`, each with its `min`. `last_ran` is newest first.

        Any one workload satisfies a rule with *. With none, the last that did is missing, or else the pattern.
        """
        missing: dict[WorkloadKey, int] = {}
        # Rules that name more come first, so that a wider rule does not list the same workload again.
        for rule in sorted(self.expect, key=lambda rule: ("*" in rule.workload, "*" in rule.namespace)):
            if any(rule.covers(*key) for key in present):
                continue
            as_written = DEFAULT_NAMESPACE if "*" in rule.namespace else rule.namespace, rule.workload
            key = next((key for key in (*missing, *last_ran) if rule.covers(*key)), as_written)
            if not self.is_ignored(*key):
                missing[key] = max(rule.min, missing.get(key, 0))
        return missing

    def closed_between(self, start: int, end: int) -> list[Interval]:
        return closed_between(self.closed, start, end)

    def next_change(self, after: int) -> int | None:
        """When the site next closes or opens, or a time to ask again. None if it never closes."""
        if not self.closed:
            return None
        horizon = after + _OVER_A_WEEK_MS
        edges = (edge for interval in self.closed_between(after, horizon) for edge in interval)
        return next((edge for edge in edges if edge > after), horizon)


@dataclass(frozen=True)
class Rules:
    """Each rule, with the selector of its sites."""

    expect: tuple[tuple[Selector, WorkloadRule], ...] = ()
    ignore: tuple[tuple[Selector, WorkloadRule], ...] = ()
    closed: tuple[tuple[Selector, Closing], ...] = ()
    notify: tuple[Route, ...] = ()

    def at_site(self, labels: Mapping[str, str]) -> SiteRules:
        return SiteRules(
            tuple(rule for nodes, rule in self.expect if nodes.matches(labels)),
            tuple(rule for nodes, rule in self.ignore if nodes.matches(labels)),
            tuple(rule for nodes, rule in self.closed if nodes.matches(labels)),
        )

    def selectors(self) -> list[SiteSelector]:
        """Each one once, but for the empty one."""
        of_sites = [nodes for nodes, _ in (*self.expect, *self.ignore, *self.closed) if nodes.requirements]
        return list(dict.fromkeys([*of_sites, *(route.nodes for route in self.notify if route.nodes)]))
