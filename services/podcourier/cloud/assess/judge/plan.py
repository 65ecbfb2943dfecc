"""Decides how much of a node one step must judge, from what has changed since the last."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from podcourier.cloud.assess.judge.changes import Change
from podcourier.cloud.assess.judge.conditions import FOREVER, UNKNOWN_CAUSES, RulesInForce
from podcourier.cloud.assess.rules import Rules, SiteRules, parse_rules
from podcourier.cloud.store.tables import AssessedNodeRow, AssessedRulesRow, DowntimeRow, NodeRow

LATE_MS = 60_000  # With history further behind than this, the time since is unknown.
CLOCK_SET_BACK_MS = 60_000  # Less is the difference between the machines of a group.
_FORGOTTEN = parse_rules('ignore: [{workload: "*"}]').at_site({})


class Downtime(NamedTuple):
    id: int
    node: str
    kind: str
    since: int
    until: int

    @property
    def row(self) -> DowntimeRow:
        return DowntimeRow(self.node, self.kind, self.since, self.until)


@dataclass
class News:
    """What a step reads of a node first."""

    cursor: AssessedNodeRow
    node: NodeRow | None  # None once it is forgotten.
    labels: Mapping[str, str] = field(default_factory=dict)
    rules: list[AssessedRulesRow] = field(default_factory=list)  # In order.
    changes: list[Change] = field(default_factory=list)
    behind: bool = False  # More history follows `changes`.
    downtimes: list[Downtime] = field(default_factory=list)  # Those after the cursor.


@dataclass
class Plan:
    cursor: AssessedNodeRow  # As it is to be stored.
    rules: list[AssessedRulesRow]
    open_downtimes: list[DowntimeRow]  # Those that have no row.
    redo_all: bool  # The conditions of the whole site have changed.
    redo_from: int  # Stretches may be outdated from here on.
    unknown_since: int  # The start of the earliest new time that cannot be known.
    reads_all: bool  # Workloads may have changed that the new history does not name.
    catches_up: bool  # History may have lost changes, and no more is coming.
    clock_went_back: bool
    earliest: int  # No time before this is judged.

    def rules_in_force(self) -> list[RulesInForce]:
        return [
            RulesInForce(each.since, FOREVER if each.until is None else each.until, _parsed(each.rules_json))
            for each in self.rules
        ]


@lru_cache(maxsize=1024)
def _parsed(rules_json: str) -> SiteRules:
    return SiteRules.from_json(rules_json) if rules_json else SiteRules()


def _stale_since(node: NodeRow, now: int) -> int | None:
    """The rule of queries/staleness.py, with the time passed in."""
    is_silent = node.state in ("offline", "unseen") or (node.overdue_at is not None and node.overdue_at < now)
    starts = [
        *([node.current_at or 0] if is_silent or node.stuck_since is not None else []),
        *([node.state_since] if node.state == "conflict" else []),
        *([node.source_failing_since or 0] if node.source_error is not None else []),
    ]
    return min(starts, default=None)


def _unknown_from(news: News, node: NodeRow, now: int) -> int | None:
    """From when on the site's history is still to come, or to be judged."""
    earlier, current_at = news.cursor.unknown_from, node.current_at or 0
    starts = [_stale_since(node, now), node.over_budget_since, earlier if news.behind else None]
    if node.backlog and (earlier is not None or current_at < now - LATE_MS):
        starts.append(current_at)
    if news.behind and (judged := news.changes[-1].at if news.changes else 0) < now - LATE_MS:
        starts.append(judged)
    return min((start for start in starts if start is not None), default=None)


def _with_rules(
    stored: Sequence[AssessedRulesRow], node: str, rules: SiteRules, at: int
) -> list[AssessedRulesRow]:
    kept = [each for each in stored if each.since < at]
    if kept and _parsed(kept[-1].rules_json) == rules:
        return [*kept[:-1], kept[-1]._replace(until=None)]
    ended = [*kept[:-1], kept[-1]._replace(until=at)] if kept else []
    return [*ended, AssessedRulesRow(node, at if kept else 0, None, rules.to_json())]


