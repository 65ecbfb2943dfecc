"""Lists and then watches one kind of object, and passes each change to callbacks."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from podcourier.backoff import backoff
from podcourier.cloud.forward.kube.client import Api
from podcourier.cloud.forward.plan.failures import ApiError
from podcourier_schemas.kubernetes import Json

_EXPIRED = 410
_SHORTEST_WATCH_S = 1.0


@dataclass
class Reflector:
    path: str
    query: Mapping[str, str]
    on_update: Callable[[Json, bool], None]  # The flag is true for an item of a list, false for an event.
    on_delete: Callable[[Json], None]
    prune: Callable[[set[str]], None]  # Gets the UIDs of a complete list, to drop all other objects.
    is_synced: bool = field(default=False, init=False)
    problem: str | None = field(default=None, init=False)

    async def run(self, api: Api, changed: Callable[[], None]) -> None:
        """Calls `changed` whenever `is_synced` or `problem` may have changed."""
        failures = 0
        while True:
            try:
                version = await self._list(api)
                self.is_synced, self.problem = True, None
                changed()
                while True:
                    version = await self._watch(api, version)
                    failures = 0
            except ApiError as error:
                # Always list again: a server restored from a backup has lower versions than the cache.
                self.is_synced = False
                self.problem = None if error.code == _EXPIRED else str(error)
                changed()
                failures += 1
                await asyncio.sleep(max(error.retry_after, backoff(failures, 0.2, 5)))

    async def _list(self, api: Api) -> str:
        uids = set()
        async for page in api.pages(self.path, self.query):
            for item in page["items"] or ():
                uids.add(item["metadata"]["uid"])
                self.on_update(item, True)
        self.prune(uids)
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, api: Api, version: str) -> str:
        started = time.monotonic()
        async for kind, item in api.watch(self.path, self.query, version):
            version = item["metadata"]["resourceVersion"]
            if kind == "DELETED":
                self.on_delete(item)
            elif kind != "BOOKMARK":
                self.on_update(item, False)
        await asyncio.sleep(started + _SHORTEST_WATCH_S - time.monotonic())
        return version
