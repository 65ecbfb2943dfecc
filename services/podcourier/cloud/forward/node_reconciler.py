"""Takes sites from the Node queue and the Lease queue, and carries out `plan/nodes.py`."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from podcourier.cloud.forward.cache.cluster_view import ClusterView
from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.cache.work_queue import Key, WorkQueue
from podcourier.cloud.forward.kube.rate_limit import ApiWriter
from podcourier.cloud.forward.plan.failures import (
    ApiError,
    creation_problem,
    is_lasting,
    is_worth_reporting,
    node_retry,
)
from podcourier.cloud.forward.plan.nodes import next_lease_check, plan_lease, plan_node
from podcourier.cloud.forward.plan.sites import Site
from podcourier.cloud.forward.plan.steps import Write

log = logging.getLogger(__name__)
_NODE_WORKERS = 8
_LEASE_WORKERS = 32


class NodeReconciler:
    """Leases have their own workers and connections, and no rate limit, so they never wait behind pods."""

    def __init__(self, cache: SiteCache, view: ClusterView, nodes: ApiWriter, leases: ApiWriter) -> None:
        self._cache, self._view, self._node_writer, self._lease_writer = cache, view, nodes, leases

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
                failures = queue.retry(key, *node_retry(error), error.retry_after)
                if is_worth_reporting(error, failures):
                    self._cache.problems.request_failed(f"write the {key[1]}", key[0], error)
                    if is_lasting(failures) or not error.is_transient:
                        self._cache.problems.update(key, f"Cannot write the {key[1]} {key[0]}: {error}")
            else:
                self._cache.problems.update(key, None)
            finally:
                queue.done(key)

    async def _reconcile_node(self, site: Site, key: Key) -> None:
        queue, settings = self._cache.node_queue, self._cache.settings
        step = plan_node(
            site, settings.create_nodes, datetime.now(UTC), time.monotonic(), settings.log_endpoint
        )
        if not isinstance(step, Write):
            queue.succeeded(key)
            if step is not None:
                queue.add_after(key, step.after_s)
        elif step.method == "POST":
            await self._create(site, key, step)
        else:
            answer = await self._node_writer.send(step)
            if site.node is not None:  # Else it was deleted meanwhile.
                self._view.wrote_node(site, None if step.method == "DELETE" else answer)
            queue.retry(key, 0.05, 60)  # Plan again, with backoff in case a webhook undoes each write.

    async def _create(self, site: Site, key: Key, write: Write) -> None:
        try:
            self._view.wrote_node(site, await self._node_writer.send(write))
        except ApiError as error:
            if error.is_transient:
                raise
            if site.node is None:  # Else the watch has delivered the Node meanwhile.
                with self._cache.changing(site):
                    site.node_error = creation_problem(site.name, error)
                if self._cache.node_queue.retry(key, 5, 300) == 1:
                    log.warning("%s", site.node_error)
                else:
                    self._cache.problems.request_failed("create the Node", site.name, error)

    async def _reconcile_lease(self, site: Site, key: Key) -> None:
        started = time.monotonic()
        if write := plan_lease(site, datetime.now(UTC), started):
            answer = await self._lease_writer.send(write)
            site.lease_renewed_at = started
            self._view.wrote_lease(site, answer)
        self._cache.lease_queue.succeeded(key)
        if recheck := next_lease_check(site, time.monotonic()):
            self._cache.lease_queue.add_after(key, recheck.after_s)
