"""Which rules held at a site at each time. They are stored, so that a backlog is judged by those of its own time.

A planned silence is part of them, from its start to its end. So it counts for the sites that had the labels
while it lasted, whatever labels they have later, and also if it began or ended while no cloud ran.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from podcourier.cloud.assess.rules import SiteRules
from podcourier.cloud.queries.incidents.silences import Silence
from podcourier.cloud.store.schema.assessor_tables import AssessedRulesRow


@lru_cache(maxsize=1024)
def parsed(rules_json: str) -> SiteRules:
    return SiteRules.from_json(rules_json) if rules_json else SiteRules()


def last_rules(stored: Sequence[AssessedRulesRow]) -> SiteRules:
    """Without their silences."""
    return replace(parsed(stored[-1].rules_json if stored else ""), planned=())


def _with_rules(
    stored: Sequence[AssessedRulesRow], node: str, rules: SiteRules, at: int
) -> list[AssessedRulesRow]:
    *ended, last = [each for each in stored if each.since < at] or [AssessedRulesRow(node, 0, None, "")]
    if parsed(last.rules_json) == rules:
        return [*ended, last._replace(until=None)]
    return [*ended, last._replace(until=at), AssessedRulesRow(node, at, None, rules.to_json())]


def _planned_at(silences: Iterable[Silence], at: int) -> tuple[str, ...]:
    return tuple(sorted({each.workload or "*" for each in silences if each.holds_at(at)}))


def brought_up_to_date(
    stored: list[AssessedRulesRow],
    node: str,
    rules: SiteRules,
    rules_from: int | None,
    silences: Sequence[Silence],
    silences_from: int,
    now: int,
) -> tuple[list[AssessedRulesRow], int | None]:
    """The rows, and the first time at which they differ from `stored`.

    `rules_from` is when `rules` take effect, if they are new. `silences` are the site's planned ones, whose
    starts and ends are new from `silences_from` on.
    """
    before, rows, changed_at = last_rules(stored), stored, None
    times = {now} if rules_from is None else {now, rules_from}
    first, last_change = min(silences_from, *times), min(stored[-1].since if stored else now, *times)
    edges = (edge for each in silences for edge in (each.since, each.until) if first <= edge <= now)
    times.update(max(edge, last_change) for edge in edges)
    for at in sorted(times):
        base = rules if rules_from is not None and at >= rules_from else before
        wanted = replace(base, planned=_planned_at(silences, at))
        if at == rules_from or wanted != parsed(rows[-1].rules_json):
            rows = _with_rules(rows, node, wanted, at)
            changed_at = at if changed_at is None else changed_at
    return rows, changed_at
