"""Every site, and the queues of what needs another look. The store and the cluster both feed it."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from podcourier.cloud.forward.cache.forward_states import ForwardStates
from podcourier.cloud.forward.cache.work_queue import WorkQueue
from podcourier.cloud.forward.plan.sites import Role, Site, SitePod
from podcourier.cloud.forward.settings import ForwardSettings


class SiteCache:
    def __init__(self, settings: ForwardSettings, states: ForwardStates, started_at: float) -> None:
        self.settings, self.states = settings, states
        self.sites: dict[str, Site] = {}
        self.pod_queue, self.node_queue, self.lease_queue = WorkQueue(), WorkQueue(), WorkQueue()
        # Nothing is written from a partial view. Leases do not wait for the long list of pods.
        self.nodes_synced, self.pods_synced = asyncio.Event(), asyncio.Event()
        self.outage: str | None = None
        self._started_at = started_at
        self._needs_resync = asyncio.Event()

    def site(self, name: str) -> Site:
        if name not in self.sites:
            self.sites[name] = Site(name, node_missing_since=self._started_at)
        return self.sites[name]

    @contextmanager
    def changing(self, site: Site) -> Iterator[None]:
        """Around a change to the site's row, Node or Lease. Some of these bear on all of its pods."""
        before = _plan_inputs(site)
        yield
        if _plan_inputs(site) != before:
            self.queue_site(site)

    def queue_site(self, site: Site) -> None:
        if site.row or site.node:
            self.node_queue.add((site.name, "Node"))
            self.lease_queue.add((site.name, "Lease"))
        self.queue_pods(site, site.pods.values())
        if self.pods_synced.is_set() and (site.node or site.forgotten):
            for full_name in site.api_pods:
                if site.pod_for(full_name) is None:
                    self.pod_queue.add((site.name, full_name))

    def queue_pods(self, site: Site, pods: Iterable[SitePod]) -> None:
        """Queue each pod, or note why it cannot be forwarded."""
        if not self.pods_synced.is_set():  # Every site is reviewed once they are.
            for pod in pods if self.outage else ():
                if not pod.is_forwarded:
                    self.states.record(site, pod, "pending", self.outage)
            return
        now = time.time()
        for pod in pods:
            if blocked_reason := site.blocked_reason(pod, self.settings.create_nodes, now):
                self.states.record(site, pod, "blocked", blocked_reason)
            elif site.role is Role.NO_NODE:
                self.states.record(site, pod, "pending")
            else:
                self.pod_queue.add((site.name, site.full_name_of(pod)))

    def set_synced(self, nodes: bool, pods: bool, outage: str | None) -> None:
        """Say which views are whole, and what keeps the cluster's from being so."""
        if (nodes, pods, outage) != (self.nodes_synced.is_set(), self.pods_synced.is_set(), self.outage):
            for known, is_known in ((self.nodes_synced, nodes), (self.pods_synced, pods)):
                (known.set if is_known else known.clear)()
            self.outage = outage
            self._needs_resync.set()

    async def resync_forever(self) -> None:
        """Goes over every site after each change in what is known."""
        while True:
            await self._needs_resync.wait()
            self._needs_resync.clear()
            for site in list(self.sites.values()):
                self.queue_site(site)
                await asyncio.sleep(0)


def _plan_inputs(site: Site) -> tuple[object, ...]:
    has_all_pods = site.row is not None and site.row.has_all_pods and bool(site.real)
    expects_node = site.node is None and site.wants_node(time.time())
    return (
        site.role,
        site.online,
        site.is_marked_offline,
        site.forgotten,
        site.node_error,
        expects_node,
        has_all_pods,
    )
