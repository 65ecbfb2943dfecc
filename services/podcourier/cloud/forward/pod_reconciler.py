"""Works through the queue of pod addresses: reads statuses in batches, and carries out `pod_plan`."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from podcourier.cloud.forward.cache import queries
from podcourier.cloud.forward.cache.cluster_view import ClusterView
from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.cache.work_queue import Key
from podcourier.cloud.forward.kube.client import ApiError, Write
from podcourier.cloud.forward.kube.writer import ApiWriter
from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.pods import (
    DesiredPod,
    is_shown_terminating,
    plan_pod,
    plan_unreported,
    remove_mirror,
)
from podcourier.cloud.forward.plan.sites import Role, Site, SitePod
from podcourier.cloud.forward.plan.summaries import ApiPod
from podcourier.cloud.forward.problems import Problems
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import format_time

log = logging.getLogger(__name__)
_IN_FLIGHT = 16
_BATCH = 64
_LONGEST_PLAN = 6  # Delete, release, create, patch, hold, and one to spare.
_LOOK_AGAIN_S = 2.0
_SOON = (0.2, 10.0)  # The first and the longest delay of a retry.
_SLOWLY = (5.0, 300.0)


class PodReconciler:
    def __init__(
        self,
        cache: SiteCache,
        view: ClusterView,
        writer: ApiWriter,
        database: Database,
        problems: Problems,
        stats: Stats,
    ) -> None:
        self._cache, self._view, self._writer = cache, view, writer
        self._database, self._problems, self._stats = database, problems, stats
        self._queue = cache.pod_queue
        self._closing: set[str] = set()  # Namespaces that are being deleted.
        self._namespace_lock = asyncio.Lock()
        self._namespace_made_at: dict[str, float] = {}
        # Under a low rate limit, a status that is read far ahead would be old when its turn comes.
        self._batch = int(min(_BATCH, cache.settings.rate / 4 + 1))
        self._slots = asyncio.Semaphore(min(_IN_FLIGHT, self._batch + 1))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._cache.pods_synced.wait()
                keys = await self._queue.take(self._batch)
                started = time.thread_time()
                for key, record, removed in await self._prepare(keys):
                    await self._slots.acquire()
                    tasks.create_task(self._reconcile(key, record, removed))
                for pause in pauses_after(time.thread_time() - started, self._stats):
                    await asyncio.sleep(pause)

    async def _prepare(self, keys: list[Key]) -> list[tuple[Key, tuple[int, Json] | None, bool]]:
        """The keys that may need a write, each with its record, or whether its site reported it removed."""
        due: dict[Key, tuple[str, str]] = {}
        live, unreported = [], []
        for key in keys:
            site = self._cache.site(key[0])
            pod, observed = site.pod_for(key[1]), site.api_pods.get(key[1])
            if not self._needs_a_look(site, key, pod, observed):
                self._queue.done(key)
            elif pod is not None:
                live.append(due.setdefault(key, (site.name, pod.uid)))
            elif observed is not None:
                due[key] = site.name, observed.site_uid
                unreported += [] if observed.is_mirror else [due[key]]
        try:
            records = await asyncio.to_thread(queries.read_records, self._database, live) if live else {}
            removed = (
                await asyncio.to_thread(queries.reported_removed, self._database, unreported)
                if unreported
                else set()
            )
        except StoreError as error:
            self._problems.report(self, str(error))
            for key in due:
                self._queue.add_after(key, 1)
                self._queue.done(key)
            await asyncio.sleep(1)
            return []
        self._problems.clear(self)
        return [(key, records.get(identity), identity in removed) for key, identity in due.items()]

    def _needs_a_look(self, site: Site, key: Key, pod: SitePod | None, observed: ApiPod | None) -> bool:
        """Settles what can be settled without the store or a write."""
        role = site.role
        if not self._cache.pods_synced.is_set():
            self._queue.add(key)
            self._cache.queue_pods(site, [pod] if pod else [])
            return False
        if pod is None:
            if observed is not None and observed.is_mirror:
                return role is not Role.NO_NODE or site.forgotten
            self._queue.succeeded(key)
            reports = role in (Role.MIRRORING, Role.STANDING_IN) and site.row is not None
            return reports and observed is not None and (observed.ready or observed.deletion is not None)
        if role is Role.NO_NODE:
            return False  # It is noted as blocked.
        if site.is_marked_offline and observed is not None and observed.is_mirror and observed.ready:
            return True
        if role is Role.STANDING_BY or (observed is not None and pod.synced_hash == pod.sync_hash(observed)):
            self._note_done(site, key, pod, pod.digest)
            return False
        return site.online or not pod.is_forwarded or observed is None or self._is_overdue(key, observed)

    def _is_overdue(self, key: Key, observed: ApiPod) -> bool:
        """Even an offline site's mirror goes when its grace ends, or it would hold up its namespace."""
        if not observed.is_mirror or observed.deletion is None:
            return False
        left = 0 if key[1].partition("/")[0] in self._closing else observed.deletion.due - time.time()
        if left > 0 and not is_shown_terminating(observed):
            self._queue.add_after(key, left)
        return left <= 0

    async def _reconcile(self, key: Key, record: tuple[int, Json] | None, removed: bool) -> None:
        site, full_name = self._cache.site(key[0]), key[1]
        pod = site.pod_for(full_name)
        try:
            if pod is None:
                await self._clear(site, full_name, removed)
                self._queue.succeeded(key)
            elif record is not None and record[1]["UID"] == pod.uid:  # Else the store's news is on its way.
                await self._forward(site, key, pod, *record)
            if pod is not None and (record is None or record[0] != pod.digest):
                self._queue.add_after(key, _LOOK_AGAIN_S)  # If it flaps back at once, no news will come.
        except ApiError as error:
            self._failed(site, key, pod, error)
        finally:
            self._queue.done(key)
            self._slots.release()

    async def _clear(self, site: Site, full_name: str, removed: bool) -> None:
        """The store has no pod for this address."""
        observed = site.api_pods.get(full_name)
        if observed is None or not self._needs_a_look(site, (site.name, full_name), None, observed):
            return
        if observed.is_mirror:
            write: Write | None = remove_mirror(full_name, observed)
        else:
            has_all_pods = site.online and site.row is not None and site.row.has_all_pods
            write = plan_unreported(
                full_name, observed, removed, has_all_pods, format_time(datetime.now(UTC))
            )
        if write is not None:
            await self._send(site, full_name, write)
        elif (
            observed.deletion and observed.deletion.grace_s
        ):  # The removal of a pod that we never held is no news.
            self._queue.add_after((site.name, full_name), _LOOK_AGAIN_S)

    async def _forward(self, site: Site, key: Key, pod: SitePod, digest: int, record: Json) -> None:
        full_name, patched = key[1], False
        # The node controller marks a silent Node's pods once. A late status must not undo that.
        node_is_down = not site.online and site.node is not None and not site.node.ready
        observed = site.api_pods.get(full_name)
        desired = DesiredPod.of(site.name, full_name, record, observed, node_is_down)
        is_deleting = desired.terminating
        for _ in range(_LONGEST_PLAN):
            # Our own create can be what shows that the namespace is back.
            desired.terminating = is_deleting and full_name.partition("/")[0] not in self._closing
            observed = site.api_pods.get(full_name)
            is_ours_to_write = site.pod_for(full_name) is pod and site.role in (
                Role.MIRRORING,
                Role.STANDING_IN,
            )
            if not is_ours_to_write or (
                observed is not None and observed.is_mirror != (desired.mirror is not None)
            ):
                return  # What changed meanwhile has queued this address again.
            if (write := plan_pod(desired, observed, patched)) is None:
                if observed is not None and digest == pod.digest and not node_is_down:
                    pod.synced_hash = pod.sync_hash(observed)
                self._note_done(site, key, pod, digest)
                return
            try:
                is_latest = await self._send(site, full_name, write)
            except ApiError as error:
                # Under some restart policies a container's state cannot go back; a new mirror has none.
                if not (
                    observed
                    and observed.is_mirror
                    and error.has_cause(reason="FieldValueForbidden")
                    and "may not be transitioned" in str(error)
                ):
                    raise
                await self._send(site, full_name, remove_mirror(full_name, observed))
                is_latest = False
            patched = is_latest and ("status" in write.body or (patched and write.method == "DELETE"))
        raise ApiError(
            f"Something in the cluster keeps changing {full_name}. Look for a controller or a webhook.", 422
        )

    async def _send(self, site: Site, full_name: str, write: Write) -> bool:
        """Whether the pod is now as the write left it, with no one else's change on top."""
        before, started = site.api_pods.get(full_name), time.monotonic()
        namespace = full_name.partition("/")[0]
        try:
            answer = await self._writer.send(write)
        except ApiError as error:
            if write.method == "POST" and error.is_namespace_missing:
                await self._create_namespace(namespace, started)
            elif write.method == "POST" or not error.is_stale:
                raise
            elif site.api_pods.get(full_name) is before and (write.method, error.code) != ("PATCH", 409):
                self._view.wrote_pod(site, full_name, None)
            return False
        if write.method == "POST":
            self._closing.discard(namespace)
        metadata = answer.get("metadata") or {}
        is_gone = "uid" not in metadata or (
            (write.body.get("gracePeriodSeconds") == 0 or metadata.get("deletionGracePeriodSeconds") == 0)
            and not metadata.get("finalizers")
        )
        self._view.wrote_pod(site, full_name, None if is_gone else answer)
        observed = site.api_pods.get(full_name)
        return observed is not None and str(observed.version) == metadata.get("resourceVersion")

    async def _create_namespace(self, namespace: str, missed_at: float) -> None:
        async with self._namespace_lock:
            if self._namespace_made_at.get(namespace, missed_at) > missed_at:
                return
            body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
            try:
                await self._writer.send(
                    Write("POST", names.NAMESPACES, body, f"create namespace {namespace}")
                )
            except ApiError as error:
                if error.code != 409:
                    raise
            self._namespace_made_at[namespace] = time.monotonic()

    def _release_namespace(self, namespace: str) -> None:
        """Its deletion waits for the mirrors that we hold Terminating, and no mirror is made until it ends."""
        self._closing.add(namespace)
        for site in self._cache.sites.values():
            for full_name, pod in site.mirrored.items():
                if (
                    (observed := site.api_pods.get(full_name))
                    and is_shown_terminating(observed)
                    and full_name.startswith(f"{namespace}/")
                ):
                    pod.synced_hash = None
                    self._queue.add((site.name, full_name))

    def _note_done(self, site: Site, key: Key, pod: SitePod, digest: int) -> None:
        self._cache.states.record(site, pod, "done", digest=digest)
        self._queue.succeeded(key)

    def _failed(self, site: Site, key: Key, pod: SitePod | None, error: ApiError) -> None:
        namespace = key[1].partition("/")[0]
        is_closing = error.has_cause(reason="NamespaceTerminating")
        if is_closing and namespace not in self._closing:
            self._release_namespace(namespace)
        passes = error.is_transient or is_closing
        if self._queue.retry(key, *(_SOON if passes else _SLOWLY)) == 1 and not passes:
            log.warning("The API server refuses the pod %s: %s", key[1], error)
        if pod is not None and site.pod_for(key[1]) is pod:
            self._cache.states.record(site, pod, "pending" if passes else "blocked", str(error))
