"""Decides how much of a node one step must judge, from what has changed since the last.

Most steps judge only the workloads that the new history names. A *pass* over all of them starts when:

| this happens                                                        | and stretches are redone from |
|---------------------------------------------------------------------|-------------------------------|
| a downtime is reported                                              | its start                     |
| the site's rules or planned silences change, or it closes or opens  | then                          |
| the site turns stale, or its history is complete again              | when it was last current      |
| its pods may have changed with no row of history, or are ahead of it | nowhere: only the present is  |

A pass takes several steps at a large site. The cursor then keeps the names that are left, and the times.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import orjson

from podcourier.cloud.assess.judge.changes import Change
from podcourier.cloud.assess.judge.conditions import FOREVER, UNKNOWN_CAUSES, RulesInForce
from podcourier.cloud.assess.judge.rule_times import brought_up_to_date, last_rules, parsed
from podcourier.cloud.assess.rules import Rules, SiteRules, parse_rules
from podcourier.cloud.queries.incidents.silences import Silence
from podcourier.cloud.store.schema.assessor_tables import AssessedNodeRow, AssessedRulesRow
from podcourier.cloud.store.schema.tables import DowntimeRow, NodeRow

LATE_MS = 60_000  # With history further behind than this, the time since is unknown.
CLOCK_SET_BACK_MS = 60_000  # Less is the difference between the machines of a group.
_FIRST_RULES_MS = 90 * 86_400_000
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
    silences: Sequence[Silence] = ()  # The fleet's planned ones.
    silences_from: int = FOREVER  # Their starts and ends before this are in `rules` already.


@dataclass
class Plan:
    cursor: AssessedNodeRow  # As it is to be stored.
    before: AssessedNodeRow
    rules: list[AssessedRulesRow]
    open_downtimes: list[DowntimeRow]  # Those that have no row yet.
    starts_pass: bool
    redo_all: bool  # The conditions of the whole site have changed.
    redo_from: int  # Stretches may be outdated from here on.
    unknown_since: int  # The start of the earliest new time that cannot be known.
    catches_up: bool  # History may have lost changes, and no more is coming.
    clock_went_back: bool
    earliest: int  # No time before this is judged.

    @property
    def has_work(self) -> bool:
        return self.starts_pass or self.cursor != self.before or self.before.pending_json != "[]"

    @property
    def is_routine(self) -> bool:
        """The site is current, and nothing but its new history has changed."""
        is_passing = self.starts_pass or self.before.pending_json != "[]"
        return not (is_passing or self.catches_up) and self.cursor.unknown_from is None

    def take_pending(self, added: Iterable[str], count: int) -> list[str]:
        """Add workloads' names to the pass, and take those that this step judges."""
        pending = list(dict.fromkeys([*orjson.loads(self.before.pending_json), *sorted(added)]))
        cursor = self.cursor
        cursor.pending_json = orjson.dumps(pending[count:]).decode()
        if len(pending) > count:
            cursor.behind, cursor.problem = True, self.before.problem
            cursor.reconciled_mark = self.before.reconciled_mark
        else:
            cursor.redo_from = cursor.unknown_since = None
        return pending[:count]


def rules_in_force(rows: Iterable[AssessedRulesRow]) -> list[RulesInForce]:
    return [
        RulesInForce(each.since, FOREVER if each.until is None else each.until, parsed(each.rules_json))
        for each in rows
    ]


def _incomplete_since(node: NodeRow, now: int) -> int | None:
    """None unless the node is stale. Earlier than its `STALE_SINCE` if it was last heard with a backlog."""
    is_silent = node.state in ("offline", "unseen") or (node.overdue_at is not None and node.overdue_at < now)
    starts = [
        *([node.current_at or 0] if is_silent or node.stuck_since is not None else []),
        *([node.state_since] if node.state == "conflict" else []),
        *([node.source_failing_since or 0] if node.source_error is not None else []),
    ]
    return min(starts, default=None)


def _earliest(*times: int | None) -> int | None:
    return min((at for at in times if at is not None), default=None)


def _unknown_from(news: News, node: NodeRow, now: int) -> int | None:
    """From when on the site's history is still to come, or to be judged."""
    earlier, current_at = news.cursor.unknown_from, node.current_at or 0
    starts = [_incomplete_since(node, now), node.over_budget_since, earlier if news.behind else None]
    if node.backlog and (earlier is not None or current_at < now - LATE_MS):
        starts.append(current_at)
    if news.behind and (judged := news.changes[-1].at if news.changes else 0) < now - LATE_MS:
        starts.append(judged)
    return _earliest(*starts)


