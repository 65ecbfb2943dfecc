"""A real edge's source: a file of pods that the benchmark changes."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

import orjson

from benchmarks.support import pods

MAX_PODS = 110  # A kubelet's default limit of pods.


class PodFile:
    def __init__(self, path: Path, node: str, count: int) -> None:
        self._path, self._node = path, node
        self._versions = [0] * count
        self._pods = [pods.manifest(node, index) for index in range(count)]
        self.source = f"file:{path}"
        self.recorded = count  # How many records an edge should have made from this file so far.
        self._save()

    def change(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            self._versions[index] += 1
            self._pods[index] = pods.manifest(self._node, index, self._versions[index])
            self.recorded += 1
        self._save()

    def change_all(self) -> None:
        self.change(range(len(self._pods)))

    def _save(self) -> None:
        draft = self._path.with_suffix(".draft")
        draft.write_bytes(orjson.dumps({"kind": "PodList", "apiVersion": "v1", "items": self._pods}))
        # Backdate the file: an edge delays and rereads one under 2 s old, in case it is still being written.
        os.utime(draft, (time.time() - 60,) * 2)
        draft.rename(self._path)
