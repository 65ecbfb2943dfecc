"""A queue of keys, not events. Duplicates merge, and only one worker has a key at a time."""

import asyncio
from collections import OrderedDict, deque

from podcourier.backoff import backoff

Key = tuple[str, str]  # A node's name, and a pod's full name or "Node" or "Lease".


class WorkQueue:
    """Serves the nodes round robin, so one site's backlog does not delay the others."""

    def __init__(self) -> None:
        self._by_node: OrderedDict[str, deque[str]] = OrderedDict()
        self._waiting: set[Key] = set()
        self._taken: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        self._held_until: dict[Key, float] = {}
        self._has_work = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._taken)

    def add(self, key: Key) -> None:
        held_s = self._held_until[key] - asyncio.get_running_loop().time() if key in self._held_until else 0
        if held_s > 0:
            self.add_after(key, held_s)
        elif key not in self._waiting:
            self._held_until.pop(key, None)
            self._waiting.add(key)
            if key not in self._taken:
                self._enqueue(key)

    def add_after(self, key: Key, delay: float) -> None:
        """Only a key's earliest timer is kept. If a later pass is still needed, that pass asks for it again."""
        loop = asyncio.get_running_loop()
        when = loop.time() + delay
        if timer := self._timers.get(key):
            if timer.when() <= when:
                return
            timer.cancel()
        self._timers[key] = loop.call_at(when, self._wake, key)

    def retry(self, key: Key, first: float, cap: float, retry_after: float = 0) -> int:
        """Requeue a taken key with backoff, and return how many times in a row it has failed.

        A change may cut the backoff short, but not the server's `retry_after`.
        """
        if retry_after:
            self._held_until[key] = asyncio.get_running_loop().time() + retry_after
            self._waiting.discard(key)
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self.add_after(key, backoff(failures, first, cap))
        return failures

    def succeeded(self, key: Key) -> None:
        self._failures.pop(key, None)

    async def take(self, most: int = 1) -> list[Key]:
        """Wait for at least one key. The caller must call `done` for each."""
        await asyncio.sleep(0)  # A long run of keys that need no request must not starve other tasks.
        while not self._by_node:
            self._has_work.clear()
            await self._has_work.wait()
        keys: list[Key] = []
        while self._by_node and len(keys) < most:
            node, names = self._by_node.popitem(last=False)
            keys.append((node, names.popleft()))
            if names:
                self._by_node[node] = names
        self._waiting.difference_update(keys)
        self._taken.update(keys)
        return keys

    def done(self, key: Key) -> None:
        self._taken.remove(key)
        if key in self._waiting:
            self._enqueue(key)

    def _wake(self, key: Key) -> None:
        del self._timers[key]
        self.add(key)

    def _enqueue(self, key: Key) -> None:
        self._by_node.setdefault(key[0], deque()).append(key[1])
        self._has_work.set()
