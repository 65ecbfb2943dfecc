"""When a site's workloads can be followed, and how far.

    phase      its workloads                                         until
    stale      are frozen: no trouble starts or ends                 its rows are current
    held       still are, so that the wait starts again              `wait` has passed, and the backlog has drained
    followed   are followed through all that history has filled in   its rows are stale

The step that ends the hold also ends the site's outage, so all of a return is one transaction and one message.
"""

from podcourier.cloud.assess.incidents.decide.facts import Facts
from podcourier.cloud.assess.incidents.decide.state import State
from podcourier.cloud.store.schema.tables import NodeRow
from podcourier_schemas.limits import LATE_HEARTBEAT_MS

_PATIENCE_MS = 300_000  # After this long without its history, a site is followed by its present alone.
_CONNECTIONS_KEPT = 20
# A link that flaps must not hide the site's workloads for good, however long it is down each time.
_LONGEST_HOLD = 3  # In waits.
_LONG_ABSENCES_HELD = 2


def is_silent(node: NodeRow, now: int) -> bool:
    return not node.present or (node.overdue_at or now) < now


def next_heartbeat_by(node: NodeRow) -> int:
    return (node.last_seen or 0) + round(node.heartbeat_s * 1000) + LATE_HEARTBEAT_MS


def linked_until(node: NodeRow, now: int, wait: int) -> int:
    """Only a heartbeat shows that a link has held. One that takes longer than the wait is not waited for."""
    return min(node.last_seen or 0, now) if node.heartbeat_s * 1000 <= wait else now


def is_held(state: State, node: NodeRow, now: int, wait: int) -> bool:
    return linked_until(node, now, wait) < (state.held_until or 0)


def is_stale(facts: Facts, now: int) -> bool:
    node, assessed = facts.node, facts.assessed
    is_unjudged = assessed is None or assessed.problem is not None
    is_failing = node.state != "online" or node.stuck_since is not None or node.source_error is not None
    return is_unjudged or is_failing or is_silent(node, now)


def judged_until(facts: Facts, now: int) -> int:
    """Until when `workloads` is known to be right. With a heartbeat missing, the link may be down."""
    node, assessed = facts.node, facts.assessed
    if assessed is None:
        return 0
    is_judged = (assessed.node_version, assessed.node_seq) == (node.version, node.seq)
    until = min(now, next_heartbeat_by(node))
    return until if is_judged and assessed.pending_json == "[]" else min(assessed.assessed_at, until)


def complete_until(facts: Facts, now: int) -> int:
    """Until when the past is known too. A site that is over its budget has no more history to come."""
    node, assessed = facts.node, facts.assessed
    if assessed is None or assessed.behind or assessed.stale:
        return 0
    if assessed.unknown_from is not None and node.over_budget_since is None:
        return 0
    return min(judged_until(facts, now), node.current_at or 0 if node.backlog else now)


def known_until(state: State, facts: Facts, now: int, wait: int) -> int | None:
    """How far a current site's workloads can be followed. None while they are held, or wait for their history."""
    if is_held(state, facts.node, now, wait):
        return None
    if (until := complete_until(facts, now)) >= max(now - _PATIENCE_MS, state.away_until):
        return until
    is_new = state.summary_at is not None and not facts.node.backlog  # Its old history is not told.
    has_waited = now - (state.behind_since or now) >= _PATIENCE_MS
    return judged_until(facts, now) if is_new or has_waited else None


def _note_progress(state: State, facts: Facts, now: int) -> None:
    until = complete_until(facts, now)
    if is_stale(facts, now) or until == now:
        state.behind_since = None
    else:
        state.behind_since = max(state.behind_since or now, until)


def _hold(state: State, back_at: int, wait: int) -> None:
    state.back_at = state.back_at or back_at
    state.held_until = min(max(back_at + wait, state.held_until or 0), state.back_at + _LONGEST_HOLD * wait)


def _note_return(state: State, back_at: int, wait: int) -> None:
    state.away_since, state.away_until = state.away_since or state.read_until, max(back_at, state.away_until)
    _hold(state, back_at, wait)


def note_absence(state: State, facts: Facts, now: int, wait: int) -> None:
    """An absence may have come and gone between two steps. The outages and the changes then show it."""
    silent, stale = is_silent(facts.node, now), is_stale(facts, now)
    is_back = (state.was_silent and not silent) or not stale
    if state.stale_since is not None and is_back:
        if now - state.stale_since >= wait and state.long_absences < _LONG_ABSENCES_HELD:
            state.back_at, state.held_until, state.long_absences = None, None, state.long_absences + 1
        _hold(state, now, wait)
        state.stale_since = None
    if state.was_silent and not silent:
        _note_return(state, now, wait)
    for outage in facts.outages:
        if (outage.until or 0) > state.away_until:
            _note_return(state, outage.until or 0, wait)
    change = facts.last_offline_change
    if change and change.happened_at > state.away_until:
        state.away_since, state.away_until = state.away_since or state.read_until, change.happened_at
        if state.back_at is None:
            _hold(state, change.received_at, wait)
    if silent and not state.was_silent and state.back_at is not None:
        state.connected = [*state.connected, (state.away_until, facts.node.last_seen or 0)][
            -_CONNECTIONS_KEPT:
        ]
    if stale and facts.assessed is not None:  # A new site was not stale: the assessor has yet to meet it.
        state.stale_since = state.stale_since or now
    state.was_silent = silent
    _note_progress(state, facts, now)
