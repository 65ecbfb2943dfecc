"""Turns troubles into the rows and events that a step stores."""

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from podcourier.cloud.assess.incidents.decide.state import State
from podcourier.cloud.assess.incidents.decide.trouble import Subject, Trouble
from podcourier.cloud.assess.judge.conditions import FOREVER
from podcourier.cloud.store.schema.incident_tables import IncidentRow


class Event(NamedTuple):
    trouble: Trouble
    event: str
    occasion: str | None = None


@dataclass
class Outcome:
    """A trouble with no `incident_id` gets one when its row is stored."""

    node: str | None  # None for the cloud.
    state: State
    due_at: int | None = None
    rows: list[tuple[Trouble, IncidentRow]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    crashes_json: str | None = None

    def wake_by(self, at: int | None) -> None:
        if at is not None and at < FOREVER:
            self.due_at = at if self.due_at is None else min(at, self.due_at)

    def record(self, subject: Subject, trouble: Trouble, muted_by: str | None) -> None:
        """Store the trouble's row, if it has one and that has changed."""
        # Whether it lay wholly in an absence is known only at its end.
        if not trouble.is_open or (trouble.offline and not trouble.is_over):
            return
        ended_at = max(trouble.until, trouble.started_at) if trouble.is_over else None
        cause = trouble.cause and " ".join(trouble.cause.split())
        names = self.node, subject.namespace, subject.workload
        row = IncidentRow(
            trouble.kind, *names, trouble.started_at, ended_at, cause, trouble.offline, muted_by
        )
        if (digest := zlib.crc32(repr(row).encode()) + 1) != trouble.row_digest:
            trouble.row_digest = digest
            self.rows.append((trouble, row))

    def tell_start(self, trouble: Trouble, occasion: str | None = None) -> None:
        trouble.told_kind = trouble.kind
        self.events.append(Event(trouble, "opened", occasion))

    def tell_end(self, trouble: Trouble) -> None:
        """One that was over before it could be told gets its start first, unless it was recorded offline."""
        if trouble.told_kind is None and not trouble.offline:
            self.tell_start(trouble)
        self.events.append(Event(trouble, "ended"))