def _next_cursor(news: News, rules_digest: int, now: int) -> AssessedNodeRow:
    old, node, changes = news.cursor, news.node, news.changes
    new = replace(old, behind=news.behind, forgotten=node is None, problem=None, rules_digest=rules_digest)
    new.history_id = changes[-1].id if changes else old.history_id
    new.downtime_id = max((each.id for each in news.downtimes), default=old.downtime_id)
    new.unknown_from = None if node is None else _unknown_from(news, node, now)
    if old.began_at is None and changes:
        new.began_at = changes[0].noticed_at
    if node is None:
        return new
    if new.began_at is None and node.was_live and not news.behind:  # A site with no pods.
        new.began_at = node.state_since
    new.stale, new.node_version, new.node_seq = (
        _incomplete_since(node, now) is not None,
        node.version,
        node.seq,
    )
    # While the first stays the same, history loses nothing. While the second does, it is not behind either.
    losses = f"{node.history_dropped} {node.was_live} {node.stream}"
    new.pods_mark = f"{node.times_ahead} {losses}"
    if not (node.backlog or news.behind):
        new.reconciled_mark = losses
    return new


def _rules_from(news: News, now: int) -> int:
    """When the present rules take effect, if they are new."""
    if not news.rules or (news.cursor.began_at is None and not (news.changes or news.behind)):
        return max(now - _FIRST_RULES_MS, 0)  # A site's first rules also hold for the backlog that it brings.
    if news.node is None and news.changes and news.changes[-1].removed:
        return min(news.changes[-1].at, now)  # When it was forgotten, which removed its pods.
    return now


def _rules_in_force(
    news: News, rules: SiteRules, clock_went_back: bool, now: int
) -> tuple[list[AssessedRulesRow], int | None]:
    node, are_new = news.cursor.node, clock_went_back or not news.rules or last_rules(news.rules) != rules
    silences = [each for each in news.silences if each.is_for_site(node, news.labels)] if news.node else []
    rules_from = _rules_from(news, now) if are_new else None
    return brought_up_to_date(news.rules, node, rules, rules_from, silences, news.silences_from, now)


def _open_downtimes(node: NodeRow) -> list[DowntimeRow]:
    starts = {"source": node.source_failing_since, "dropped": node.over_budget_since}
    return [DowntimeRow(node.node, kind, at, FOREVER) for kind, at in starts.items() if at is not None]


def _outdated_from(news: News, new: AssessedNodeRow, now: int) -> list[int | None]:
    """The times from which all of the site's stretches must be redone, for reasons other than its rules."""
    old = news.cursor
    times: list[int | None] = [each.since for each in news.downtimes if each.kind != "agent"]
    if new.began_at != old.began_at:
        times.append(new.began_at)
    if old.due_at is not None and old.due_at <= now:
        times.append(old.due_at)
    if new.unknown_from != old.unknown_from:
        times += [old.unknown_from, new.unknown_from]
    return times


def plan_step(news: News, rules: Rules, rules_digest: int, now: int) -> Plan:
    old, new, node = news.cursor, _next_cursor(news, rules_digest, now), news.node
    outdated = _outdated_from(news, new, now)
    site_rules = _FORGOTTEN if node is None else rules.at_site(news.labels)
    clock_went_back = old.assessed_at > now + CLOCK_SET_BACK_MS
    in_force, changed_at = _rules_in_force(news, site_rules, clock_went_back, now)
    if changed_at is not None:
        outdated.append(changed_at)
    if outdated:
        new.due_at = site_rules.next_change(now)
    new.redo_from = _earliest(old.redo_from, *outdated)
    unknown = (each.since for each in news.downtimes if each.kind in UNKNOWN_CAUSES)
    new.unknown_since = _earliest(old.unknown_since, *unknown)

    redo_from = _earliest(new.redo_from, old.unknown_from)
    catches_up = old.reconciled_mark not in ("", new.reconciled_mark)
    is_ahead = new.pods_mark != old.pods_mark or (news.behind and new.node_version != old.node_version)
    times = [redo_from, *(each.at for each in news.changes), node.last_seen if node and catches_up else None]
    return Plan(
        cursor=new,
        before=old,
        rules=in_force,
        open_downtimes=_open_downtimes(node) if node else [],
        starts_pass=bool(outdated or is_ahead or (old.pending_json == "[]" and (catches_up or old.problem))),
        redo_all=new.redo_from is not None,
        redo_from=FOREVER if redo_from is None else redo_from,
        unknown_since=FOREVER if new.unknown_since is None else new.unknown_since,
        catches_up=catches_up,
        clock_went_back=clock_went_back,
        earliest=_earliest(now, *times) or 0,
    )
