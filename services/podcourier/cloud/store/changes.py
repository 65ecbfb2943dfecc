"""Tells the assessor, the feed and the forwarder which nodes have changed in the store, and in which parts."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

PodName = tuple[str, str, str]  # A UID, a namespace and a name.
_MOST_PARTS = 1000


class Parts(NamedTuple):
    """What was written or removed at a node, besides its own row. A renamed pod is here under both names."""

    pods: Collection[PodName] = ()
    workloads: Collection[tuple[str, str]] = ()  # By namespace and name.


Changed = Mapping[str, Parts | None]  # By node. With None, anything of the node may have changed.
Listener = Callable[[Changed], None]


class Commit(NamedTuple):
    """One transaction's change to a node, from the version `before` to the version `after`."""

    node: str
    before: int
    after: int
    parts: Parts | None = None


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
        """`listener` runs on the announcer's thread: it must only queue the change and return.

        With `lease` it also gets every node, with empty parts, when the cloud's listening lease has expired or is back.
        """
        with self._lock:
            self._listeners.append((listener, assessed, lease))
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove((listener, assessed, lease))

    def known(self, *, assessed: bool = False) -> dict[str, int]:
        with self._lock:
            return dict(self._versions[assessed])

    def announce_lease(self, lease: object) -> None:
        """`lease` is any value that changes when the lease expires, and when it is back."""
        with self._lock:
            has_changed, self._lease = self._lease not in (None, lease), lease
            for listener, _, wants_lease in self._listeners:
                if has_changed and wants_lease:
                    listener(dict.fromkeys(self._versions[False], Parts()))

    def announce(self, commits: Iterable[Commit], *, assessed: bool = False) -> None:
        """A commit that does not follow the last announced version is passed on as None: one was missed."""
        with self._lock:
            known, changed = self._versions[assessed], dict[str, Parts | None]()
            for node, before, after, parts in commits:
                if after > known.get(node, 0):  # A member of a group hears of its own commits twice.
                    changed[node] = parts if known.get(node) == before and node not in changed else None
                    known[node] = after
            self._tell(changed, assessed)

    def announce_versions(self, versions: Mapping[str, int | None], *, assessed: bool = False) -> None:
        """`versions` has each node's `version` as it was read, or None for a node that is gone."""
        with self._lock:
            known = self._versions[assessed]
            changed = [node for node, version in versions.items() if known.get(node) != version]
            for node in changed:
                if (version := versions[node]) is None:
                    del known[node]
                else:
                    known[node] = version
            self._tell(dict.fromkeys(changed), assessed)

    def _tell(self, changed: Changed, assessed: bool) -> None:
        for listener, wants_assessed, _ in self._listeners:
            if changed and (wants_assessed or not assessed):
                listener(changed)


def _merged(first: Parts | None, second: Parts | None) -> Parts | None:
    if first is None or second is None or sum(map(len, (*first, *second))) > _MOST_PARTS:
        return None
    return Parts({*first.pods, *second.pods}, {*first.workloads, *second.workloads})


class ChangedNodes:
    """A listener's queue, in order of arrival. A node that changes again keeps its place. It has no lock."""

    def __init__(self) -> None:
        self._parts: dict[str, Parts | None] = {}

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, changed: Changed) -> None:
        for node, parts in changed.items():
            self._parts[node] = _merged(self._parts[node], parts) if node in self._parts else parts

    def take(self, count: int) -> dict[str, Parts | None]:
        return {node: self._parts.pop(node) for node in list(islice(self._parts, count))}
