"""Renders templates and writes files atomically. A key is never readable by others, even for a moment."""

import os
import re
import tempfile
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

SECRET, PUBLIC, EXECUTABLE = 0o600, 0o644, 0o755


def render(template: str, values: Mapping[str, object]) -> str:
    """Fill in each {{name}}."""
    text = files(__package__).joinpath("templates", *template.split("/")).read_text(encoding="utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda found: str(values[found[1]]), text)


def read(path: Path) -> bytes:
    """Empty if the file does not exist."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def make_folder(path: Path, mode: int = EXECUTABLE) -> None:
    """Create it and any missing parents, writable only by their owner whatever the umask."""
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(mode, exist_ok=True)


def write(path: Path, text: str, mode: int = PUBLIC) -> bool:
    """Return whether its content changed."""
    content = os.fsencode(text)
    if read(path) == content:
        path.chmod(mode)
        return False
    make_folder(path.parent)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
    return True
