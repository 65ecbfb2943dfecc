"""Keeps the outbox writable: on the disk, or in a copy in memory while the disk refuses writes.

| the outbox is | event                                       | then it is                                      |
|---------------|---------------------------------------------|-------------------------------------------------|
| on the disk   | a write fails, or the file cannot be opened | in memory, unless it is unreadable or too large |
| in memory     | the disk has room, and takes the difference | on the disk                                     |

Recording and delivery go on in the copy, so nothing is lost unless the agent stops with changes undelivered.
For that case `unsaved` says how the copy differs from the file. The agent keeps it in the lock file, which can
be overwritten on a full disk, and the next start counts the loss and skips what the copy had sent.
"""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from podcourier.edge.state.database import (
    STATE_FILE,
    copy_rows,
    delete_file,
    file_bytes,
    in_memory,
    open_state,
    read_state,
    require_state,
    used_bytes,
)
from podcourier.edge.state.errors import DiskFault, StateDamaged, translate_errors
from podcourier.edge.state.lock import LockFile
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recovery import set_aside
from podcourier.edge.state.unsaved import FileState, Unsaved
from podcourier_schemas.limits import MIB

log = logging.getLogger(__name__)

_LARGEST_BACKLOG_TO_COPY = 64 * MIB
_GROWTH_IN_MEMORY = 8 * MIB  # By how much the backlog may grow beyond what the file holds.
_RETRY_S = 1.0  # And as long again for each MiB of backlog, since an attempt reads all of both copies.


class Storage:
    def __init__(self, state_dir: Path, limit: int, lock_file: LockFile, files: ExitStack) -> None:
        self._state_dir, self._limit, self._lock_file, self._files = state_dir, limit, lock_file, files
        self._copy: sqlite3.Connection | None = None
        self._fault: str | None = None
        self._retry_at = 0.0
        try:
            self._open_file()
            self._file = FileState.read(self._disk)
            self.outbox = Outbox(self._disk, limit)
            self._count_earlier_loss()
        except DiskFault as fault:
            self._start_in_memory(fault)

    @property
    def is_in_memory(self) -> bool:
        return self._copy is not None

    @property
    def error(self) -> str | None:
        return self._fault or self.outbox.disk_error

    def check_file_exists(self) -> None:
        if not self.is_in_memory:
            require_state(self._state_dir)

    def keep_writable(self, now: float) -> None:
        """Call this after a write has failed, and every second while `error` is set."""
        if self._copy is None and self.outbox.disk_error:
            with suppress(DiskFault):
                self._file = FileState.read(self._disk)
                self._move_to_memory(self._disk, self.outbox.disk_error)
        elif self._copy and now >= self._retry_at:
            self.write_back()
        else:
            return
        backlog_bytes = max(self.outbox.counters.backlog_bytes, self._file.backlog_bytes)
        self._retry_at = now + _RETRY_S * (1 + backlog_bytes / MIB)

    def write_back(self) -> None:
        if self._copy is None:
            return
        try:
            if not self._make_room(self._copy):
                return
            self.outbox.save()
            self._open_file()
            with translate_errors():
                copy_rows(self._copy, self._disk)
        except (DiskFault, OSError):
            self._close_file()
            return
        except StateDamaged as damage:
            log.warning("The state's file is damaged (%s). It is replaced by the copy in memory.", damage)
            self._close_file()
            set_aside(self._state_dir)
            self._file = FileState()
            return
        self.outbox.move_to(self._disk, self._limit)
        self._copy.close()
        self._copy = self._fault = None

    def unsaved(self, buffered: int) -> Unsaved | None:
        """`buffered` counts the changes that are not even in the outbox."""
        if not self.error:
            return None
        counters = self.outbox.counters
        unsaved = Unsaved(self._file.version, counters.held, counters.dropped, at_risk=0)
        if self._copy:
            unsaved = Unsaved.in_copy(self._copy, counters, self._file)
        return unsaved._replace(backlog=unsaved.backlog + buffered, at_risk=unsaved.at_risk + buffered)

    def close_copy(self) -> None:
        if self._copy:
            self._copy.close()

    def _close_file(self) -> None:
        """SQLite then deletes its WAL if it can. A failed write may have filled the disk with that."""
        self._files.close()

    def _open_file(self) -> None:
        self._lock_file.require_writable()
        self._disk = self._files.enter_context(open_state(self._state_dir))

    def _count_earlier_loss(self) -> None:
        if left := Unsaved.of(self._lock_file.inherited, self._file):
            self.outbox.note_lost_copy(left.dropped + left.at_risk, left.sent_id)

    def _start_in_memory(self, fault: DiskFault) -> None:
        self._close_file()
        exists = os.path.exists(self._state_dir / STATE_FILE)
        with read_state(self._state_dir, without_locks=True) if exists else closing(in_memory()) as saved:
            self._file = FileState.read(saved)
            self._copy, self._fault = self._copy_of(saved, str(fault)), str(fault)
        self.outbox = Outbox(self._copy, self._limit_in_memory())
        self._count_earlier_loss()

    def _move_to_memory(self, saved: sqlite3.Connection, fault: str) -> None:
        self._copy, self._fault = self._copy_of(saved, fault), fault
        self.outbox.move_to(self._copy, self._limit_in_memory())
        self._close_file()

    def _copy_of(self, saved: sqlite3.Connection, fault: str) -> sqlite3.Connection:
        if self._file.backlog_bytes > _LARGEST_BACKLOG_TO_COPY:
            raise DiskFault(fault)
        copy = in_memory()
        with translate_errors():
            copy_rows(saved, copy)
        return copy

    def _limit_in_memory(self) -> int:
        return min(self._limit, self._file.backlog_bytes + _GROWTH_IN_MEMORY)

    def _make_room(self, copy: sqlite3.Connection) -> bool:
        """Whether the copy fits with room to spare. With less, the outbox would move back at the next change."""
        disk, path = disk_stats(self._state_dir), self._state_dir / STATE_FILE
        free = disk.f_frsize * (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail)
        spare = min(MIB, disk.f_blocks * disk.f_frsize // 10)
        if free >= spare + max(self.outbox.counters.backlog_bytes - self._file.backlog_bytes, 0):
            return True
        # A new file is written twice: to its WAL, and then to itself.
        if self.outbox.counters.held or file_bytes(path) < 2 * (spare + used_bytes(copy)):
            return False
        # Our own file fills the disk, and all is delivered. SQLite would need more room to shrink it.
        delete_file(path)
        self._file = FileState()
        return True


def disk_stats(folder: Path) -> os.statvfs_result:
    """Of the file system that holds the folder, or that would."""
    return os.statvfs(next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path)))


@contextmanager
def open_storage(state_dir: Path, limit: int, lock_file: LockFile) -> Iterator[Storage]:
    with ExitStack() as files:
        storage = Storage(state_dir, limit, lock_file, files)
        try:
            yield storage
        finally:
            storage.close_copy()
