"""What the assessor reads of `history_rows` and `pod_rows`."""

from typing import NamedTuple

from podcourier.cloud.assess.judge.workload import Pod


class Change(NamedTuple):
    """A row of history."""

    id: int
    node: str
    uid: str
    namespace: str
    name: str
    workload: str
    removed: bool
    observed_at: int
    received_at: int
    happened_at: int | None
    clock_offset: int = 0
    offline: bool = False
    health: str | None = None
    cause: str | None = None
    images_json: str | None = None
    traits: int = 0
    created_at: int | None = None
    status_json: str | None = None

    @property
    def at(self) -> int:
        return max(self.received_at if self.happened_at is None else self.happened_at, 0)

    @property
    def noticed_at(self) -> int:
        """When the agent saw it, which is later than `at` for what it had missed."""
        return min(max(self.observed_at + self.clock_offset, self.at), self.received_at)

    def new_pod(self) -> Pod:
        created = (self.observed_at if self.created_at is None else self.created_at) + self.clock_offset
        names = self.node, self.uid, self.namespace, self.workload
        return Pod(*names, "unknown", None, None, 0, created, first_seen=self.noticed_at)


class PresentPod(NamedTuple):
    """A row of `pod_rows`, which can be ahead of history."""

    node: str
    uid: str
    namespace: str
    name: str
    workload: str
    health: str
    cause: str | None
    images_json: str | None
    traits: int
    created_at: int | None
    ready_since: int
    observed_at: int

    def as_change(self, at: int, clock_offset: int) -> Change:
        """In place of rows that history lacks. It has no status, and so shows no crash."""
        names = self.node, self.uid, self.namespace, self.name, self.workload
        judged = self.health, self.cause, self.images_json, self.traits, self.created_at
        return Change(0, *names, False, self.observed_at, at, at, clock_offset, False, *judged)
