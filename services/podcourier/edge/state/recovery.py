"""Sets a damaged state file aside, so that a person can still recover its undelivered records.

Three copies are kept, and `damaged-1` is the newest. When a fourth comes, the one with the fewest undelivered
records is deleted. SQLite may be unable to open a copy, so its records are counted from its raw bytes.
"""

import logging
import math
from contextlib import suppress
from pathlib import Path

import msgpack

from podcourier.backoff import backoff
from podcourier.edge.state.checksums import CHECKSUM_BYTES, decode_value
from podcourier.edge.state.database import SQLITE_SUFFIXES, STATE_FILE, delete_file
from podcourier.edge.state.errors import StateDamaged, StateGone
from podcourier.errors import PodcourierError
from podcourier_schemas.limits import KIB, MIB

log = logging.getLogger(__name__)

_COPIES = 3
_LONGEST_DELAY_S = 60
_BACKOFF_RESET_S = 600
_KEY_IN_EACH_RECORD = msgpack.packb("UID")
_FIRST_KEY_OF_COUNTERS = msgpack.packb("stream")


def _current_frames(wal: bytes) -> bytes:
    """SQLite reuses a WAL from its start. Only the frames that repeat the salt in its header are current."""
    page_size, salt = int.from_bytes(wal[8:12]), wal[16:24]
    return wal[: wal.rfind(salt) + 16 + page_size]  # A page follows its frame's salt and checksum.


def _last_held_count(content: bytes) -> int | None:
    """`Counters.held`, from the last counters in `content` that pass their checksum."""
    key_at = len(content)
    while (key_at := content.rfind(_FIRST_KEY_OF_COUNTERS, 0, key_at)) > CHECKSUM_BYTES:
        start = key_at - 1  # The map's type byte.
        unpacker = msgpack.Unpacker()
        unpacker.feed(content[start : start + 4 * KIB])
        with suppress(StateDamaged, KeyError, ValueError, msgpack.UnpackException):
            unpacker.skip()
            return int(decode_value(content[start - CHECKSUM_BYTES : start + unpacker.tell()])["held"])
    return None


def _undelivered_records(path: Path) -> int | None:
    """None if that is unknown: the file is unreadable, or has records and no counters."""
    wal = Path(f"{path}-wal")
    try:
        frames = _current_frames(wal.read_bytes()) if wal.exists() else b""
        held, records = _last_held_count(frames), frames.count(_KEY_IN_EACH_RECORD)
        with path.open("rb") as file:
            while pages := file.read(MIB):
                held = _last_held_count(pages) if held is None else held
                records += pages.count(_KEY_IN_EACH_RECORD)
    except OSError:  # A bad sector in one copy must not keep the agent from starting.
        return None
    if held is None:
        return None if records else 0
    return min(held, records)


def _index_to_delete(paths: list[Path]) -> int:
    """`paths` are the damaged file and then the copies, from new to old."""
    for index, path in enumerate(paths):
        if not path.exists():
            return index

    def priority_to_keep(index: int) -> tuple[float, int]:
        count = _undelivered_records(paths[index])
        # An unknown count ranks between none and one record. Of such files, the oldest is kept.
        return (0.5, index) if count is None else (count, -index)

    return min(range(len(paths)), key=priority_to_keep)


def set_aside(state_dir: Path) -> Path | None:
    """Return where the file went, or None if it was deleted in favour of the earlier copies."""
    paths = [state_dir / STATE_FILE, *(state_dir / f"{STATE_FILE}.damaged-{n + 1}" for n in range(_COPIES))]
    try:
        deleted = _index_to_delete(paths)
        delete_file(paths[deleted])
        for index in range(deleted, 0, -1):
            for suffix in SQLITE_SUFFIXES:
                with suppress(FileNotFoundError):
                    Path(f"{paths[index - 1]}{suffix}").replace(f"{paths[index]}{suffix}")
    except OSError as error:
        raise PodcourierError(
            f"Cannot set aside the damaged {error.filename or paths[0]}: {error.strerror}. Delete it."
        ) from error
    return paths[1] if deleted else None


class StateRecovery:
    """Removes a damaged state file, and backs off if its replacements are damaged too."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._repeats, self._last_at = 0, -math.inf

    def recover(self, damage: StateDamaged, now: float) -> float:
        """Return how many seconds to wait before starting afresh: 0 unless the damage is a repeat."""
        if isinstance(damage, StateGone):
            log.warning("%s; starting afresh.", damage)
        elif copy := set_aside(self._state_dir):
            log.warning("The state is damaged (%s). It is set aside as %s; starting afresh.", damage, copy)
        else:
            log.warning(
                "The state is damaged (%s). It is deleted, to keep earlier copies that hold undelivered records; "
                "starting afresh. Check the disk of %s.",
                damage,
                self._state_dir,
            )
        self._repeats = self._repeats + 1 if now - self._last_at < _BACKOFF_RESET_S else 0
        self._last_at = now
        return backoff(self._repeats, 2, _LONGEST_DELAY_S) if self._repeats else 0