def _rules_from(news: News, began: int | None, now: int) -> int:
    """When the present rules take effect, if they are new."""
    if began is None and not news.behind:  # A site's first rules also hold for the backlog that it brings.
        return 0
    if news.node is None and news.changes and news.changes[-1].removed:
        return min(news.changes[-1].at, now)  # When it was forgotten, which removed its pods.
    return now


def plan_step(news: News, rules: Rules, rules_digest: int, now: int) -> Plan:
    old, node, changes = news.cursor, news.node, news.changes
    new = replace(old, behind=news.behind, forgotten=node is None, problem=None, rules_digest=rules_digest)
    new.history_id = changes[-1].id if changes else old.history_id
    new.downtime_id = max((each.id for each in news.downtimes), default=old.downtime_id)
    if old.began_at is None and changes:
        new.began_at = changes[0].noticed_at
    elif old.began_at is None and node and node.was_live and not news.behind:  # A site with no pods.
        new.began_at = node.state_since

    clock_went_back = old.assessed_at > now + CLOCK_SET_BACK_MS
    site_rules = _FORGOTTEN if node is None else rules.at_site(news.labels)
    in_force, rules_from = news.rules, _rules_from(news, new.began_at, now)
    if clock_went_back or not in_force or _parsed(in_force[-1].rules_json) != site_rules:
        in_force = _with_rules(in_force, old.node, site_rules, rules_from)

    open_downtimes, catches_up = [], False
    if node:
        new.stale = _stale_since(node, now) is not None
        new.unknown_from = _unknown_from(news, node, now)
        new.node_version, new.node_seq = node.version, node.seq
        # While this stays the same, each change of a pod has its row of history.
        new.pods_mark = f"{node.times_ahead} {node.history_dropped} {node.was_live} {node.stream}"
        if not (node.backlog or news.behind):
            new.reconciled_mark = new.pods_mark.partition(" ")[2]
            catches_up = old.reconciled_mark not in ("", new.reconciled_mark)
        failing = {"source": node.source_failing_since, "dropped": node.over_budget_since}
        open_downtimes = [
            DowntimeRow(old.node, kind, at, FOREVER) for kind, at in failing.items() if at is not None
        ]
    elif old.unknown_from is not None and not news.behind:  # What it had yet to tell stays unknown.
        new.unknown_from = None
        open_downtimes.append(DowntimeRow(old.node, "gap", old.unknown_from, FOREVER))

    is_due = old.due_at is not None and old.due_at <= now
    reasons = [each.since for each in news.downtimes if each.kind != "agent"]
    reasons += [rules_from if len(in_force) > 1 else 0] if in_force != news.rules else []
    reasons += [new.began_at] if new.began_at != old.began_at and new.began_at is not None else []
    reasons += [old.due_at or 0] if is_due else []
    reasons += [now] if clock_went_back else []
    if new.unknown_from != old.unknown_from:
        reasons += [start for start in (old.unknown_from, new.unknown_from) if start is not None]
    if reasons:
        new.due_at = site_rules.next_change(now)
    redo_from = min([*reasons, FOREVER if old.unknown_from is None else old.unknown_from])
    unknown = [each.since for each in news.downtimes if each.kind in UNKNOWN_CAUSES]
    pods_changed = node is not None and node.version != old.node_version
    return Plan(
        cursor=new,
        rules=in_force,
        open_downtimes=open_downtimes,
        redo_all=bool(reasons),
        redo_from=redo_from,
        unknown_since=min(unknown, default=FOREVER),
        reads_all=bool(reasons or catches_up or old.problem)
        or new.pods_mark != old.pods_mark
        or (news.behind and pods_changed),
        catches_up=catches_up,
        clock_went_back=clock_went_back,
        earliest=min(
            now, redo_from, *(each.at for each in changes), (catches_up and node and node.last_seen) or now
        ),
    )
