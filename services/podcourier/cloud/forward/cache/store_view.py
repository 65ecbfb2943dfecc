"""Brings the store's changes into the fleet. It reads digests; a status is read only to be compared."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from podcourier.cloud.forward.cache import queries
from podcourier.cloud.forward.cache.queries import ForwardRow
from podcourier.cloud.forward.cache.site_cache import Fleet
from podcourier.cloud.forward.plan.names import dns_label, mirror_name
from podcourier.cloud.forward.plan.sites import Site, SitePod, SiteRow
from podcourier.cloud.forward.problems import Health
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.queries.following import PodKey, newest_of_each_name
from podcourier.cloud.queries.staleness import is_reporting
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError

_T = TypeVar("_T")
_NODES_AT_ONCE = 50
_ROWS_AT_ONCE = 500
_TICK_S = 1.0


def _batches(names: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (names[start : start + size] for start in range(0, len(names), size))


class StoreView:
    def __init__(self, fleet: Fleet, database: Database, health: Health, stats: Stats) -> None:
        self._fleet, self._database, self._health, self._stats = fleet, database, health, stats
        self.has_rows = self.has_pods = False
        self._streams: dict[str, str | None] = {}
        self._changed: dict[str, None] = {}  # In order of arrival.
        self._has_changes = asyncio.Event()

    async def run(self, changes: Changes, progressed: Callable[[], None]) -> None:
        """`progressed` is called when `has_rows` or `has_pods` comes true."""
        loop = asyncio.get_running_loop()

        def announced(nodes: set[str]) -> None:
            loop.call_soon_threadsafe(self._note_changes, nodes)

        with changes.listening(announced):
            if not self._fleet.settings.dry_run:
                await self._patiently(queries.begin_forwarding, self._fleet.states.bookmark)
            nodes = await self._patiently(queries.every_node)
            for batch in _batches(nodes, _ROWS_AT_ONCE):
                self._take_rows(batch, await self._patiently(queries.read_rows, batch))
            self.has_rows = True
            progressed()
            for batch in _batches(nodes, _NODES_AT_ONCE):
                await self._read(batch)
            self.has_pods = True
            progressed()
            await self._follow()

    async def watch_heartbeats(self) -> None:
        """Heartbeats are not announced, so a row is read again when its last one is overdue."""
        while True:
            await asyncio.sleep(_TICK_S)
            sites, now = self._fleet.sites, time.time()
            for name in [name for name, site in sites.items() if site.is_empty]:
                del sites[name]
            due = {
                name: site.row
                for name, site in sites.items()
                if site.row and site.row.present and site.row.overdue_at <= now
            }
            for batch in _batches(list(due), _ROWS_AT_ONCE):
                try:
                    rows = await asyncio.to_thread(queries.read_rows, self._database, batch)
                except StoreError:  # Unknown is not healthy: the overdue rows stand.
                    rows = {name: due[name] for name in batch}
                self._take_rows([name for name in rows if self._fleet.site(name).row is due[name]], rows)

    async def watch_bookmark(self) -> None:
        """Raises StoreReplaced. A restore may change no node's version, and so be announced by nobody."""
        while True:
            await asyncio.sleep(_TICK_S)
            if self.has_rows:
                await self._check_bookmark()

    async def _check_bookmark(self) -> None:
        if not self._fleet.settings.dry_run:
            await self._patiently(queries.check_bookmark, self._fleet.states.bookmark)

    def _note_changes(self, nodes: set[str]) -> None:
        self._changed.update(dict.fromkeys(nodes))
        self._has_changes.set()

    async def _follow(self) -> None:
        while True:
            await self._has_changes.wait()
            batch = list(islice(self._changed, _NODES_AT_ONCE))
            for name in batch:
                del self._changed[name]
            if not self._changed:
                self._has_changes.clear()
            for pause in pauses_after(await self._read(batch), self._stats):
                await asyncio.sleep(pause)

    async def _patiently(self, query: Callable[..., _T], *arguments: object) -> _T:
        while True:
            try:
                result = await asyncio.to_thread(query, self._database, *arguments)
            except StoreError as error:
                self._health.report(self, str(error))
                await asyncio.sleep(_TICK_S)
            else:
                self._health.clear(self)
                return result

    async def _read(self, nodes: Sequence[str]) -> float:
        """Return the processor time that it took."""
        reading, seconds = await self._patiently(_timed_reading, nodes, self._streams)
        if len(reading.rows) < len(nodes):  # Only `forget` retires a site; an emptied store does not.
            await self._check_bookmark()
        started = time.thread_time()
        for name in nodes:
            self._take_pods(self._fleet.site(name), reading.pods.get(name, []), reading.forwarded.get(name))
            if name in reading.rows:
                self._streams[name] = reading.rows[name].stream
            else:
                self._streams.pop(name, None)
        self._take_rows(nodes, reading.rows)
        return seconds + time.thread_time() - started

    def _take_rows(self, nodes: Sequence[str], rows: dict[str, SiteRow]) -> None:
        now = time.time()
        for name in nodes:
            site, row = self._fleet.site(name), rows.get(name)
            if row and site.row and row.addresses != site.row.addresses:
                self._fleet.node_work.add((name, "Node"))
            with self._fleet.changing(site):
                site.forgotten = row is None and (site.forgotten or site.row is not None)
                site.row = row
                site.online = row is not None and is_reporting(row.present, row.overdue_at, now)

    def _mirror_address(self, key: PodKey) -> str:
        settings = self._fleet.settings
        namespace = dns_label(key.namespace) if settings.keep_namespaces else settings.mirror_namespace
        return sys.intern(f"{namespace}/{mirror_name(key.node, key.namespace, key.name)}")

    def _take_pods(self, site: Site, keys: list[PodKey], forwarded: dict[str, ForwardRow] | None) -> None:
        """`forwarded` is the site's forward rows, if they were read."""
        touched: dict[str, SitePod] = {}
        moved = False
        for key in keys:
            pod = site.pods.get(key.uid)
            if pod is not None and pod.digest == key.digest:
                continue
            address = self._mirror_address(key)
            moved = moved or pod is None or pod.mirror != address
            if pod is None:
                uid = sys.intern(key.uid)
                pod = site.pods[uid] = SitePod(uid, key.digest, address)
            pod.digest, pod.mirror, pod.delivered = key.digest, address, False
            touched[pod.uid] = pod
        if len(site.pods) > len(keys):
            moved = True
            for uid in site.pods.keys() - {key.uid for key in keys}:
                self._remove(site, uid)
        if moved or len(site.mirrored) < len(site.pods):
            touched |= self._assign_mirrors(site, keys)
        if forwarded is not None:
            self._recall(site, forwarded)
        self._fleet.review_pods(site, (touched if forwarded is None else site.pods).values())

    def _remove(self, site: Site, uid: str) -> None:
        del site.pods[uid]
        self._fleet.states.drop(site.name, uid)
        if uid in site.real:
            self._fleet.pod_work.add((site.name, site.real[uid]))

    def _assign_mirrors(self, site: Site, keys: list[PodKey]) -> dict[str, SitePod]:
        """Return the pods that won or lost one."""
        newest = (site.pods[key.uid] for key in newest_of_each_name(keys).values())
        before, site.mirrored = site.mirrored, {pod.mirror: pod for pod in newest}
        touched: dict[str, SitePod] = {}
        for address in before.keys() | site.mirrored.keys():
            loser, winner = before.get(address), site.mirrored.get(address)
            if loser is not winner:
                touched |= {pod.uid: pod for pod in (loser, winner) if pod and pod.uid in site.pods}
                if loser is not None:
                    self._fleet.pod_work.add((site.name, address))
        return touched

    def _recall(self, site: Site, forwarded: dict[str, ForwardRow]) -> None:
        for uid in forwarded.keys() - site.pods.keys():
            self._fleet.states.drop(site.name, uid)
        for uid, pod in site.pods.items():
            row = forwarded.get(uid)
            pod.recorded = None if row is None else hash(row)
            pod.delivered = row is not None and row.state == "done" and row.digest == pod.digest


def _timed_reading(
    database: Database, nodes: Sequence[str], streams: dict[str, str | None]
) -> tuple[queries.StoredSites, float]:
    started = time.thread_time()
    return queries.read_sites(database, nodes, streams), time.thread_time() - started
