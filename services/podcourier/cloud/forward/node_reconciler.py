"""Works through the queues of Nodes and of Leases, and carries out `node_plan`."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from podcourier.cloud.forward.cache.cluster_view import ClusterView
from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.cache.work_queue import Key, WorkQueue
from podcourier.cloud.forward.kube.client import ApiError, Write
from podcourier.cloud.forward.kube.writer import ApiWriter
from podcourier.cloud.forward.plan.nodes import (
    NODE_HEARTBEAT_S,
    lease_due_at,
    mark_offline,
    offline_due_at,
    plan_node,
    renewal,
)
from podcourier.cloud.forward.plan.sites import Site
from podcourier.cloud.forward.problems import Problems

log = logging.getLogger(__name__)
_NODE_WORKERS = 8
_LEASE_WORKERS = 32


class NodeReconciler:
    """Leases have their own workers and connections, and no rate limit: they never wait behind pods."""

    def __init__(
        self,
        cache: SiteCache,
        view: ClusterView,
        writer: ApiWriter,
        lease_writer: ApiWriter,
        problems: Problems,
    ) -> None:
        self._cache, self._view, self._problems = cache, view, problems
        self._writer, self._lease_writer = writer, lease_writer

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_NODE_WORKERS):
                tasks.create_task(self._work(self._cache.node_queue, self._reconcile_node))
            for _ in range(_LEASE_WORKERS):
                tasks.create_task(self._work(self._cache.lease_queue, self._reconcile_lease))

    async def _work(self, queue: WorkQueue, reconcile: Callable[[Site, Key], Awaitable[None]]) -> None:
        while True:
            [key] = await queue.take()
            await self._cache.nodes_synced.wait()
            try:
                await reconcile(self._cache.site(key[0]), key)
            except ApiError as error:
                failures = queue.retry(key, 0.2, 10 if error.is_transient or error.is_stale else 60)
                if not error.is_stale or failures > 5:  # After a conflict, the watch brings the new version.
                    self._problems.report(key, f"Cannot write the {key[1]} {key[0]}: {error}")
            else:
                self._problems.clear(key)
            finally:
                queue.done(key)

    async def _reconcile_node(self, site: Site, key: Key) -> None:
        queue, now = self._cache.node_queue, datetime.now(UTC)
        write = plan_node(site, self._cache.settings.create_nodes, now)
        until_silent = offline_due_at(site) - time.monotonic()
        if write is None and site.node and until_silent <= 0:
            write = mark_offline(site.name, site.node, now)
        if write is None:
            queue.succeeded(key)
            if site.node and (site.online or until_silent < math.inf):
                queue.add_after(key, min(until_silent, NODE_HEARTBEAT_S / 2))
        elif write.method == "POST":
            await self._create(site, key, write)
        else:
            answer = await self._writer.send(write)
            if site.node is not None:  # Else it was deleted meanwhile.
                self._view.wrote_node(site, None if write.method == "DELETE" else answer)
            queue.retry(key, 0.05, 60)  # For the plan's next step; slower each time if a webhook undoes ours.

    async def _create(self, site: Site, key: Key, write: Write) -> None:
        try:
            self._view.wrote_node(site, await self._writer.send(write))
        except ApiError as error:
            if error.is_transient:
                raise
            if site.node is not None:
                return
            problem = f"Cannot create the Node {site.name}: {error}"
            if error.code == 409:
                problem = (
                    f"The Node {site.name} exists without the label podcourier/edge=true, so it is left alone. "
                    "Rename the site, or label the Node if it is the site's."
                )
            if self._cache.node_queue.retry(key, 5, 300) == 1:
                log.warning("%s", problem)
            with self._cache.changing(site):
                site.node_error = problem

    async def _reconcile_lease(self, site: Site, key: Key) -> None:
        now = time.monotonic()
        if site.node is not None and lease_due_at(site) <= now:
            answer = await self._lease_writer.send(renewal(site, site.node, datetime.now(UTC)))
            site.lease_renewed_at = now
            self._view.wrote_lease(site, answer)
        self._cache.lease_queue.succeeded(key)
        if (due_at := lease_due_at(site)) < math.inf:
            self._cache.lease_queue.add_after(key, max(due_at - time.monotonic(), 0.1))
