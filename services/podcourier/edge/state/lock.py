"""The lock file keeps a second agent out of a state folder. It also holds the agent's health, for `status`."""

import errno
import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from podcourier.edge.state.errors import DiskFault
from podcourier.errors import PodcourierError
from podcourier_schemas.kubernetes import Json

_LOCK_FILE = "agent.lock"
_FILE_BYTES = 4096
_LOCK_TRIES = 10


class LockFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._written: Json | None = None

    def write(self, content: Json) -> None:
        """Overwrite in place at a fixed size, which works on a full disk too. Skip unchanged content."""
        if content != self._written:
            self._written = content
            short = {key: each[:500] if isinstance(each, str) else each for key, each in content.items()}
            text = json.dumps(short, ensure_ascii=False).encode(errors="replace")
            with suppress(OSError):
                os.pwrite(self._descriptor, text.ljust(_FILE_BYTES), 0)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(state_dir: Path) -> Iterator[LockFile]:
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(state_dir / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o644)
    except OSError as error:
        kind = DiskFault if error.errno in (errno.ENOSPC, errno.EDQUOT) else PodcourierError
        raise kind(
            f"Cannot use the state folder {state_dir}: {error.strerror}. Give a --state-dir that you can write to."
        ) from error
    try:
        for _ in range(_LOCK_TRIES):
            if _try_lock(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(0.05)  # `status` holds the lock for an instant.
        else:
            raise PodcourierError(
                f"Another agent already uses the state folder {state_dir}. Stop it, or give another --state-dir."
            )
        yield LockFile(descriptor)
    finally:
        os.close(descriptor)


def read_lock_file(state_dir: Path) -> tuple[bool, Json]:
    """Whether an agent runs on this folder, and what an agent last wrote to the lock file."""
    running, content = False, None
    with suppress(OSError, ValueError), (state_dir / _LOCK_FILE).open("rb") as file:
        running = not _try_lock(file.fileno(), fcntl.LOCK_SH)
        content = json.loads(file.read(_FILE_BYTES))
    return running, content if isinstance(content, dict) else {}
