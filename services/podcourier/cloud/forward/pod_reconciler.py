"""Takes pod names from the queue, reads their records in batches, and carries out `plan/pods.py`."""

import asyncio
import time
from datetime import UTC, datetime

from podcourier.cloud.forward.cache import queries
from podcourier.cloud.forward.cache.cluster_view import ClusterView
from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.cache.work_queue import Key
from podcourier.cloud.forward.kube.rate_limit import ApiWriter
from podcourier.cloud.forward.plan import names, pods
from podcourier.cloud.forward.plan.failures import (
    ApiError,
    Recovery,
    is_lasting,
    is_worth_reporting,
    pod_recovery,
    pod_retry,
)
from podcourier.cloud.forward.plan.sites import PodId, Site, SitePod
from podcourier.cloud.forward.plan.steps import Done, Recheck, Write
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier_schemas.kubernetes import Json

_IN_FLIGHT = 16
_BATCH = 64
_MOST_STEPS = 6  # The longest plan: delete, remove finalizers, create, patch, show as Terminating, done.


class PodReconciler:
    def __init__(self, cache: SiteCache, view: ClusterView, writer: ApiWriter, database: Database) -> None:
        self._cache, self._view, self._writer, self._database = cache, view, writer, database
        self._queue = cache.pod_queue
        self._closing: set[str] = set()  # Namespaces that are being deleted.
        self._namespace_lock = asyncio.Lock()
        self._namespace_created_at: dict[str, float] = {}
        # A low rate limit gets small batches, or a status would be out of date before it is written.
        self._batch = int(min(_BATCH, cache.settings.rate / 4 + 1))
        self._slots = asyncio.Semaphore(min(_IN_FLIGHT, self._batch + 1))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._cache.pods_synced.wait()
                keys = await self._queue.take(self._batch)
                started = time.thread_time()
                for key, record, removed in await self._read(keys):
                    await self._slots.acquire()
                    tasks.create_task(self._reconcile(key, record, removed))
                for pause in pauses_after(time.thread_time() - started, self._cache.stats):
                    await asyncio.sleep(pause)

    async def _read(self, keys: list[Key]) -> list[tuple[Key, tuple[int, Json] | None, set[PodId]]]:
        """Each key that may need a write, its digest and record, and the pods reported as removed."""
        due: dict[Key, PodId] = {}
        live, missing = [], []
        for key in keys:
            site = self._cache.site(key[0])
            pod, observed = site.pod_for(key[1]), site.api_pods.get(key[1])
            if not self._may_need_write(site, key, pod):
                self._queue.done(key)
            elif pod is not None:
                live.append(due.setdefault(key, (site.name, pod.uid)))
            elif observed is not None:
                due[key] = site.name, observed.site_uid
                missing += [] if observed.is_mirror else [due[key]]
        try:
            if live or missing:
                records, removed = await asyncio.to_thread(queries.read_pods, self._database, live, missing)
            else:
                records, removed = {}, set()
        except StoreError as error:
            self._cache.problems.update(self, str(error))
            for key in due:
                self._queue.add_after(key, 1)
                self._queue.done(key)
            await asyncio.sleep(1)
            return []
        self._cache.problems.update(self, None)
        return [(key, records.get(identity), removed) for key, identity in due.items()]

    def _may_need_write(self, site: Site, key: Key, pod: SitePod | None) -> bool:
        if not self._cache.pods_synced.is_set():  # A watch broke since the key was queued.
            self._queue.add(key)
            self._cache.queue_pods(site, [pod] if pod else [])
            return False
        step = pods.triage(site, key[1], self._closing, time.time())
        if step == "may need a write":
            return True
        self._finish(site, key, pod, step)
        return False

    def _finish(self, site: Site, key: Key, pod: SitePod | None, step: Done | Recheck | None) -> None:
        self._cache.problems.update(key, None)
        if isinstance(step, Recheck):
            self._queue.add_after(key, step.after_s)
        elif isinstance(step, Done):
            self._queue.succeeded(key)
            if pod is not None:
                pod.synced_hash = pod.synced_hash if step.synced_hash is None else step.synced_hash
                self._cache.states.record(site, pod, "done", error=None, digest=step.digest)

    async def _reconcile(self, key: Key, record: tuple[int, Json] | None, removed: set[PodId]) -> None:
        site = self._cache.site(key[0])
        pod = site.pod_for(key[1])
        try:
            if pod is None:
                await self._remove(site, key, removed)
            elif record is not None and record[1]["UID"] == pod.uid:  # Else the row changed: see below.
                await self._forward(site, key, pod, pods.DesiredPod.of(site, key[1], *record))
            if pod is not None and (record is None or record[0] != pod.digest):
                # The row changed while we wrote. Requeue it: if it changes back, no notification follows.
                self._finish(site, key, pod, pods.RECHECK)
        except ApiError as error:
            self._retry(site, key, pod, error)
        else:
            self._cache.problems.update(key, None)
        finally:
            self._queue.done(key)
            self._slots.release()

    async def _remove(self, site: Site, key: Key, removed: set[PodId]) -> None:
        if (observed := site.api_pods.get(key[1])) and self._may_need_write(site, key, None):
            step = pods.plan_removed(site, key[1], observed, removed, datetime.now(UTC))
            if not isinstance(step, Write):
                self._finish(site, key, None, step)
            elif await self._send(site, key[1], step) and step.method == "DELETE":
                self._finish(site, key, None, pods.RECHECK)  # A finalizer kept the pod, and no event follows.
        self._queue.succeeded(key)

    async def _forward(self, site: Site, key: Key, pod: SitePod, desired: pods.DesiredPod) -> None:
        patched = False
        for _ in range(_MOST_STEPS):
            step = pods.plan_pod(site, pod, desired, self._closing, patched, datetime.now(UTC))
            if not isinstance(step, Write):
                return self._finish(site, key, pod, step)
            patched = await self._send(site, key[1], step) and pods.has_our_status_after(step, patched)
        cure = "Look for a controller or a webhook."
        raise ApiError(f"Something in the cluster keeps changing {key[1]}. {cure}", 422)

    async def _send(self, site: Site, full_name: str, write: Write) -> bool:
        """Return whether the write succeeded, the pod still exists, and nobody has changed it since."""
        before, sent_at = site.api_pods.get(full_name), time.monotonic()
        try:
            answer = await self._writer.send(write)
        except ApiError as error:
            match pod_recovery(write, error, before, site.api_pods.get(full_name)):
                case Recovery.FAIL:
                    raise
                case Recovery.CREATE_NAMESPACE:
                    await self._create_namespace(names.namespace_of(full_name), sent_at)
                case Recovery.REPLACE_MIRROR if before:
                    await self._send(site, full_name, pods.remove_mirror(full_name, before))
                case Recovery.DROP_FROM_CACHE:
                    self._view.wrote_pod(site, full_name, None)
            return False
        if write.method == "POST":  # It was accepted, so the namespace is not being deleted.
            self._closing.discard(names.namespace_of(full_name))
        self._view.wrote_pod(site, full_name, pods.pod_after(write, answer))
        after, metadata = site.api_pods.get(full_name), answer.get("metadata") or {}
        return after is not None and str(after.version) == metadata.get("resourceVersion")

    async def _create_namespace(self, name: str, missing_at: float) -> None:
        async with self._namespace_lock:
            if self._namespace_created_at.get(name, missing_at) > missing_at:
                return  # Another pod's task has created it since.
            body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            try:
                await self._writer.send(Write("POST", names.NAMESPACES, body, f"create namespace {name}"))
            except ApiError as error:
                if error.code != 409:
                    raise
            self._namespace_created_at[name] = time.monotonic()

    def _retry(self, site: Site, key: Key, pod: SitePod | None, error: ApiError) -> None:
        retry, namespace = pod_retry(error, site.api_pods.get(key[1])), names.namespace_of(key[1])
        if retry.namespace_terminating and namespace not in self._closing:
            self._closing.add(namespace)
            for other in self._cache.sites.values():
                for blocking in pods.pods_blocking_namespace(other, namespace):
                    blocking.synced_hash = None
                    self._queue.add((other.name, blocking.mirror))
        failures = self._queue.retry(key, retry.first_s, retry.cap_s, error.retry_after)
        action, problems = "write the pod" if pod else "remove the pod", self._cache.problems
        if retry.state == "blocked" or is_worth_reporting(error, failures):
            problems.request_failed(action, key[1], error, is_news=failures == 1 and retry.state == "blocked")
        # A pod that the server refuses shows as blocked. One that the store lacks has no row to show it in.
        is_failing = is_lasting(failures) and (error.is_transient or pod is None)
        problems.update(key, f"Cannot {action} {key[1]}: {error}" if is_failing else None)
        if pod is not None and site.pod_for(key[1]) is pod:
            self._cache.states.record(site, pod, retry.state, str(error))
