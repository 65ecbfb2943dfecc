"""Every site, and the queues of what needs another look. The store and the cluster both feed it."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from podcourier.cloud.forward.cache.forward_states import ForwardStates
from podcourier.cloud.forward.cache.work_queue import WorkQueue
from podcourier.cloud.forward.plan.sites import Role, Site, SitePod
from podcourier.cloud.forward.settings import ForwardSettings


class Fleet:
    def __init__(self, settings: ForwardSettings, states: ForwardStates, started_at: float) -> None:
        self.settings, self.states = settings, states
        self.sites: dict[str, Site] = {}
        self.pod_work, self.node_work, self.lease_work = WorkQueue(), WorkQueue(), WorkQueue()
        # Nothing is written from a partial view. Leases do not wait for the long list of pods.
        self.nodes_known, self.pods_known = asyncio.Event(), asyncio.Event()
        self.outage: str | None = None
        self._started_at = started_at
        self._needs_review = asyncio.Event()

    def site(self, name: str) -> Site:
        if name not in self.sites:
            self.sites[name] = Site(name, node_missing_since=self._started_at)
        return self.sites[name]

    @contextmanager
    def changing(self, site: Site) -> Iterator[None]:
        """Around a change to the site's row, Node or Lease. Some of these bear on all of its pods."""
        before = _standing(site)
        yield
        if _standing(site) != before:
            self.review_site(site)

    def review_site(self, site: Site) -> None:
        if site.row or site.node:
            self.node_work.add((site.name, "Node"))
            self.lease_work.add((site.name, "Lease"))
        self.review_pods(site, site.pods.values())
        if self.pods_known.is_set() and (site.node or site.forgotten):
            for address in site.api_pods:
                if site.pod_at(address) is None:
                    self.pod_work.add((site.name, address))

    def review_pods(self, site: Site, pods: Iterable[SitePod]) -> None:
        """Queue each pod, or note why it cannot be forwarded."""
        if not self.pods_known.is_set():  # Every site is reviewed once they are.
            for pod in pods if self.outage else ():
                if not pod.delivered:
                    self.states.note(site, pod, "pending", self.outage)
            return
        now = time.time()
        for pod in pods:
            if obstacle := site.obstacle(pod, self.settings.create_nodes, now):
                self.states.note(site, pod, "blocked", obstacle)
            elif site.role is Role.NO_NODE:
                self.states.note(site, pod, "pending")
            else:
                self.pod_work.add((site.name, site.address_of(pod)))

    def know(self, nodes: bool, pods: bool, outage: str | None) -> None:
        """Say which views are whole, and what keeps the cluster's from being so."""
        if (nodes, pods, outage) != (self.nodes_known.is_set(), self.pods_known.is_set(), self.outage):
            for known, is_known in ((self.nodes_known, nodes), (self.pods_known, pods)):
                (known.set if is_known else known.clear)()
            self.outage = outage
            self._needs_review.set()

    async def keep_reviewing(self) -> None:
        """Goes over every site after each change in what is known."""
        while True:
            await self._needs_review.wait()
            self._needs_review.clear()
            for site in list(self.sites.values()):
                self.review_site(site)
                await asyncio.sleep(0)


def _standing(site: Site) -> tuple[object, ...]:
    is_whole = site.row is not None and site.row.is_whole and bool(site.real)
    expects_node = site.node is None and site.wants_node(time.time())
    return (
        site.role,
        site.online,
        site.is_marked_silent,
        site.forgotten,
        site.node_error,
        expects_node,
        is_whole,
    )
