"""Sends the reconcilers' writes: applies the rate limit, and pauses while the server is overloaded.

A Retry-After always delays the object that got it: see `WorkQueue.retry`. A server that refuses a few writes
still takes the rest, so all writes pause only when it refuses most of them.
"""

import asyncio
import logging
import math
import time
from collections import deque

from podcourier.cloud.forward.kube.client import Api
from podcourier.cloud.forward.plan.failures import ApiError
from podcourier.cloud.forward.plan.steps import Write
from podcourier.cloud.process.stats import Stats
from podcourier_schemas.kubernetes import Json

log = logging.getLogger(__name__)
_BURST_S = 0.1
_ANSWERS_WEIGHED = 20


class ApiWriter:
    def __init__(self, api: Api, stats: Stats, rate: float = math.inf) -> None:
        self._api, self._stats = api, stats
        self._spacing = 1 / rate
        self._next_at = self._paused_until = -math.inf
        self._refusals: deque[bool] = deque(maxlen=_ANSWERS_WEIGHED)

    async def send(self, write: Write) -> Json:
        await self._wait_for_rate_limit()
        log.debug("forwarder: %s", write.description)
        try:
            answer = await self._api.write(write)
        except ApiError as error:
            self._refusals.append(error.retry_after > 0)
            if sum(self._refusals) > _ANSWERS_WEIGHED / 2:
                self._paused_until = max(self._paused_until, time.monotonic() + error.retry_after)
            raise
        self._refusals.append(False)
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
