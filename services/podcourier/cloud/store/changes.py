"""Tells the feed and the forwarder which nodes have changed in the store."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Listener = Callable[[set[str]], None]


class Changes:
    """Ingest announces its commits here, and `watch.py` those of other processes.

    A node is announced when its pods, state, addresses or source error change, and when it appears or
    is forgotten. A heartbeat alone is no change.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._versions: dict[str, int] = {}
        self._listeners: list[Listener] = []

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """`listener` runs on the announcer's thread: it must only queue the names and return."""
        with self._lock:
            self._listeners.append(listener)
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(listener)

    def known(self) -> dict[str, int]:
        with self._lock:
            return dict(self._versions)

    def announce(self, versions: Mapping[str, int | None]) -> None:
        """`versions` has each node's `version`, or None for a node that is gone."""
        with self._lock:
            changed = {node for node, version in versions.items() if self._versions.get(node) != version}
            for node in changed:
                if (version := versions[node]) is None:
                    del self._versions[node]
                else:
                    self._versions[node] = version
            if changed:
                for listener in self._listeners:
                    listener(changed)
