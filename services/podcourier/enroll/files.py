"""Renders templates and writes files atomically. A key is never readable by others, even for a moment.

Root may write in a fleet's folder that is another user's, as with sudo or the signer's unit. The files stay that
user's, or their commands and their Mosquitto could not read them. A new folder gets the owner of the fleet's CA, and
a new file the owner of its folder.
"""

import os
import re
import stat
import tempfile
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path

SECRET, PUBLIC, EXECUTABLE = 0o600, 0o644, 0o755


@cache
def _template(name: str) -> str:
    return files(__package__).joinpath("templates", *name.split("/")).read_text(encoding="utf-8")


def render(template: str, values: Mapping[str, object]) -> str:
    """Fill in each {{name}}."""
    return re.sub(r"\{\{(\w+)\}\}", lambda found: str(values[found[1]]), _template(template))


def read(path: Path) -> bytes:
    """Empty if the file does not exist."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _owner_like(model: Path | None) -> tuple[int, int] | None:
    """The user and group to give a new file to, if we are root and `model` is another user's."""
    if model is None or os.geteuid() != 0 or (status := model.stat()).st_uid == 0:
        return None
    return status.st_uid, status.st_gid


def make_folder(path: Path, mode: int = EXECUTABLE) -> None:
    """Create it and any missing parents, writable only by their owner whatever the umask."""
    if path.is_dir():
        return
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(mode, exist_ok=True)
    authorities = (each / "ca" for each in path.parents if os.path.exists(each / "ca" / "ledger.json"))
    if owner := _owner_like(next(authorities, None)):
        os.chown(path, *owner, follow_symlinks=False)


def write(path: Path, text: str, mode: int = PUBLIC) -> bool:
    """Return whether its content changed."""
    content = os.fsencode(text)
    if read(path) == content:
        if stat.S_IMODE(path.stat().st_mode) != mode:  # Only its owner may, even for no change.
            path.chmod(mode)
        return False
    make_folder(path.parent)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            if owner := _owner_like(path if path.exists() else path.parent):
                os.fchown(descriptor, *owner)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
    return True
