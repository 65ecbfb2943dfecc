"""One download of the pinned dependencies, for every test that installs podcourier.

pip takes longer to read an index's pages than to install, so the tests' pips read this folder instead.
"""

import fcntl
import hashlib
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.programs import ROOT

_CACHE = Path.home() / ".cache" / "podcourier" / "wheels"
_PINS = ROOT / "requirements.txt"


def _download(folder, *arguments):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
    subprocess.run([*pip, *arguments], check=True)


def wheelhouse():
    """The folder of what podcourier needs to be built and installed, with its extras."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    folder = _CACHE / hashlib.sha256(f"{sys.version}{project}{_PINS.read_text()}".encode()).hexdigest()[:16]
    wanted = [f"{ROOT}[{','.join(project['optional-dependencies'])}]", "hatchling", "editables"]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            _download(folder, "--constraint", _PINS, *wanted)
            (folder / "complete").touch()
    return folder


def download_dropped_pins(earlier_pins, folder):
    """Fetch what an earlier release's requirements.txt pins, and this one's does not."""
    dropped = set(earlier_pins.read_text().splitlines()) - set(_PINS.read_text().splitlines())
    folder.mkdir()
    (folder / "pins.txt").write_text("\n".join(dropped))
    _download(folder, "--no-deps", "--requirement", folder / "pins.txt")
    return folder


def pip_variables(*more_folders):
    """With these, pip reads no index, and leaves Python to compile the few modules that it imports."""
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": " ".join(folder.as_uri() for folder in (wheelhouse(), *more_folders)),
        "PIP_COMPILE": "0",
    }
