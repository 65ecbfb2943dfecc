"""The lock file keeps a second agent out of a state folder. It also holds the agent's health, for `status`.

An agent that cannot write the file locks the folder itself, which a read-only disk allows. That tells `status`
that the file's content is out of date.
"""

import errno
import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from podcourier.edge.state.errors import DiskFault, cannot_write
from podcourier.errors import PodcourierError
from podcourier_schemas.kubernetes import Json

_LOCK_FILE = "agent.lock"
_FILE_BYTES = 4096
_LOCK_TRIES = 10
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


class LockFile:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._file: int | None = None
        self._folder: int | None = None
        self._written: Json | None = None
        self.inherited = _read_content(state_dir)  # What the last agent left.

    def require_writable(self) -> None:
        """Take the lock, unless we have it. Raises DiskFault if the disk refuses."""
        if self._file is not None and os.fstat(self._file).st_nlink:
            return
        try:
            self._state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._state_dir / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o644)
        except OSError as error:
            if error.errno in _DISK_FAULTS:
                self._lock_folder()
                raise cannot_write(os.strerror(error.errno).lower()) from error
            raise PodcourierError(
                f"Cannot use the state folder {self._state_dir}: {error.strerror}. "
                "Give a --state-dir that you can write to."
            ) from error
        _close(self._file)
        self._file, self._written = None, None
        self._file = self._lock(descriptor)

    def write(self, content: Json) -> None:
        """Overwrite in place at a fixed size, which works on a full disk too. Skip unchanged content."""
        if content == self._written or self._file is None:
            return
        short = {key: each[:500] if isinstance(each, str) else each for key, each in content.items()}
        text = json.dumps(short, ensure_ascii=False).encode(errors="replace")
        try:
            os.pwrite(self._file, text.ljust(_FILE_BYTES), 0)
            if content.get("unsaved"):
                os.fsync(self._file)  # The count of a loss must survive a power cut.
        except OSError:
            self._lock_folder()
        else:
            _close(self._folder)
            self._folder, self._written = None, content

    def close(self) -> None:
        _close(self._file)
        _close(self._folder)

    def _lock_folder(self) -> None:
        if self._folder is None:
            with suppress(OSError):  # It may not exist yet.
                self._folder = self._lock(os.open(self._state_dir, os.O_RDONLY))

    def _lock(self, descriptor: int) -> int:
        for _ in range(_LOCK_TRIES):
            if _try_lock(descriptor, fcntl.LOCK_EX):
                return descriptor
            time.sleep(0.05)  # `status` holds the lock for an instant.
        os.close(descriptor)
        raise PodcourierError(
            f"Another agent already uses the state folder {self._state_dir}. Stop it, or give another --state-dir."
        )


def _close(descriptor: int | None) -> None:
    if descriptor is not None:
        os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_locked(path: Path) -> bool:
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return not _try_lock(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(descriptor)
    return False


def _read_content(state_dir: Path) -> Json:
    content = None
    with suppress(OSError, ValueError), (state_dir / _LOCK_FILE).open("rb") as file:
        content = json.loads(file.read(_FILE_BYTES))
    return content if isinstance(content, dict) else {}


@contextmanager
def locked(state_dir: Path) -> Iterator[LockFile]:
    with closing(LockFile(state_dir)) as lock_file:
        with suppress(DiskFault):
            lock_file.require_writable()
        yield lock_file


def read_lock_file(state_dir: Path) -> tuple[bool, Json]:
    """Whether an agent runs on this folder, and what an agent last wrote to the lock file."""
    content = _read_content(state_dir)
    if _is_locked(state_dir):
        error = str(cannot_write("the disk is full or read-only"))
        return True, {"node": content.get("node"), "link": "unknown", "disk_error": error}
    return _is_locked(state_dir / _LOCK_FILE), content
