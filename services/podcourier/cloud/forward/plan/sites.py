"""One site, as the store has it and as the cluster has it, and which object stands for which pod."""

import enum
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from podcourier.cloud.forward.plan.summaries import ApiLease, ApiNode, ApiPod, has_kubelet


class SiteRow(NamedTuple):
    """Of the node's row in the store. Times are in Unix seconds."""

    present: bool
    last_seen: float
    overdue_at: float
    stream: str | None
    has_all_pods: bool  # A pod that the store lacks is not at the site either.
    addresses: tuple[str, ...]


@dataclass(slots=True)
class SitePod:
    uid: str
    digest: int
    mirror: str  # The address of its mirror, whether or not it gets one.
    is_forwarded: bool = False  # The cluster got this digest, whatever became of it since.
    saved_row_hash: int | None = None  # A hash of its row in forward_rows.
    synced_hash: int | None = None  # The `agreement` when there was last nothing left to write.

    def sync_hash(self, observed: ApiPod) -> int:
        """Remembering this spares a read of the status, and endless patches of what a server drops."""
        return hash(
            (
                self.digest,
                observed.uid,
                observed.status_hash,
                observed.spec_hash,
                observed.deletion and observed.deletion.grace_s,
            )
        )


class Role(enum.Enum):
    NO_NODE = enum.auto()
    MIRRORING = enum.auto()
    STANDING_BY = enum.auto()
    STANDING_IN = enum.auto()


@dataclass(slots=True)
class Site:
    name: str
    node_missing_since: float

    row: SiteRow | None = None
    online: bool = False
    forgotten: bool = False  # It left the store while we ran.
    pods: dict[str, SitePod] = field(default_factory=dict)  # By UID.
    mirrored: dict[str, SitePod] = field(default_factory=dict)  # The newest pod for each mirror's address.

    node: ApiNode | None = None
    node_error: str | None = None  # Why the Node could not be created.
    lease: ApiLease | None = None
    api_pods: dict[str, ApiPod] = field(default_factory=dict)  # By address: all that are bound to the Node.
    real: dict[str, str] = field(default_factory=dict)  # The address of each that is no mirror, by site UID.
    # On the monotonic clock: when we saw the Lease move, and when we moved it.
    lease_changed_at: float = -math.inf
    lease_renewed_at: float = -math.inf

    @property
    def role(self) -> Role:
        if self.node is None:
            return Role.NO_NODE
        if not has_kubelet(self.node, self.lease):
            return Role.MIRRORING
        return Role.STANDING_IN if self.lease and self.lease.renewed_by_us else Role.STANDING_BY

    @property
    def is_marked_offline(self) -> bool:
        """No node controller did it, so none marks its pods either."""
        return not self.online and self.node is not None and self.node.marked_offline

    @property
    def is_empty(self) -> bool:
        return not (self.row or self.pods or self.node or self.lease or self.api_pods)

    def wants_node(self, now: float) -> bool:
        """A site that came and went, as `edge --once` does, may never have been seen online."""
        row = self.row
        return self.online or (
            row is not None and row.last_seen > self.node_missing_since and row.overdue_at > now
        )

    def full_name_of(self, pod: SitePod) -> str:
        return self.real.get(pod.uid, pod.mirror)

    def mirror_uid(self, pod: SitePod) -> str | None:
        """Of our mirror, or of the one that a kubelet made for a static pod."""
        observed = self.api_pods.get(self.full_name_of(pod))
        return observed.uid if observed is not None and observed.site_uid == pod.uid != observed.uid else None

    def pod_for(self, full_name: str) -> SitePod | None:
        observed = self.api_pods.get(full_name)
        if observed is not None and not observed.is_mirror:
            return self.pods.get(observed.site_uid)
        pod = self.mirrored.get(full_name)
        return pod if pod and pod.uid not in self.real and self.role is Role.MIRRORING else None

    def blocked_reason(self, pod: SitePod, create_nodes: bool, now: float) -> str | None:
        """Why the pod has no place in the cluster, and the cure."""
        role = self.role
        if role is Role.NO_NODE:
            if not create_nodes:
                return (
                    f"There is no Node {self.name} with the label podcourier/edge=true. "
                    "Label or create it, or start the cloud with --create-nodes."
                )
            if self.wants_node(now):
                return self.node_error
            return f"There is no Node {self.name}, and the site is offline. It gets one when it is back."
        if pod.uid in self.real:
            return None
        if role is not Role.MIRRORING:
            return (
                f"The Node {self.name} has a kubelet, so it gets no mirrors, and it has no pod with this UID."
            )
        if self.mirrored.get(pod.mirror) is not pod:
            return "A newer pod of the same name has the mirror."
        if (observed := self.api_pods.get(pod.mirror)) and not observed.is_mirror:
            return f"The pod {pod.mirror} is no mirror, and has the name of this pod's. Delete it."
        return None
