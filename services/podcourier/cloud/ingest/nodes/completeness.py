"""Records how complete a node's history is, so that the assessor finds it however late it looks.

A time that history cannot tell of becomes a row of `downtime_rows`, once it is over:

| kind      | from                                | until                                      |
|-----------|-------------------------------------|--------------------------------------------|
| `source`  | the report that a source fails      | the report that it works                   |
| `dropped` | the last report with none to follow | the report that changes were dropped       |
| `dropped` | the first change over the budget    | the report that finds room again           |
| `gap`     | the last report with none to follow | the node is forgotten                      |
| `gap`     | the earliest time                   | a new node's pods arrive as restatements   |
| `gap`     | the last report with none to follow | a new stream that is not the daily routine |
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from podcourier.cloud.ingest.decoding import DecodedRecord, Reject
from podcourier.cloud.ingest.nodes.state import NodeState
from podcourier.cloud.store.schema.tables import DowntimeRow
from podcourier_schemas import Report


class Completeness(NamedTuple):
    """A node before a report. Times are Unix milliseconds."""

    stream: str | None
    history_dropped: int
    source_failing_since: int | None
    over_budget_since: int | None
    downtimes: int

    @classmethod
    def of(cls, node: NodeState) -> Self:
        return cls(
            node.stream,
            node.history_dropped,
            node.source_failing_since,
            node.over_budget_since,
            len(node.downtimes),
        )

    def note_report(
        self, node: NodeState, report: Report, records: Sequence[DecodedRecord | Reject], now: int
    ) -> None:
        """Call this once the report is accepted and applied."""
        complete_until = min(node.current_at or 0, now)
        if self.source_failing_since is not None and node.source_failing_since is None:
            node.downtimes.append(DowntimeRow(node.node, "source", min(self.source_failing_since, now), now))
        if self.over_budget_since not in (None, node.over_budget_since):
            node.downtimes.append(
                DowntimeRow(node.node, "dropped", min(self.over_budget_since or 0, now), now)
            )
        is_reset = self.stream not in (None, node.stream) and not (report.node and report.node.daily)
        # An emptied store gets each pod's last change, and nothing of the pods that are gone.
        is_emptied = node.current_at is None and any(
            isinstance(each, DecodedRecord) and each.restated for each in records
        )
        if is_reset or is_emptied:
            node.downtimes.append(DowntimeRow(node.node, "gap", complete_until, now))
        elif node.history_dropped > self.history_dropped and node.over_budget_since is None:
            node.downtimes.append(DowntimeRow(node.node, "dropped", complete_until, now))
        if len(node.downtimes) > self.downtimes:
            node.mark_changed(now)
        if not node.backlog and node.stuck_since is None:
            node.current_at = now


def untold_time(node: NodeState, now: int) -> DowntimeRow:
    """For a node that is being forgotten."""
    starts = (node.current_at or 0, node.source_failing_since, node.over_budget_since, now)
    return DowntimeRow(node.node, "gap", min(at for at in starts if at is not None), now)
