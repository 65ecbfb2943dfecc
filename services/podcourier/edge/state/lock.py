"""One agent for each state folder. The lock file also tells `status` how the link is."""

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
_NOTICE_BYTES = 4096
_LOCK_TRIES = 10


class Notice:
    """Written in place and at one size, so that it can still say that the disk is full."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._shown: Json | None = None

    def show(self, **facts: str | None) -> None:
        if facts != self._shown:
            self._shown = facts
            short = {name: text and text[:500] for name, text in facts.items()}
            text = json.dumps(short | {"since": time.time()}, ensure_ascii=False).encode(errors="replace")
            with suppress(OSError):
                os.pwrite(self._descriptor, text.ljust(_NOTICE_BYTES), 0)


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(state_dir: Path) -> Iterator[Notice]:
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
            if _take(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(0.05)  # `status` holds the lock for an instant.
        else:
            raise PodcourierError(
                f"Another agent already uses the state folder {state_dir}. Stop it, or give another --state-dir."
            )
        yield Notice(descriptor)
    finally:
        os.close(descriptor)


def read_notice(state_dir: Path) -> tuple[bool, Json]:
    """Whether an agent runs on this folder, and the last thing that one said."""
    try:
        with (state_dir / _LOCK_FILE).open("rb") as file:
            running = not _take(file.fileno(), fcntl.LOCK_SH)
            text = file.read(_NOTICE_BYTES)
    except OSError:
        return False, {}
    with suppress(ValueError):
        if isinstance(facts := json.loads(text), dict):
            return running, facts
    return running, {}
