"""What a step reads of a site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from podcourier.cloud.assess.judge.conditions import Conditions
from podcourier.cloud.assess.judge.workload import Key
from podcourier.cloud.queries.incidents.silences import Silence
from podcourier.cloud.store.schema.assessor_tables import AssessedNodeRow
from podcourier.cloud.store.schema.tables import NodeHistoryRow, NodeRow


class PresentWorkload(NamedTuple):
    node: str
    namespace: str
    workload: str
    health: str
    since: int
    cause: str | None


class PastStretch(NamedTuple):
    node: str
    namespace: str
    workload: str
    health: str
    cause: str | None
    since: int
    until: int
    health_since: int | None


class TroubledPod(NamedTuple):
    node: str
    namespace: str
    name: str
    workload: str
    health: str
    cause: str | None
    traits: int


class Crash(NamedTuple):
    id: int
    node: str
    uid: str
    namespace: str
    pod: str
    workload: str
    container: str | None
    happened_at: int
    offline: bool
    exit_code: int | None
    reason: str | None
    times: int
    may_be_stop: bool


class OfflineChange(NamedTuple):
    node: str
    happened_at: int
    received_at: int


@dataclass
class Facts:
    """The lists of the past reach back to the state's `read_from`, and are in order of time."""

    node: NodeRow
    assessed: AssessedNodeRow | None
    conditions: Conditions
    labels: Mapping[str, str] = field(default_factory=dict)
    silences: Sequence[Silence] = ()  # Those that are for this site.
    outages: Sequence[NodeHistoryRow] = ()
    last_offline_change: OfflineChange | None = None  # Among those that were judged since the last step.
    workloads: Sequence[PresentWorkload] = ()  # These and the stretches are neither up nor done.
    stretches: Sequence[PastStretch] = ()
    pods: Sequence[TroubledPod] = ()
    crashes: Sequence[Crash] = ()
    first_seen: Mapping[str, int] = field(default_factory=dict)  # By UID, where several pods have crashed.
    traits: dict[Key, int] = field(default_factory=dict)  # Of each troubled workload's pods.
    ups: Sequence[PastStretch] = ()  # Of those that were started by hand.


class Cloud(NamedTuple):
    """What a site's step knows of the cloud."""

    began_at: int  # When incidents were first kept in this store.
    listening_since: int | None  # None while it cannot hear the sites.
    broker_incident: str | None = None  # As `muted_by` names it, until it has ended.
