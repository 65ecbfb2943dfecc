"""Every site's cached state, and the work queues. `StoreView` and `ClusterView` both update it."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter

from podcourier.cloud.forward.cache.forward_states import ForwardStates
from podcourier.cloud.forward.cache.work_queue import WorkQueue
from podcourier.cloud.forward.plan.sites import Role, Site, SitePod
from podcourier.cloud.forward.problems import Problems
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.database import Database


class SiteCache:
    def __init__(
        self, settings: ForwardSettings, database: Database, stats: Stats, started_at: float
    ) -> None:
        self.settings, self.stats, self.problems = settings, stats, Problems(stats)
        self.states = ForwardStates(database, self.problems, settings.dry_run)
        self.sites: dict[str, Site] = {}
        self.pod_queue, self.node_queue, self.lease_queue = WorkQueue(), WorkQueue(), WorkQueue()
        # The reconcilers wait for a complete cache. Nodes and Leases do not wait for the long list of pods.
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
        """Wrap each change to the site's row, Node or Lease. Queues the whole site if its plans may change."""
        before = _plan_inputs(site)
        yield
        if _plan_inputs(site) != before:
            self.queue_site(site)

    def queue_site(self, site: Site) -> None:
        if site.row or site.node:
            self.node_queue.add((site.name, "Node"))
            self.lease_queue.add((site.name, "Lease"))
        # After a restart, the pods that changed meanwhile must not wait until the rest are compared.
        self.queue_pods(site, sorted(site.pods.values(), key=attrgetter("is_forwarded")))
        if self.pods_synced.is_set() and (site.node or site.forgotten):
            for full_name in site.api_pods:
                if site.pod_for(full_name) is None:
                    self.pod_queue.add((site.name, full_name))

    def queue_pods(self, site: Site, pods: Iterable[SitePod]) -> None:
        """Queue each pod, or record why it cannot be forwarded."""
        if not self.pods_synced.is_set():  # `resync_forever` queues every site once the cache is complete.
            for pod in pods if self.outage else ():
                if not pod.is_forwarded:
                    self.states.record(site, pod, "pending", self.outage)
            return
        now = time.time()
        for pod in pods:
            if reason := site.blocked_reason(pod, self.settings.create_nodes, now):
                self.states.record(site, pod, "blocked", reason)
            elif site.role is Role.NO_NODE:
                self.states.record(site, pod, "pending", error=None)
            else:
                self.pod_queue.add((site.name, site.full_name_of(pod)))

    def set_synced(self, nodes: bool, pods: bool, outage: str | None) -> None:
        """Set which parts of the cache are complete. `outage` says why the API server cannot be read."""
        if (nodes, pods, outage) != (self.nodes_synced.is_set(), self.pods_synced.is_set(), self.outage):
            for event, is_synced in ((self.nodes_synced, nodes), (self.pods_synced, pods)):
                (event.set if is_synced else event.clear)()
            self.outage = outage
            self._needs_resync.set()

    async def resync_forever(self) -> None:
        """Queue every site after each change that `set_synced` makes."""
        while True:
            await self._needs_resync.wait()
            self._needs_resync.clear()
            for site in list(self.sites.values()):
                self.queue_site(site)
                await asyncio.sleep(0)


def _plan_inputs(site: Site) -> tuple[object, ...]:
    """What the plans of all the site's objects depend on."""
    has_all_pods = site.row is not None and site.row.has_all_pods and bool(site.real)
    missing_node = site.node is None and site.wants_node(time.time()), site.node_error
    readiness = site.is_current, site.is_marked_offline, site.may_raise_ready
    return site.role, readiness, site.forgotten, missing_node, has_all_pods
