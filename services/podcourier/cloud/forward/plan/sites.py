"""One site as the store and the cluster each have it, and the forwarder's role for it.

    NO_NODE      No Node of the site's name has our label. Its pods are not forwarded.
    MIRRORING    The Node has no kubelet. We renew its Lease, and write its status and its pods.
    STANDING_BY  The Node's kubelet renews the Lease. We leave the Node and its pods alone.
    STANDING_IN  The kubelet is cut off. We renew the Lease, and patch the Node and its real pods.

    from                when                                                     to
    NO_NODE             a labelled Node appears, or we create it                 MIRRORING
    NO_NODE, MIRRORING  the Node or its Lease shows a kubelet (`has_kubelet`)    STANDING_BY
    STANDING_BY         two renewals are missed, the rows are current: we renew  STANDING_IN
    STANDING_IN         the kubelet renews the Lease                             STANDING_BY
    STANDING_BY, _IN    neither the Node nor its Lease shows a kubelet any more  MIRRORING
    any                 the Node is deleted, or loses our label                  NO_NODE

The role is derived from the Node and the Lease each time, so it survives a restart.
A full name is `namespace/name` in the cluster. A real pod is a pod there that is not one of our mirrors.
"""

import enum
import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from podcourier.cloud.forward.plan.summaries import ApiLease, ApiNode, ApiPod, has_kubelet

ForwardState = Literal["pending", "done", "blocked"]
PodId = tuple[str, str]  # A node, and a pod's UID at that site.


class SiteRow(NamedTuple):
    """What the forwarder needs of the node's row in the store. Times are in Unix seconds."""

    present: bool  # Ingest has not marked the node offline.
    stale_reason: str | None  # As of the time at which the row was read.
    last_seen: float
    overdue_at: float
    stream: str | None  # Changes whenever the edge sends all its pods again.
    has_all_pods: bool  # A pod that the store lacks is not at the site either.
    addresses: tuple[str, ...]


@dataclass(slots=True)
class SitePod:
    uid: str
    digest: int
    mirror: str  # The full name of its mirror, whether or not it gets one.
    is_forwarded: bool = False  # This digest reached the cluster, though it may have been edited there.
    saved_row_hash: int | None = None  # A hash of its row in forward_rows.
    synced_hash: int | None = None  # Its `sync_hash` when the plan last found nothing to write.

    def sync_hash(self, observed: ApiPod) -> int:
        """A hash of the pod in the store and in the cluster. While it is unchanged, we can skip the pod."""
        grace_s = observed.deletion and observed.deletion.grace_s
        return hash((self.digest, observed.uid, observed.status_hash, observed.spec_hash, grace_s))


class Role(enum.Enum):
    NO_NODE = enum.auto()
    MIRRORING = enum.auto()
    STANDING_BY = enum.auto()
    STANDING_IN = enum.auto()


@dataclass(slots=True)
class Site:
    name: str
    node_missing_since: float  # When the forwarder started, or the Node was last deleted.

    row: SiteRow | None = None
    is_current: bool = False  # Its rows are not stale. Only then is its Node kept Ready.
    forgotten: bool = False  # `podcourier forget` removed it while the forwarder ran.
    pods: dict[str, SitePod] = field(default_factory=dict)  # By UID.
    mirrored: dict[str, SitePod] = field(default_factory=dict)  # The newest pod, by its mirror's full name.

    node: ApiNode | None = None
    node_error: str | None = None  # Why the Node could not be created.
    lease: ApiLease | None = None
    api_pods: dict[str, ApiPod] = field(default_factory=dict)  # All pods bound to the Node, by full name.
    real: dict[str, str] = field(default_factory=dict)  # Each real pod's full name, by its UID at the site.
    # On the monotonic clock: when we last saw anyone renew the Lease, and when we last did.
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
    def writes_pods(self) -> bool:
        return self.role in (Role.MIRRORING, Role.STANDING_IN)

    @property
    def is_marked_offline(self) -> bool:
        """We marked the Node not ready. So there is no node controller, and we must mark its mirrors too."""
        return not self.is_current and self.node is not None and self.node.marked_offline

    @property
    def kubelet_is_unready(self) -> bool:
        return self.node is not None and self.node.said_not_ready and self.role is not Role.MIRRORING

    @property
    def may_raise_ready(self) -> bool:
        """Whether a real pod may be made ready, and so be sent traffic."""
        return self.is_current and not self.kubelet_is_unready

    @property
    def is_empty(self) -> bool:
        return not (self.row or self.pods or self.node or self.lease or self.api_pods)

    def wants_node(self, now: float) -> bool:
        """An offline site gets a Node too if it has only just reported, as after `edge --once`."""
        row = self.row
        return (
            row is not None
            and row.overdue_at > now
            and (row.present or row.last_seen > self.node_missing_since)
        )

    def full_name_of(self, pod: SitePod) -> str:
        return self.real.get(pod.uid, pod.mirror)

    def mirror_uid(self, pod: SitePod) -> str | None:
        """The UID of our mirror, or of the one that a kubelet made for a static pod."""
        observed = self.api_pods.get(self.full_name_of(pod))
        return observed.uid if observed is not None and observed.site_uid == pod.uid != observed.uid else None

    def pod_for(self, full_name: str) -> SitePod | None:
        observed = self.api_pods.get(full_name)
        if observed is not None and not observed.is_mirror:
            return self.pods.get(observed.site_uid)
        pod = self.mirrored.get(full_name)
        return pod if pod and pod.uid not in self.real and self.role is Role.MIRRORING else None

    def blocked_reason(self, pod: SitePod, create_nodes: bool, now: float) -> str | None:
        """Why the pod cannot be forwarded, for its forward_error."""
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
            return f"The Node {self.name} has no pod with this UID. It has a kubelet, so it gets no mirrors."
        if self.mirrored.get(pod.mirror) is not pod:
            return "A newer pod of the same name has the mirror."
        if (observed := self.api_pods.get(pod.mirror)) and not observed.is_mirror:
            return f"Another pod, {pod.mirror}, has the name that this pod's mirror needs. Delete that pod."
        return None
