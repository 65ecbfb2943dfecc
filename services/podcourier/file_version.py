"""Tells whether a file has changed, without reading it."""

from pathlib import Path

FileVersion = tuple[int, int, int]


def file_version(path: Path) -> FileVersion | None:
    """None if the file cannot be reached. It includes the size, since two quick writes can share a timestamp."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
