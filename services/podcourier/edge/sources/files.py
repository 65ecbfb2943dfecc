"""The `file:` source: one file, or the files of a folder."""

import hashlib
import os
import re
import stat
import time
from dataclasses import dataclass
from pathlib import Path

from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.formats.documents import OnlyOtherKinds, read_pods, repeat_warning
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import (
    SOURCE_BYTES,
    TOO_LARGE,
    TOO_MANY_PODS,
    Reading,
    Source,
    SourceError,
)
from podcourier_schemas.limits import PODS_PER_NODE

_DATA_SUFFIXES = ("", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".manifest", ".txt")
_NOTES = re.compile(
    r"(read.?me|licen[cs]e|copying|notes?|notice|todo|change(log|s)|owners|makefile)(\.txt)?", re.IGNORECASE
)
_HIDDEN_OR_BACKUP = re.compile(r"[.#~].*|.*~|4913")  # Vim creates a test file named 4913 before it saves.
_QUIET_S = 0.05
_MTIME_RESOLUTION_S = 2.0  # FAT, which SD cards use, keeps times in steps of two seconds.
_EMPTY = Reading({})
_ALL_SKIPPED = Reading(
    {}, warnings=("it shows no pods, as its files are skipped for their extension. Name them .json or .yaml",)
)


def _file_error(error: OSError) -> SourceError:
    if isinstance(error, FileNotFoundError):
        return SourceError("there is no such file or folder. Check the path")
    if isinstance(error, PermissionError):
        return SourceError("permission denied. Let the agent's user read it")
    return SourceError(f"it cannot be read: {error.strerror}")


def _read_when_quiet(path: str) -> bytes:
    """YAML and JSON Lines can be cut short and still parse, so wait until the writer has paused."""
    for _ in range(10):
        with open(path, "rb") as file:
            before = os.fstat(file.fileno())
            if before.st_size > SOURCE_BYTES:
                raise SourceError(TOO_LARGE)
            data = file.read(before.st_size + 1)
            if 0 <= (age := time.time() - before.st_mtime) < _QUIET_S:
                time.sleep(_QUIET_S - age)
            after = os.fstat(file.fileno())
        if before.st_size == after.st_size == len(data) and before.st_mtime_ns == after.st_mtime_ns:
            return data
    raise SourceError("it is written to without a pause. Write to another name and rename it")


@dataclass
class _PodFile:
    """Caches the result of reading one file, and parses it again only when its bytes change."""

    path: str
    in_folder: bool
    _signature: tuple[int, ...] = ()
    _digest: bytes = b""
    _outcome: Reading | str = _EMPTY

    def read(self, keep_labels: tuple[str, ...]) -> Reading:
        try:
            info = os.stat(self.path)
            if stat.S_ISSOCK(info.st_mode):
                raise SourceError("it is a socket. Name its runtime: docker:PATH, podman:PATH or cri:PATH")
            if not stat.S_ISREG(info.st_mode):
                raise SourceError("it is not a plain file or a folder. Save the pods to a file")
            signature = info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
            if signature != self._signature:
                is_too_new_to_cache = abs(time.time() - info.st_mtime) < _MTIME_RESOLUTION_S
                self._parse(_read_when_quiet(self.path), keep_labels)
                self._signature = () if is_too_new_to_cache else signature
        except OSError as error:
            raise _file_error(error) from None
        if isinstance(self._outcome, str):
            raise SourceError(self._outcome)
        return self._outcome

    def _parse(self, data: bytes, keep_labels: tuple[str, ...]) -> None:
        digest = hashlib.sha256(data).digest()
        if digest == self._digest:
            return
        self._digest = digest
        try:
            self._outcome = read_pods(data, keep_labels)
        except SourceError as error:
            # Skip a Service or a README in a folder, but never a file that has held pods.
            is_unrelated = isinstance(error, OnlyOtherKinds) or _NOTES.fullmatch(os.path.basename(self.path))
            is_skipped = self.in_folder and self._outcome is _EMPTY and is_unrelated
            self._outcome = _EMPTY if is_skipped else str(error)


def _may_hold_pods(entry: os.DirEntry[str]) -> bool:
    if _HIDDEN_OR_BACKUP.fullmatch(entry.name):
        return False
    return entry.is_file() or (entry.is_symlink() and not entry.is_dir())


class FileSource(Source):
    def __init__(self, path: Path, settings: SourceSettings) -> None:
        super().__init__(f"file:{path}", settings)
        self._as_file = _PodFile(str(path), in_folder=False)
        self._files: dict[str, _PodFile] = {}
        self._file_readings: dict[str, Reading] = {}
        self._joined = _EMPTY

    def read(self) -> Reading:
        if not os.path.isdir(self._as_file.path):
            return self._as_file.read(self.settings.keep_labels)
        try:
            with os.scandir(self._as_file.path) as entries:
                found = sorted((entry.name, entry.path) for entry in entries if _may_hold_pods(entry))
        except OSError as error:
            raise _file_error(error) from None
        paths = [(name, path) for name, path in found if os.path.splitext(name)[1].lower() in _DATA_SUFFIXES]
        self._files = {name: self._files.get(name) or _PodFile(path, in_folder=True) for name, path in paths}
        parts: dict[str, Reading] = {}
        uids: set[str] = set()
        for name, file in self._files.items():
            try:
                parts[name] = file.read(self.settings.keep_labels)
            except SourceError as error:
                parts[name] = Reading({}, (str(error),))
            uids.update(parts[name].pods)
            if len(uids) > PODS_PER_NODE:
                raise SourceError(TOO_MANY_PODS)
        if len(paths) < len(found) and all(part is _EMPTY for part in parts.values()):
            parts[""] = _ALL_SKIPPED
        if parts != self._file_readings:
            self._file_readings, self._joined = parts, _joined(parts)
        return self._joined


def _joined(parts: dict[str, Reading]) -> Reading:
    pods: dict[str, SeenPod] = {}
    problems: list[str] = []
    warnings: list[str] = []
    for name, part in parts.items():
        problems += (f"{name}: {problem}" for problem in part.problems)
        warnings += (*part.warnings, *(repeat_warning(pod) for uid, pod in part.pods.items() if uid in pods))
        pods |= part.pods
    return Reading(pods, tuple(problems), tuple(warnings))


class PipeSource(Source):
    """Standard input or a shell's <(…), which can be read only once."""

    def __init__(self, path: Path, settings: SourceSettings) -> None:
        super().__init__(f"file:{path}", settings)
        self._path = path
        self._reading: Reading | None = None

    def read(self) -> Reading:
        if self._reading is None:
            try:
                with self._path.open("rb") as pipe:
                    data = pipe.read(SOURCE_BYTES + 1)
            except OSError as error:
                raise _file_error(error) from None
            if len(data) > SOURCE_BYTES:
                raise SourceError(TOO_LARGE)
            self._reading = read_pods(data, self.settings.keep_labels)
        return self._reading
