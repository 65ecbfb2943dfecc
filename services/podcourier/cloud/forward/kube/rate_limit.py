"""Sends the reconcilers' writes: applies the rate limit, obeys Retry-After, and counts them."""

import asyncio
import logging
import math
import time

from podcourier.cloud.forward.kube.client import Api
from podcourier.cloud.forward.plan.failures import ApiError
from podcourier.cloud.forward.plan.steps import Write
from podcourier.cloud.process.stats import Stats
from podcourier_schemas.kubernetes import Json

log = logging.getLogger(__name__)
_BURST_S = 0.1


class ApiWriter:
    def __init__(self, api: Api, stats: Stats, rate: float = math.inf) -> None:
        self._api, self._stats = api, stats
        self._spacing = 1 / rate
        self._next_at = self._paused_until = -math.inf

    async def send(self, write: Write) -> Json:
        await self._wait_for_rate_limit()
        log.debug("forwarder: %s", write.description)
        try:
            answer = await self._api.write(write)
        except ApiError as error:
            self._stats.forward_errors += 1
            if error.retry_after:  # The server is overloaded, so pause the writes of every object.
                self._paused_until = max(self._paused_until, time.monotonic() + error.retry_after)
            raise
        self._stats.forward_writes += 1
        return answer

    async def _wait_for_rate_limit(self) -> None:
        while True:
            now = time.monotonic()
            turn = max(self._next_at, self._paused_until, now - _BURST_S)
            self._next_at = turn + self._spacing
            if turn > now:
                await asyncio.sleep(turn - now)
            if self._paused_until <= turn:  # Else a Retry-After arrived during the sleep.
                return
