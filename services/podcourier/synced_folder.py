"""A rename or a deletion survives a power cut only once its folder is synced."""

import os
from pathlib import Path


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
