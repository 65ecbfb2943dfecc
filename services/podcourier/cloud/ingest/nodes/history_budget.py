"""Limits the history that one site adds in a day: --history-budget. Times are Unix milliseconds.

A site's day starts with its first row, and lasts 24 hours. The count is on the node's row, so it is locked
and committed with the rows that it counts, survives a restart, and is the same for a whole group.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from podcourier.cloud.ingest.nodes.state import MAX_CLOCK_SKEW_MS, NodeState
from podcourier.cloud.store.schema.tables import HistoryRow
from podcourier_schemas.limits import MIB

log = logging.getLogger(__name__)

DEFAULT_HISTORY_BUDGET = 256 * MIB
_DAY_MS = 86_400_000
_ROW_BYTES = 200  # A row's numbers and times, and its entries in the indexes.


@dataclass(frozen=True)
class HistoryBudget:
    bytes_a_day: int = DEFAULT_HISTORY_BUDGET

    def renew(self, node: NodeState, now: int) -> None:
        """Call this for each accepted report, before its rows."""
        # A day that starts in the future shows that our clock was set back.
        if node.budget_day_at is not None and not -MAX_CLOCK_SKEW_MS < now - node.budget_day_at < _DAY_MS:
            node.budget_day_at, node.budget_used = None, 0
        if node.over_budget_since is not None and node.budget_used < self.bytes_a_day:
            node.over_budget_since = None
            node.mark_changed(now)

    def charge(self, node: NodeState, row: Iterable[object], now: int) -> bool:
        """Count a row, unless the budget is used up."""
        if node.budget_used >= self.bytes_a_day:
            return False
        node.budget_day_at = node.budget_day_at or now
        node.budget_used += _size(row)
        return True

    def admit(self, node: NodeState, row: HistoryRow, last: HistoryRow | None, now: int) -> HistoryRow | None:
        """The row to store, or None if it is dropped. For a removal, `last` must be its pod's last row."""
        if self.charge(node, row, now):
            return row
        # Without its removal, a pod would live in history for ever, and retention would keep its last row.
        if row.removed and last and not last.removed:
            return row._replace(status_json=None, cause=None, images_json=None)
        node.history_dropped = min(node.history_dropped + 1, 2**62)
        if node.over_budget_since is None:
            node.over_budget_since = now
            node.mark_changed(now)
        return None


def _size(row: Iterable[object]) -> int:
    text = "".join([value for value in row if type(value) is str])
    return _ROW_BYTES + (len(text) if text.isascii() else len(text.encode(errors="replace")))


class BudgetLog:
    """Logs when a node goes over its budget, and when it is within it again."""

    def __init__(self) -> None:
        self._over: set[str] = set()

    def note(self, changed: Iterable[NodeState]) -> None:
        for node in changed:
            if node.over_budget_since is not None and node.node not in self._over:
                self._over.add(node.node)
                log.warning(
                    "node %s is over its --history-budget for the day. Its pods stay current, but their changes are "
                    "only counted, in history_dropped. Find the pods that fill its history, or raise the budget.",
                    node.node,
                )
            elif node.over_budget_since is None and node.node in self._over:
                self._over.remove(node.node)
                log.info("node %s is within its --history-budget again", node.node)
