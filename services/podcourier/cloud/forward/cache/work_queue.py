"""A queue of keys, not events: repeats merge, and a key is with one worker at a time."""

import asyncio
from collections import OrderedDict, deque

from podcourier.backoff import backoff

Key = tuple[str, str]  # A node, and one thing of that node's.


class WorkQueue:
    """Nodes take turns, so one site's backlog does not delay the others."""

    def __init__(self) -> None:
        self._by_node: OrderedDict[str, deque[str]] = OrderedDict()
        self._waiting: set[Key] = set()
        self._taken: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        self._has_work = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._taken)

    def add(self, key: Key) -> None:
        if key not in self._waiting:
            self._waiting.add(key)
            if key not in self._taken:
                self._enqueue(key)

    def add_after(self, key: Key, delay: float) -> None:
        """Of two times for one key the earlier holds; its worker asks again for the later."""
        loop = asyncio.get_running_loop()
        when = loop.time() + delay
        if timer := self._timers.get(key):
            if timer.when() <= when:
                return
            timer.cancel()
        self._timers[key] = loop.call_at(when, self._wake, key)

    def retry(self, key: Key, first: float, cap: float) -> int:
        """Return how many times in a row the key has failed."""
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self.add_after(key, backoff(failures, first, cap))
        return failures

    def succeeded(self, key: Key) -> None:
        self._failures.pop(key, None)

    async def take(self, most: int = 1) -> list[Key]:
        """Each key must be handed back with `done`."""
        await asyncio.sleep(0)  # A long run of keys that need no request must not starve the loop.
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
