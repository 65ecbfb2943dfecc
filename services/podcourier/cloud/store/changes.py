"""Tells the assessor, the feed and the forwarder which nodes have changed in the store."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Listener = Callable[[set[str]], None]


class Changes:
    """Ingest and the assessor announce their commits here, and `watch.py` those of other processes.

    A node is announced when its pods, state, labels, addresses or source error change, and when it appears or
    is forgotten. A heartbeat alone is no change. It is announced as `assessed` when its workloads or done pods
    change, and when its rows turn stale or current.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._versions: dict[bool, dict[str, int]] = {False: {}, True: {}}  # By `assessed`.
        self._lease: object = None
        self._listeners: list[tuple[Listener, bool, bool]] = []

    @contextmanager
    def listening(self, listener: Listener, *, assessed: bool = True, lease: bool = False) -> Iterator[None]:
        """`listener` runs on the announcer's thread: it must only queue the names and return.

        With `lease` it also gets every node when the cloud's listening lease has expired or is back.
        """
        with self._lock:
            self._listeners.append((listener, assessed, lease))
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove((listener, assessed, lease))

    def known(self) -> dict[str, int]:
        with self._lock:
            return dict(self._versions[False])

    def announce_lease(self, lease: object) -> None:
        """`lease` is any value that changes when the lease expires, and when it is back."""
        with self._lock:
            has_changed, self._lease = self._lease not in (None, lease), lease
            for listener, _, wants_lease in self._listeners:
                if has_changed and wants_lease:
                    listener(set(self._versions[False]))

    def announce(self, versions: Mapping[str, int | None], *, assessed: bool = False) -> None:
        """`versions` has each node's `version`, or None for a node that is gone."""
        with self._lock:
            known = self._versions[assessed]
            changed = {node for node, version in versions.items() if known.get(node) != version}
            for node in changed:
                if (version := versions[node]) is None:
                    del known[node]
                else:
                    known[node] = version
            for listener, wants_assessed, _ in self._listeners:
                if changed and (wants_assessed or not assessed):
                    listener(changed)
