"""Applies the store's changes to the cache. It reads only digests: the pod reconciler reads statuses."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from podcourier.cloud.forward.cache import queries
from podcourier.cloud.forward.cache.queries import ForwardRow
from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.plan.names import mirror_name
from podcourier.cloud.forward.plan.sites import Site, SitePod, SiteRow
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.queries.following import PodKey, newest_of_each_name
from podcourier.cloud.queries.staleness import is_reporting
from podcourier.cloud.store.changes import Changed, ChangedNodes, Changes, Parts
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError

_T = TypeVar("_T")
_SITE_BATCH = 50
_ROW_BATCH = 500
_TICK_S = 1.0


def _batches(names: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (names[start : start + size] for start in range(0, len(names), size))


def _is_overdue(row: SiteRow, now: float) -> bool:
    """By the database's clock when the row was read, or by ours since."""
    return row.stale_reason == "overdue" or not is_reporting(row.present, row.overdue_at, now)


class StoreView:
    def __init__(self, cache: SiteCache, database: Database) -> None:
        self._cache, self._database = cache, database
        self.has_rows = self.has_pods = False
        self._last_read: dict[str, SiteRow] = {}  # Each site's row when its pods were last read.
        self._changed = ChangedNodes()
        self._has_changes = asyncio.Event()

    async def run(self, changes: Changes, on_synced: Callable[[], None]) -> None:
        """Load the store, then follow it. Calls `on_synced` when `has_rows` or `has_pods` becomes true."""
        loop = asyncio.get_running_loop()

        def on_commit(nodes: Changed) -> None:
            loop.call_soon_threadsafe(self._add_changed, nodes)

        with changes.listening(on_commit, assessed=False):
            if not self._cache.settings.dry_run:
                await self._query_with_retry(queries.begin_forwarding, self._cache.states.bookmark)
            nodes = await self._query_with_retry(queries.every_node)
            for batch in _batches(nodes, _ROW_BATCH):
                self._apply_rows(batch, await self._query_with_retry(queries.read_rows, batch))
            self.has_rows = True
            on_synced()
            for batch in _batches(nodes, _SITE_BATCH):
                await self._read(dict.fromkeys(batch))
            self.has_pods = True
            on_synced()
            await self._follow()

    async def watch_heartbeats(self) -> None:
        """A heartbeat causes no notification, so read a site's row again when the cached one is overdue."""
        while True:
            await asyncio.sleep(_TICK_S)
            sites, now = self._cache.sites, time.time()
            for name in [name for name, site in sites.items() if site.is_empty]:
                del sites[name]
            present = ((name, site.row) for name, site in sites.items() if site.row and site.row.present)
            due = {name: row for name, row in present if _is_overdue(row, now)}
            for batch in _batches(list(due), _ROW_BATCH):
                try:
                    rows = await asyncio.to_thread(queries.read_rows, self._database, batch)
                except StoreError:  # With no proof of a heartbeat, the sites count as offline.
                    rows = {name: due[name] for name in batch}
                self._apply_rows([name for name in rows if self._cache.site(name).row is due[name]], rows)

    async def watch_bookmark(self) -> None:
        """Raise StoreReplaced after a restore of the store. It polls, as a restore may cause no notification."""
        while True:
            await asyncio.sleep(_TICK_S)
            await self._check_bookmark()

    async def _check_bookmark(self) -> None:
        if self.has_rows and not self._cache.settings.dry_run:
            await self._query_with_retry(queries.check_bookmark, self._cache.states.bookmark)

    def _add_changed(self, nodes: Changed) -> None:
        self._changed.add(nodes)
        self._has_changes.set()

    async def _follow(self) -> None:
        while True:
            await self._has_changes.wait()
            batch = self._changed.take(_SITE_BATCH)
            if not self._changed:
                self._has_changes.clear()
            for pause in pauses_after(await self._read(batch), self._cache.stats):
                await asyncio.sleep(pause)

    async def _query_with_retry(self, query: Callable[..., _T], *arguments: object) -> _T:
        while True:
            try:
                result = await asyncio.to_thread(query, self._database, *arguments)
            except StoreError as error:
                self._cache.problems.update(self, str(error))
                await asyncio.sleep(_TICK_S)
            else:
                self._cache.problems.update(self, None)
                return result

    async def _read(self, nodes: Changed) -> float:
        """Read these sites into the cache, and return the CPU time that it took, for the throttle."""
        stored = await self._query_with_retry(queries.read_sites, nodes, self._last_read)
        if len(stored.rows) < len(nodes):  # Do not mistake an emptied store for `podcourier forget`.
            await self._check_bookmark()
        started = time.thread_time()
        for name in nodes:
            site = self._cache.site(name)
            changed = self._apply_pods(site, stored.pods.get(name, []), stored.in_part.get(name))
            if name in stored.forwarded:
                self._load_forward_states(site, stored.forwarded[name])
                changed = site.pods
            self._cache.queue_pods(site, changed.values())
            self._last_read.pop(name, None)
        self._last_read |= stored.rows
        self._apply_rows(nodes, stored.rows)
        return stored.cpu_s + time.thread_time() - started

    def _apply_rows(self, nodes: Iterable[str], rows: dict[str, SiteRow]) -> None:
        now = time.time()
        for name in nodes:
            site, row = self._cache.site(name), rows.get(name)
            if row and site.row and row.addresses != site.row.addresses:
                self._cache.node_queue.add((name, "Node"))
            with self._cache.changing(site):
                site.forgotten = row is None and (site.forgotten or site.row is not None)
                site.row = row
                site.is_current = row is not None and row.stale_reason is None and not _is_overdue(row, now)

    def _mirror_name(self, node: str, namespace: str, name: str) -> str:
        in_cluster = self._cache.settings.namespace_for(namespace)
        return sys.intern(f"{in_cluster}/{mirror_name(node, namespace, name)}")

    def _apply_pods(self, site: Site, keys: list[PodKey], parts: Parts | None) -> dict[str, SitePod]:
        """`keys` are the pods with the names in `parts`, or all pods if it is None. Return those that changed."""
        changed: dict[str, SitePod] = {}
        for key in keys:
            pod = site.pods.get(key.uid)
            if pod is not None and pod.digest == key.digest:
                continue
            full_name = self._mirror_name(site.name, key.namespace, key.name)
            if pod is None:
                uid = sys.intern(key.uid)
                pod = site.pods[uid] = SitePod(uid, key.digest, full_name)
            pod.digest, pod.mirror, pod.is_forwarded = key.digest, full_name, False
            changed[pod.uid] = pod
        if parts is None:
            uids, mirrors = set(site.pods), set(site.mirrored)
        else:
            uids = {uid for uid, _, _ in parts.pods if uid in site.pods}
            mirrors = {self._mirror_name(site.name, namespace, name) for _, namespace, name in parts.pods}
        for uid in uids - {key.uid for key in keys}:
            del site.pods[uid]
            self._cache.states.drop(site.name, uid)
            if uid in site.real:
                self._cache.pod_queue.add((site.name, site.real[uid]))
        return changed | self._assign_mirrors(site, keys, mirrors)

    def _assign_mirrors(self, site: Site, keys: list[PodKey], mirrors: set[str]) -> dict[str, SitePod]:
        """Give each mirror to the newest of `keys` with its name. Return the pods that gained or lost one."""
        newest = (site.pods[key.uid] for key in newest_of_each_name(keys).values())
        winners = {pod.mirror: pod for pod in newest}
        changed: dict[str, SitePod] = {}
        for full_name in mirrors | winners.keys():
            loser, winner = site.mirrored.get(full_name), winners.get(full_name)
            if loser is winner:
                continue
            changed |= {pod.uid: pod for pod in (loser, winner) if pod and pod.uid in site.pods}
            if winner is None:
                del site.mirrored[full_name]
            else:
                site.mirrored[full_name] = winner
            if loser is not None:
                self._cache.pod_queue.add((site.name, full_name))
        return changed

    def _load_forward_states(self, site: Site, forwarded: dict[str, ForwardRow]) -> None:
        for uid in forwarded.keys() - site.pods.keys():
            self._cache.states.drop(site.name, uid)
        for uid, pod in site.pods.items():
            row = forwarded.get(uid)
            pod.saved_row_hash = None if row is None else hash(row)
            pod.is_forwarded = row is not None and row.state == "done" and row.digest == pod.digest
