"""Tells whether a file has changed, without reading it."""

from pathlib import Path

FileVersion = tuple[int, int, int]


def file_version(path: Path) -> FileVersion | None:
    """None if the file cannot be reached. The size counts, as writes within a few milliseconds may get one time."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
