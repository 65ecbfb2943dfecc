"""Lists and then watches one kind of object, and passes each change to callbacks.

A list of a large cluster takes long, and writes wait for it. So a page that fails is asked for again, and a
watch that breaks is resumed. It lists again only when the server says that it must, or has been away: a server
that was restored from a backup has lower versions than the cache, and a watch would show nothing of that.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from podcourier.backoff import backoff
from podcourier.cloud.forward.kube.client import Api, is_last
from podcourier.cloud.forward.plan.failures import ApiError, WatchCut
from podcourier_schemas.kubernetes import Json

_EXPIRED, _BUSY = 410, 429
_SHORTEST_WATCH_S = 1.0
_PAGE_TRIES = 8
_WATCH_TRIES = 5
_LONGEST_GAP_S = 3.0  # No server is restored in the time that a watch may take to resume.
_FIRST_RETRY_S = 0.05


@dataclass
class Reflector:
    path: str
    query: Mapping[str, str]
    on_update: Callable[[Json, bool], None]  # The flag is true for an item of a list, false for an event.
    on_delete: Callable[[Json], None]
    prune: Callable[[set[str]], None]  # Gets the UIDs of a complete list, to drop all other objects.
    on_error: Callable[[str, str, ApiError], None]  # Gets the action that failed, and the path.
    is_synced: bool = field(default=False, init=False)
    problem: str | None = field(default=None, init=False)
    _version: str = field(default="", init=False)
    _failures: int = field(default=0, init=False)  # Since the last watch that worked.

    async def run(self, api: Api, changed: Callable[[], None]) -> None:
        """Calls `changed` whenever `is_synced` or `problem` may have changed."""
        while True:
            try:
                await self._list(api)
                self.is_synced, self.problem = True, None
                changed()
                await self._keep_watching(api)
            except ApiError as error:
                self.is_synced = False
                self.problem = None if error.code == _EXPIRED else str(error)
                changed()
                self._failures += 1
                await asyncio.sleep(max(error.retry_after, backoff(self._failures, 0.2, 5)))

    async def _list(self, api: Api) -> None:
        uids, page = set(), None
        while not is_last(page):
            # Nothing is lost with a first page, and its failure shows an outage at once.
            page = await (self._next_page(api, page) if page else api.page(self.path, self.query, None))
            self._version = str(page["metadata"]["resourceVersion"])
            for item in page["items"] or ():
                uids.add(item["metadata"]["uid"])
                self.on_update(item, True)
        self.prune(uids)

    async def _next_page(self, api: Api, after: Json) -> Json:
        for failures in range(1, _PAGE_TRIES):
            try:
                return await api.page(self.path, self.query, after)
            except ApiError as error:
                if not error.is_transient:
                    raise
                await self._before_retry("list", error, failures)
        return await api.page(self.path, self.query, after)

    async def _keep_watching(self, api: Api) -> None:
        failures, heard_at = 0, time.monotonic()
        while True:
            started = time.monotonic()
            try:
                await self._watch(api)
            except ApiError as error:
                now = time.monotonic()
                # A watch that is cut after a while has worked: that is a load balancer's idle time-out.
                if not isinstance(error, WatchCut) or now - started < _SHORTEST_WATCH_S:
                    failures += 1
                    was_away = error.code != _BUSY and now - heard_at > _LONGEST_GAP_S
                    if was_away or failures == _WATCH_TRIES or not error.is_transient:
                        raise
                    await self._before_retry("watch", error, failures)
                    heard_at = time.monotonic() if error.code == _BUSY else heard_at
                    continue
            await asyncio.sleep(started + _SHORTEST_WATCH_S - time.monotonic())
            failures, self._failures, heard_at = 0, 0, time.monotonic()

    async def _watch(self, api: Api) -> None:
        async for kind, item in api.watch(self.path, self.query, self._version):
            self._version = item["metadata"]["resourceVersion"]
            if kind == "DELETED":
                self.on_delete(item)
            elif kind != "BOOKMARK":
                self.on_update(item, False)

    async def _before_retry(self, action: str, error: ApiError, failures: int) -> None:
        self.on_error(action, self.path, error)
        await asyncio.sleep(max(error.retry_after, backoff(failures, _FIRST_RETRY_S, 2)))
