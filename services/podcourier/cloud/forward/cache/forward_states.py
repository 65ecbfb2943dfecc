"""Buffers each pod's forward_state, and saves them to the store in batches."""

import asyncio
import secrets

from podcourier.cloud.forward.cache import queries
from podcourier.cloud.forward.cache.queries import Bookmark, ForwardRow
from podcourier.cloud.forward.plan.sites import ForwardState, PodId, Site, SitePod
from podcourier.cloud.forward.problems import Problems
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError

# Each commit blocks ingest on SQLite's single write lock, so commits are few and short.
_PAUSE_S = 0.25
_BATCH = 2000


class ForwardStates:
    def __init__(self, database: Database, problems: Problems, dry_run: bool) -> None:
        self._database, self._problems, self._dry_run = database, problems, dry_run
        self._unsaved: dict[PodId, ForwardRow | None] = {}
        self._has_rows = asyncio.Event()
        self.bookmark = Bookmark(secrets.token_hex(8))

    def record(
        self, site: Site, pod: SitePod, state: ForwardState, error: str | None, digest: int | None = None
    ) -> None:
        """Give the `digest` that was forwarded, if the pod may have changed since."""
        digest = pod.digest if digest is None else digest
        row = ForwardRow(site.name, pod.uid, digest, state, error, site.mirror_uid(pod))
        pod.is_forwarded = state == "done" and row.digest == pod.digest
        if pod.saved_row_hash != hash(row):
            pod.saved_row_hash = hash(row)
            self._put(site.name, pod.uid, row)

    def drop(self, node: str, uid: str) -> None:
        self._put(node, uid, None)

    def _put(self, node: str, uid: str, row: ForwardRow | None) -> None:
        if not self._dry_run:
            self._unsaved[node, uid] = row
            self._has_rows.set()

    async def run(self) -> None:
        while True:
            await self._has_rows.wait()
            self._has_rows.clear()
            while not await self.save():
                await asyncio.sleep(1)
            await asyncio.sleep(_PAUSE_S)

    async def save(self) -> bool:
        """Return whether every row was saved."""
        rows = list(self._unsaved.items())
        for start in range(0, len(rows), _BATCH):
            batch = dict(rows[start : start + _BATCH])
            try:
                await asyncio.to_thread(queries.save_states, self._database, batch, self.bookmark)
            except StoreError as error:
                self._problems.update(self, str(error))
                return False
            self.bookmark = self.bookmark.next()
            for key, row in batch.items():
                if self._unsaved[key] is row:  # Else it changed during the save.
                    del self._unsaved[key]
        self._problems.update(self, None)
        return True
