"""Starts and stops the forwarder's parts, which together are a level-triggered controller.

`StoreView` and `ClusterView` keep the `SiteCache` current, and queue the keys that may differ. A reconciler
takes a key, asks `plan/` for the next step, and carries it out. So a restart, an outage and an edit by hand
each need only one more pass.
"""

import asyncio
import logging
import threading
import time

from podcourier.cloud.forward.cache.cluster_view import ClusterView
from podcourier.cloud.forward.cache.queries import StoreReplaced
from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.cache.store_view import StoreView
from podcourier.cloud.forward.kube.client import Api
from podcourier.cloud.forward.kube.dry_run import DryApi
from podcourier.cloud.forward.kube.rate_limit import ApiWriter
from podcourier.cloud.forward.node_reconciler import NodeReconciler
from podcourier.cloud.forward.pod_reconciler import PodReconciler
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database
from podcourier.kubeconfig import load_access

log = logging.getLogger(__name__)
_STOP_POLL_S = 0.1


class Forwarder:
    def __init__(self, settings: ForwardSettings, database: Database, changes: Changes, stats: Stats) -> None:
        """Raises for an unusable kubeconfig. An API server that is down is no error: `run` waits for it."""
        self._settings, self._database, self._changes, self._stats = settings, database, changes, stats
        self._access = load_access(settings.kubeconfig, settings.context)
        if not self._access.runs_a_plugin:  # A plugin may hang or fail for a while, and ingest must start.
            self._access.ssl_context()
            self._access.headers()
        self._started_at = time.time()

    def run(self, stop: threading.Event) -> None:
        """Blocks until `stop` is set. Each call starts with an empty cache."""
        log.info("Forwarding to %s%s", self._access.server, " as a dry run" if self._settings.dry_run else "")
        while not stop.is_set():
            try:
                asyncio.run(self._run(stop))
            except* StoreReplaced:
                log.warning("The store was restored or emptied, so the forwarder compares everything again.")
            finally:
                self._stats.problems["forwarder"], self._stats.forward_queue = None, 0

    async def _run(self, stop: threading.Event) -> None:
        settings, stats, database = self._settings, self._stats, self._database
        cache = SiteCache(settings, database, stats, self._started_at)
        cluster, store = ClusterView(cache), StoreView(cache, database)
        reflectors = cluster.nodes, cluster.leases, cluster.pods

        def sync_changed() -> None:
            nodes_synced = store.has_rows and cluster.nodes.is_synced and cluster.leases.is_synced
            pods_synced = nodes_synced and store.has_pods and cluster.pods.is_synced
            outage = next((reflector.problem for reflector in reflectors if reflector.problem), None)
            cache.problems.update(cluster, outage)
            cache.set_synced(nodes_synced, pods_synced, outage)

        connect = DryApi if settings.dry_run else Api
        async with (
            connect(self._access) as api,
            connect(self._access) as lease_api,
            asyncio.TaskGroup() as group,
        ):
            writer = ApiWriter(api, stats, settings.rate)
            parts = [
                *(reflector.run(api, sync_changed) for reflector in reflectors),
                store.run(self._changes, sync_changed),
                store.watch_heartbeats(),
                store.watch_bookmark(),
                cache.resync_forever(),
                NodeReconciler(cache, cluster, writer, ApiWriter(lease_api, stats)).run(),
                PodReconciler(cache, cluster, writer, database).run(),
                cache.states.run(),
            ]
            tasks = [group.create_task(part) for part in parts]
            while not stop.is_set():
                stats.forward_queue = len(cache.pod_queue)
                await asyncio.sleep(_STOP_POLL_S)
            for task in tasks:
                task.cancel()
        await cache.states.save()
